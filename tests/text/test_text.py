import pytest
from hypothesis import given
from hypothesis import strategies as st

from erstwhile.text.masking import mask, mask_json
from erstwhile.text.passages import PASSAGE_CHARACTERS, split_passages
from erstwhile.text.terms import index_terms, query_terms

MARKDOWN = st.lists(st.sampled_from(["# A\n", "## Bé\n", "T\n===\n", "```\n", "\n", "word " * 70, "杭" * 400, "x"]))


@given(st.text())
def test_a_text_holds_every_term_of_itself_as_a_query(text):
    terms = index_terms(text)
    assert set(query_terms(text)) <= set(terms)
    assert all(term.split() == [term] and '"' not in term for term in terms)


@given(MARKDOWN.map("".join))
def test_passages_are_short_and_lose_nothing(text):
    passages = [text[span.start : span.end] for span in split_passages(text)]
    assert all(len(passage) <= PASSAGE_CHARACTERS for passage in passages)
    assert "".join("".join(passages).split()) == "".join(text.split())


def test_a_comment_in_a_code_block_is_no_heading():
    text = f"Guide\n=====\n\n## Setup\n\n```sh\n# install\n```\n\n{'word ' * 200}\n\n## Use\n\nRun it."
    assert list(dict.fromkeys(span.heading for span in split_passages(text))) == ["Guide > Setup", "Guide > Use"]


@pytest.mark.parametrize(
    "template",
    [
        "DB_PASSWORD={} and more",
        'export API_KEY="{}"',
        '{{"client_secret": "{}", "id": 4}}',
        "password: {}",
        "postgresql://app:{}@db/main",
        "Authorization: Bearer {}",
    ],
)
def test_a_credential_is_masked_and_the_rest_kept(template):
    assert mask(template.format("made-up-value-123")) == template.format("[masked]")


@pytest.mark.parametrize(
    "secret",
    [
        "AKIA" + "A1" * 8,
        "ghp_" + "a1" * 18,
        "sk-proj-" + "a1" * 20,
        "-----BEGIN RSA PRIVATE KEY-----\nabc\n-----END RSA PRIVATE KEY-----",
    ],
    ids=lambda secret: secret[:4],
)
def test_a_known_kind_of_token_is_masked_anywhere(secret):
    assert mask(f"use {secret} here") == "use [masked] here"


@pytest.mark.parametrize(
    "text",
    [
        "Rotate the token: it expired",
        "password = os.environ['DB']",
        "API_KEY=${API_KEY}",
        "max_tokens=400",
        "if token == other",
        "see https://example.com:8080/a@b",
        "the risk-assessment-of-the-year-2024 report",
    ],
)
def test_ordinary_text_is_not_masked(text):
    assert mask(text) == text


def test_a_json_value_under_a_secret_name_is_masked():
    assert mask_json({"a": [{"apiKey": "x y"}], "tokens": "12"}) == {"a": [{"apiKey": "[masked]"}], "tokens": "12"}


@given(st.text("aZ09 _-./:@\\+#'sStdmrevl\n", max_size=30))
def test_ascii_has_the_same_terms_beside_other_scripts(text):
    assert index_terms(f"{text} é") == [*index_terms(text), "e"]
