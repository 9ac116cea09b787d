"""Recall and briefs in other languages than English."""

import os

import pytest
import Stemmer

from erstwhile.enrichment.jobs import Stemming
from erstwhile.store import passages
from erstwhile.text.languages import is_foreign, languages_of
from tests.promises.old_stores import put_back
from tests.support import WordEmbedder, contents, eventually, sqlite_only

THRESHOLD = 0.4
MEETING, WIFI = "Собрание перенесли на пятницу.", "Пароль от вайфая у секретаря."
HOUSES, BICYCLES = "Die Häuser wurden im Mai verkauft.", "Vendimos las dos bicicletas viejas a un vecino."
PUPPY = "The puppy chewed my slippers."

# Two notes, queries for the first, and an unrelated query.
CASES = [
    (HOUSES, "Das Passwort liegt bei der Sekretärin.", ["Haus", "Was ist mit dem Haus?"], "Wie backe ich das Brot?"),
    (
        BICYCLES,
        "La contraseña está en la nevera.",
        ["bicicleta", "¿Quién vendió la bicicleta?"],
        "¿Cómo se hace la paella?",
    ),
    (MEETING, WIFI, ["когда собрания", "собранию"], "как варить борщ"),
    ("会议改到星期五了。", "无线网的密码在秘书那里。", ["会议是什么时候", "会议"], "红烧肉是怎么做的"),
]

# For each of the stemmer's languages, a note and another form of one of its words.
INFLECTED = {
    "arabic": ("وصلت السيارات الجديدة إلى المدينة في الصباح", "سيارة"),
    "armenian": ("Մենք երեկ նոր գրքեր գնեցինք քաղաքում", "գրքերում"),
    "basque": ("Gure etxeak mendian daude eta oso handiak dira", "mendiak"),
    "catalan": ("Les finestres de la casa són molt velles però no les canviarem", "finestra"),
    "czech": ("Včera jsme koupili nové knihy, které jsou velmi drahé", "knihami"),
    "danish": ("Vi har solgt cyklerne til vores nabo, fordi de ikke blev brugt", "cykler"),
    "dutch": ("De fietsen staan niet meer in de schuur van het huis", "fiets"),
    "esperanto": ("Ni aĉetis la novajn librojn kaj ili estas tre belaj", "libro"),
    "estonian": ("Me ostsime eile uued raamatud ja need on väga kallid", "raamatuga"),
    "finnish": ("Avaimet ovat keittiössä, mutta ovi ei ole lukossa", "keittiöstä"),
    "french": ("Les chevaux sont dans le pré depuis ce matin", "cheval"),
    "german": ("Die Bücher liegen noch auf dem Tisch", "Buch"),
    "greek": ("Τα κλειδιά είναι στο συρτάρι της κουζίνας", "κουζίνα"),
    "hindi": ("हमने कल बाज़ार से नई किताबें खरीदी थीं", "किताबों"),
    "hungarian": ("A kulcsok a konyhában vannak, de az ajtó nincs bezárva", "kulcsot"),
    "indonesian": ("Kami sudah membaca semua surat yang ada di meja", "dibaca"),
    "irish": ("Tá na leabhair ar an mbord agus níl siad sa chistin", "bord"),
    "italian": ("Le chiavi sono nel cassetto della cucina", "cassetti"),
    "lithuanian": ("Mes vakar nusipirkome naujas knygas ir jos yra labai brangios", "knygomis"),
    "nepali": ("हामीले हिजो बजारबाट नयाँ किताबहरू किनेका थियौं", "किताबमा"),
    "norwegian": ("Vi har solgt bilene til naboen fordi de ikke ble brukt", "bilen"),
    "persian": ("ما دیروز کتابهای جدید را از بازار خریدیم", "کتاب"),
    "polish": ("Klucze są w szufladzie, ale drzwi nie są zamknięte", "kluczami"),
    "portuguese": ("As reuniões não vão acontecer nesta semana", "acontecerá"),
    "romanian": ("Cheile sunt în sertarul din bucătărie și nu în mașină", "sertar"),
    "russian": ("Ключи лежат в верхнем ящике на кухне", "ключами"),
    "serbian": ("Јуче смо купили нове књиге које су веома скупе", "књигама"),
    "sesotho": ("Bana ba rata ho bala dibuka tsa bona ka sekolong", "ratile"),
    "spanish": ("Las canciones del disco son muy largas", "canción"),
    "swedish": ("Vi har sålt bilarna till grannen eftersom de inte användes", "bilen"),
    "tamil": ("நாங்கள் நேற்று புதிய புத்தகங்கள் வாங்கினோம்", "புத்தகம்"),
    "turkish": ("Anahtarlar mutfaktaki çekmecede ama kapı kilitli değil", "anahtarı"),
    "yiddish": ("מיר האָבן נעכטן געקויפט די נייע טישן אין דער שטאָט", "טיש"),
}


def found(memory, query, **arguments):
    return contents(memory.recall(query, min_score=THRESHOLD, **arguments))


def test_an_inflected_word_is_found_and_an_unrelated_query_is_not_in_a_store_of_mixed_languages(real):
    real.remember([PUPPY, *(note for case in CASES for note in case[:2])])
    real.flush()
    for note, _, queries, unrelated in CASES:
        assert [found(real, query) for query in queries] == [[note]] * len(queries)
        assert found(real, unrelated) == []
        assert note in real.brief(queries[0]).text
        assert real.brief(unrelated).text == ""
    assert contents(real.recall("dog", k=1)) == [PUPPY]
    assert real.check().problems == []


@sqlite_only
def test_every_language_of_the_stemmer_is_stemmed(keywords_only):
    assert INFLECTED.keys() == set(Stemmer.algorithms()) - {"english", "porter", "dutch_porter"}
    ids = keywords_only.remember([note for note, _ in INFLECTED.values()])
    missed = [
        language
        for id, (language, (_, query)) in zip(ids, INFLECTED.items(), strict=True)
        if id not in [hit.id for hit in keywords_only.recall(query, min_score=THRESHOLD)]
    ]
    assert missed == []


@sqlite_only
def test_a_terse_note_takes_the_languages_of_its_workspace(keywords_only):
    keywords_only.remember([HOUSES, "Rechnungen bezahlen"])
    assert found(keywords_only, "die Rechnung") == ["Rechnungen bezahlen"]


@sqlite_only
def test_a_word_of_another_script_in_english_text_is_stemmed_and_the_text_keeps_its_vector(real):
    note = "The puppy that we adopted from the shelter answers to собака and nothing else."
    real.remember([note, "Invoices are due monthly."])
    real.flush()
    assert found(real, "собаки") == [note]
    assert real.recall("dog")[0].why["meaning"] > 0


@pytest.mark.parametrize(
    "text",
    [
        "Meeting in Zürich on Monday",
        "Trip to Los Angeles",
        "Maria de la Cruz joined",
        "I like it, see you later",
        "Set α to 0.5",
        "git log -p src/de/con.py",
        '{"status": "ok", "per": 3}',
    ],
)
def test_english_with_names_symbols_or_code_is_english(text):
    assert (languages_of(text), is_foreign(text)) == ([], False)


@sqlite_only
def test_the_english_model_is_not_asked_about_other_languages_but_a_callers_model_is(real, open_memory):
    own = open_memory(workspace="own", embedder=WordEmbedder())
    for memory in (real, own):
        memory.remember([MEETING, HOUSES])
        memory.flush()
    for query in ("собрание", "Häuser"):
        assert "meaning" not in real.recall(query)[0].why
        assert own.recall(query)[0].why["meaning"] > 0


@sqlite_only
def test_a_lesson_is_found_by_an_inflected_word_and_not_by_its_language(real):
    real.learn("Перед выпуском нужно проверить все миграции.")
    real.flush()
    assert "миграции" in real.brief("как проверять миграцию").text
    assert real.brief("как варить борщ").text == ""


def test_an_upgraded_store_is_stemmed_in_steps_and_stays_searchable(open_memory, address, tmp_path, monkeypatch):
    put_back(3, address, tmp_path, "-languages")
    memory = open_memory(workspace="saved", embedder=None)
    assert found(memory, "собрание") == [MEETING]
    assert found(memory, "собрания") == []

    # The second step fails after it has removed its passages.
    add, steps = passages.add, iter([True, False])
    with monkeypatch.context() as patched:
        patched.setattr(Stemming, "batch_size", 2)
        patched.setattr(passages, "add", lambda tx, added: add(tx, added) if next(steps) else 1 / 0)
        with pytest.raises(ZeroDivisionError):
            memory.flush()
    assert (found(memory, "собрания"), found(memory, "Häuser")) == ([MEETING], [HOUSES])
    assert memory.check().problems == []

    open_memory(workspace="saved", embedder=None, config={"background": True})
    eventually(lambda: memory.status().pending == 0)
    assert [found(memory, query) for query in ("когда собрания", "Haus", "vender")] == [[MEETING], [HOUSES], [BICYCLES]]
    assert found(memory, "как варить борщ") == []
    assert memory.recall("миграция")[0].type == "lesson"
    assert contents(memory.recall("dog", k=1)) == [PUPPY]
    assert {episode.utc_offset for episode in memory.list().episodes} == {None}
    assert memory.check().problems == []


@pytest.mark.skipif(
    not os.environ.get("ERSTWHILE_TEST_MULTILINGUAL"),
    reason="needs a multilingual model; set ERSTWHILE_TEST_MULTILINGUAL to its name or folder",
)
def test_one_setting_and_a_reindex_switch_to_a_multilingual_model(real, open_memory):
    real.remember([PUPPY, *(note for case in CASES for note in case[:2])])
    real.flush()
    memory = open_memory(config={"embedder": {"model": os.environ["ERSTWHILE_TEST_MULTILINGUAL"]}})
    assert "erstwhile reindex" in memory.recall("собрания").notices[0]
    assert memory.reindex().pending > 0
    assert found(memory, "собрания") == [MEETING]
    assert memory.flush().pending == 0
    assert contents(memory.recall("Hund", k=1)) == [PUPPY]
    assert contents(memory.recall("Кто купил велосипеды?", k=1)) == [BICYCLES]
    for note, _, queries, unrelated in CASES:
        assert note in found(memory, queries[0])
        assert found(memory, unrelated) == []
