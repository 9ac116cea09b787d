from hypothesis import given
from hypothesis import strategies as st

from erstwhile.text.passages import PASSAGE_CHARACTERS, split_passages
from erstwhile.text.terms import index_terms, query_terms

MARKDOWN = st.lists(st.sampled_from(["# A\n", "## Bé\n", "T\n===\n", "```\n", "\n", "word " * 70, "杭" * 400, "x"]))


@given(st.text())
def test_a_texts_query_terms_are_among_its_index_terms(text):
    terms = index_terms(text)
    assert set(query_terms(text)) <= set(terms)
    assert all(term.split() == [term] and '"' not in term for term in terms)


@given(MARKDOWN.map("".join))
def test_passages_are_short_and_lose_nothing(text):
    passages = [text[span.start : span.end] for span in split_passages(text)]
    assert all(len(passage) <= PASSAGE_CHARACTERS for passage in passages)
    assert "".join("".join(passages).split()) == "".join(text.split())


def test_a_comment_in_a_code_block_is_not_a_heading():
    text = f"Guide\n=====\n\n## Setup\n\n```sh\n# install\n```\n\n{'word ' * 200}\n\n## Use\n\nRun it."
    assert list(dict.fromkeys(span.heading for span in split_passages(text))) == ["Guide > Setup", "Guide > Use"]


@given(st.text("aZ09 _-./:@\\+#'sStdmrevl\n", max_size=30))
def test_ascii_has_the_same_terms_beside_other_scripts(text):
    assert index_terms(f"{text} é") == [*index_terms(text), "e"]
