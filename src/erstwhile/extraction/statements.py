"""Finding what a user says about themselves, or about how they want to be served.

Rules find what is said outright. A classifier finds what is only implied, from a text's words and the same patterns.
"""

import math
import re
from typing import NamedTuple

from erstwhile.extraction import classifier
from erstwhile.extraction.classifier import Features
from erstwhile.extraction.own_words import own_paragraphs, split_sentences
from erstwhile.extraction.phrases import has, has_words, pattern, plain, topics
from erstwhile.text.masking import MASK
from erstwhile.types.profile import MAX_STATEMENT_LENGTH, StatementKind

# What is only implied often needs the sentences around it, so a paragraph this short is kept whole.
_MAX_WHOLE_PARAGRAPH = 240
_MAX_TYPICAL_LENGTH = 160
_MAX_SHORT_SENTENCE = 110
_MAX_BARE_WORDS = 3
_MAX_PER_MESSAGE = 20
# The classifier's probabilities that a text is a statement.
_PLAUSIBLE, _AS_LIKELY_AS_NOT, _LIKELY, _VERY_LIKELY, _ALMOST_CERTAIN = 0.2, 0.35, 0.52, 0.78, 0.92

_GIVES_NAME = re.compile(r"I(?:['’]m| am) [A-Z][a-z]+(?: [A-Z][a-z]+)?[.!]?")
_NEXT_CLAUSE = re.compile(r"(?:,? and|;|,) (?=(?:I|i|[Ww]e|[Mm]y)\b)")
_INNER_CLAUSE = re.compile(r"(?:,? (?:and|but|because|since|as|so|though)|[,;]) (?=(?:I|i|[Ww]e|[Mm]y)\b)")
_CLAUSE_BREAK = re.compile(r"[,;.!?()]+(?: |$)| ?\(| [–—-] | (?:but|because|since|so|as|or) (?=\w+ \w)")
_LASTING = ("constraint", "has_condition", "attribute", "attitude", "instruction", "implied", "choice")
_CHANGES = ("life_event", "ending", "ended", "replacing", "retraction", "present")
_PATTERN_FEATURES = (
    *(
        "first_person",
        "constraint",
        "goal",
        "attitude",
        "about_reply",
        "attribute",
        "description",
        "topical",
        "implied",
    ),
    *("choice", "reason", "belonging", "habit", "request", "about_task", "temporary", "conditional", "about_now"),
    *("acknowledgement", "health_condition", "instruction"),
)


class Sentence(NamedTuple):
    """A span of the user's text. It has no kind if it is no statement, though it may still change one."""

    text: str
    kind: StatementKind | None


def find_sentences(message: str) -> list[Sentence]:
    """The statements in a user's message, and its other declarative sentences."""
    found = [sentence for paragraph in own_paragraphs(message) for sentence in _read_paragraph(paragraph)]
    if len(message) > _MAX_WHOLE_PARAGRAPH:
        # In a long message, a sentence that doesn't mention the user is about the task.
        found = [part for part in found if part.kind == "instruction" or has("about_speaker", plain(part.text))]
    found = [sentence for sentence in dict.fromkeys(found) if sentence.text and not _is_passing(sentence)]
    kept = set(sorted(found, key=lambda sentence: not sentence.kind)[:_MAX_PER_MESSAGE])
    return [sentence for sentence in found if sentence in kept]


def _is_passing(sentence: Sentence) -> bool:
    """Whether a sentence only reports one occasion, comments on a reply, or is a long request."""
    text = plain(sentence.text)
    # What is left of a credential says nothing about the user.
    if MASK in sentence.text and sentence.kind in ("attribute", "preference"):
        return True
    is_long_request = len(text) > _MAX_SHORT_SENTENCE and len(split_sentences(text)) == 1 and has("request", text)
    if sentence.kind in ("constraint", "instruction") and not has("dated_event", text):
        return False
    if is_long_request or has("cut_off", text):
        return not (has("implied", text) or has("attitude", text))
    if not (has("dated_event", text) or has("acknowledgement", text)):
        return False
    return not (any(has(name, text) for name in _LASTING) or any(has_words(cue, text) for cue in _CHANGES))


def find_answer(previous: str, message: str) -> list[Sentence]:
    """The statement in a short answer to a question about the user. It keeps the question, for its meaning."""
    question = next(reversed(split_sentences(previous[-_MAX_WHOLE_PARAGRAPH:])), "")
    answer = next((sentence for paragraph in own_paragraphs(message) for sentence in paragraph), "")
    if not _is_question(question) or max(len(question), len(answer)) > _MAX_SHORT_SENTENCE or _is_question(answer):
        return []
    if not answer or has("no_answer", plain(answer)) or has("request", plain(answer)):
        return []
    kinds: tuple[StatementKind, ...] = ("constraint", "attribute", "preference")
    return [Sentence(f"{question} {answer}", kind) for kind in kinds if has(f"asks_{kind}", plain(question))][:1]


def _read_paragraph(sentences: list[str]) -> list[Sentence]:
    sentences = [sentence for sentence in sentences if len(sentence) <= MAX_STATEMENT_LENGTH]
    stated: list[Sentence] = []
    others: list[str] = []
    follows_statement = False
    for sentence in sentences:
        clause = without_request(sentence)
        found = _stated_in(clause)
        if follows_statement and _elaborates(stated[-1], clause, found[0].kind if found else None):
            stated[-1] = stated[-1]._replace(text=f"{stated[-1].text} {clause}")
        elif found:
            stated += found
        else:
            others.append(sentence)
        follows_statement = bool(found)
    whole = " ".join(sentences)
    if len(whole) <= _MAX_WHOLE_PARAGRAPH and others:
        declared = " ".join(clause for clause in map(without_request, sentences) if not _is_question(clause))
        if not stated:
            return [_implied_in(whole, declared)]
        if len(stated) == 1 and _needs_context(stated[0].text, others):
            is_reaction = _is_question(sentences[0]) or _is_question(stated[0].text)
            return [stated[0]._replace(text=whole if is_reaction else declared)]
    remarks = [clause for clause in map(without_request, others) if not _is_question(clause)]
    found = [_implied_in(remark, remark) for remark in remarks if len(remark) <= _MAX_WHOLE_PARAGRAPH]
    # Out of its paragraph, a sentence has to be clearer.
    return stated + [
        remark
        if remark.kind == "constraint" or _probability(remark.text) >= _VERY_LIKELY
        else remark._replace(kind=None)
        for remark in found
    ]


def without_request(sentence: str) -> str:
    """A sentence without its fillers, and without the request that it leads up to."""
    sentence = pattern(r"^(?:{filler}(?:[,:!]+ | (?=(?:i|my|we)\b)))+").sub("", sentence)
    if not has("request", plain(sentence)) and (tail := pattern("{request_tail}").search(sentence.replace("’", "'"))):
        sentence = sentence[: tail.start()]
    return pattern(r",? (?:by the way|btw|fyi|tbh|lol)(?=\W*$)").sub("", sentence).strip()


def _is_question(sentence: str) -> bool:
    return sentence.rstrip("!. ").endswith("?")


def _needs_context(statement: str, others: list[str]) -> bool:
    """Whether a statement refers to the sentences beside it, or one of those says what it changes or rules out."""
    if has("refers_to_context", plain(statement)):
        return True
    for text in map(plain, others):
        is_fragment = len(text.split()) <= 3 and not (has("acknowledgement", text) or has("request", text))
        tells_change = any(has_words(cue, text) for cue in ("ending", "ended", "replacing", "retraction"))
        if tells_change or has("choice", text) or (is_fragment and topics(text)):
            return True
    return False


def _elaborates(previous: Sentence, clause: str, kind: StatementKind | None) -> bool:
    """Whether a sentence gives the reason for a preference, or its other side."""
    if previous.kind not in ("preference", "constraint") or kind not in (None, "preference", "attribute"):
        return False
    if _is_question(clause) or len(previous.text) + len(clause) >= MAX_STATEMENT_LENGTH:
        return False
    before, after = topics(previous.text).keys(), topics(clause).keys()
    return has("elaboration", plain(clause)) and not (kind and before and after and before.isdisjoint(after))


def _stated_in(sentence: str) -> list[Sentence]:
    """The sentence's statements: itself, its independent clauses, or the lasting clauses of a passing remark."""
    text = plain(sentence)
    is_about_now = has("about_now", text) and not has("standing", text)
    if not (pattern("^{goal}").search(text) and len(text) <= _MAX_SHORT_SENTENCE) and (
        is_about_now or (has("request", text) and not has("instruction", text))
    ):
        clauses = [Sentence(clause, _explicit_kind(plain(clause))) for clause in _INNER_CLAUSE.split(sentence)]
        is_whole = len(clauses) > 1 and len(sentence) <= _MAX_SHORT_SENTENCE and has("request", text)
        lasting = [clause for clause in clauses if clause.kind and not _is_question(clause.text)]
        lasting = [clause for clause in lasting if not has("about_now", plain(clause.text)) or len(clauses) == 1]
        # "No dairy, I'm intolerant" means nothing without its request.
        is_bare = bool(lasting) and len(lasting[0].text.split()) <= _MAX_BARE_WORDS
        return [Sentence(sentence, lasting[0].kind)] if is_bare and is_whole else lasting
    if not (kind := stated_kind(sentence)):
        return []
    # Separate statements can change separately.
    clauses = [Sentence(clause, stated_kind(clause)) for clause in _NEXT_CLAUSE.split(sentence)]
    kinds = {clause.kind for clause in clauses}
    is_independent = None not in kinds and ("attribute" in kinds or kinds == {"constraint"})
    return clauses if is_independent else [Sentence(sentence, kind)]


def _with_subject(text: str) -> str:
    if has("dropped_subject", text):
        return f"i have {text}" if text.startswith("been") else f"i am {text}"
    return f"i {text}" if has("dropped_pronoun", text) else text


def _explicit_kind(text: str) -> StatementKind | None:
    """The kind of a statement whose wording leaves no doubt."""
    if has("conditional", text):
        return None
    if has("constraint", text):
        return "attribute" if has("lacks_condition", text) or has("acquaintance", text) else "constraint"
    if has("temporary", text):
        return None
    if has("goal", text) and not has("about_task", text):
        return "goal"
    if has("attitude", text) and not has("about_reply", text):
        return "preference"
    return "attribute" if has("attribute", text) else None


def stated_kind(sentence: str) -> StatementKind | None:
    """The kind of a statement that is made outright."""
    text = _with_subject(plain(sentence))
    if has("conditional", text) and not has("standing", text):
        return None
    is_question, is_temporary = _is_question(sentence), has("temporary", text)
    if has("instruction", text) and not is_temporary and (not is_question or re.match(r"(?:can|could) you", text)):
        is_own_plan = pattern(r"\b(?:i|we) (?:will|am|hope|want to|might)\b").search(text) and "you" not in text
        return None if is_own_plan else "instruction"
    if is_question or not has("about_speaker", text):
        return None
    if kind := _explicit_kind(text):
        return kind
    if _GIVES_NAME.fullmatch(sentence):
        return "attribute"
    # The remaining wordings are as common in remarks about the task, so only the first clause is trusted.
    first = _CLAUSE_BREAK.split(text)[0] if len(text) > _MAX_SHORT_SENTENCE or has("about_task", text) else text
    if is_temporary or any(has(name, first) for name in ("about_task", "request", "about_now")):
        return None
    has_topic = bool(topics(first))
    is_described = has("description", first) or (has_topic and (has("topical", first) or has("life_change", first)))
    if is_described and _probability(sentence) >= (_PLAUSIBLE / 2 if has_topic else _PLAUSIBLE):
        return "preference" if pattern(r"{i}(?:only|never|do not|will not|always)\b").search(text) else "attribute"
    return None


def features(sentence: str) -> Features:
    text = _with_subject(plain(sentence))
    words = classifier.tokens(text)
    found = classifier.word_features(words) | {f"#{name}": 1.0 for name in _PATTERN_FEATURES if has(name, text)}
    asides = [clause for clause in _CLAUSE_BREAK.split(text) if has("aside", clause) and not has("momentary", clause)]
    found |= {"#aside": float(bool(asides)), "#length": math.log(len(words) + 1) / 2}
    found |= {f"#{name}": 1.0 for name in ("life_event", "ending", "replacing", "present") if has_words(name, text)}
    return found | {f"@{topic}": 0.5 for topic in topics(text)} | {"#topic": float(bool(topics(text)))}


def _probability(sentence: str) -> float:
    return classifier.probability("statement", features(sentence))


def is_plausible(sentence: str) -> bool:
    """Whether a sentence could be a statement, if there is other evidence that it is."""
    return _probability(sentence) >= _PLAUSIBLE


def _threshold(whole: str, *, is_personal: bool, is_plain: bool) -> float:
    """The probability from which a text is a statement. The classifier overrates long texts and talk of the task."""
    text, is_short = plain(whole), len(whole) <= _MAX_SHORT_SENTENCE
    is_bare_request = all(has("request", clause) for clause in _CLAUSE_BREAK.split(text) if clause)
    has_cue = any(has(name, text) for name in ("implied", "choice"))
    if not is_personal:
        # Without "I" or "my", only a short reaction or a request with an aside says anything about the user.
        is_reaction = has_cue or bool(topics(text)) or has("dropped_subject", text)
        return _VERY_LIKELY if is_reaction and is_short and not is_bare_request else math.inf
    is_passing = any(has(name, text) for name in ("about_now", "acknowledgement", "promise"))
    if is_passing and not has_cue:
        return _VERY_LIKELY if is_short else math.inf
    if (
        is_bare_request
        and not has_cue
        and len(_CLAUSE_BREAK.split(text.rstrip(".?!"))) == 1
        and not has("belonging_noun", text)
    ):
        return math.inf
    if is_bare_request or (has("about_task", text) and not has_cue) or len(whole) > _MAX_TYPICAL_LENGTH:
        return _ALMOST_CERTAIN if not has_cue else _VERY_LIKELY
    return _AS_LIKELY_AS_NOT if is_plain and is_short else _LIKELY


def _implied_in(whole: str, declared: str) -> Sentence:
    """The statement that a text implies, or else its declarative part with no kind."""
    text = plain(whole)
    if has("conditional", text) or has_words("retraction", text):
        return Sentence(declared, None)
    is_personal = has("first_person", pattern(r"\b(?:tell|give|show|help|let|teach|list) (?:me|us)\b").sub("", text))
    score = _probability(whole)
    is_own_condition = has("health_condition", text) and not (has("lacks_condition", text) or has("acquaintance", text))
    if is_own_condition and (has("has_condition", text) or (is_personal and score >= _PLAUSIBLE)):
        return Sentence(whole, "constraint")
    threshold = _threshold(whole, is_personal=is_personal, is_plain=whole == declared)
    if score < threshold:
        return Sentence(declared, None)
    is_taste = any(has(name, text) for name in ("implied", "choice", "attitude")) or not has("possession", text)
    # The closing question is left out unless it holds the statement.
    opens_with_question = _is_question(without_request(whole.split(". ")[0]))
    is_long = len(declared) > _MAX_SHORT_SENTENCE // 2
    is_trimmed = declared and not opens_with_question and _probability(declared) >= (_PLAUSIBLE if is_long else _LIKELY)
    return Sentence(declared if is_trimmed else whole, "preference" if is_taste else "attribute")
