import pytest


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
def test_message_has_an_intent(extracted, text, intent):
    assert extracted(text).intent == intent


@pytest.mark.parametrize(
    ("text", "sentiment"),
    [("Wonderful work!", "positive"), ("This is a horrible mess.", "negative"), ("I want the blue one.", "neutral")],
)
def test_message_has_a_sentiment(extracted, text, sentiment):
    assert extracted(text).sentiment == sentiment


def test_other_types_have_no_tone(extracted):
    extraction = extracted("Wonderful work?", type="document")
    assert (extraction.sentiment, extraction.intent) == (None, None)
