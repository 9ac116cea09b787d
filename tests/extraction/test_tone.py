import pytest

from erstwhile import Memory


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    config = {"background": False, "embedder": {"provider": "none"}}
    with Memory(tmp_path_factory.mktemp("tone") / "memory.db", config=config) as memory:
        yield lambda content, **fields: memory.get(memory.remember(content, **fields))


@pytest.mark.parametrize(
    ("text", "intent"),
    [
        ("Where is the runbook?", "question"),
        ("Could you restart the worker?", "request"),
        ("I'll look after lunch.", "commitment"),
        ("thanks a lot!", "social"),
        ("The log is at https://example.com/?q=1", "statement"),
    ],
)
def test_message_has_an_intent(stored, text, intent):
    assert stored(text).intent == intent


@pytest.mark.parametrize(
    ("text", "sentiment"),
    [("Wonderful work!", "positive"), ("This is a horrible mess.", "negative"), ("I want the blue one.", "neutral")],
)
def test_message_has_a_sentiment(stored, text, sentiment):
    assert stored(text).sentiment == sentiment


def test_other_types_have_no_tone(stored):
    detail = stored("Wonderful work?", type="document")
    assert (detail.sentiment, detail.intent) == (None, None)
