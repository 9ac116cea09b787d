from datetime import timedelta

import pytest

from erstwhile.text.times import parse_duration


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("45s", timedelta(seconds=45)),
        ("0.25s", timedelta(milliseconds=250)),
        ("90m", timedelta(minutes=90)),
        ("6H", timedelta(hours=6)),
        ("1.5h", timedelta(minutes=90)),
        ("30d", timedelta(days=30)),
        (" 30 days ", timedelta(days=30)),
        ("2w", timedelta(days=14)),
        ("1y", timedelta(days=365.25)),
        ("2 years 1d 5min", timedelta(days=731.5, minutes=5)),
        ("100y", timedelta(days=36_525)),
        (timedelta(hours=1), timedelta(hours=1)),
    ],
)
def test_a_duration_is_parsed(text, expected):
    assert parse_duration(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        30,
        "30",
        "1h30",
        "1y6",
        "1:30",
        "6M",
        "6mo",
        "1,5h",
        "1d/2h",
        "1h1h",
        "-1h",
        "0s",
        "101y",
        "1.2.3h",
        "h",
        "",
        None,
    ],
)
def test_an_ambiguous_or_invalid_duration_is_rejected(text):
    with pytest.raises(ValueError, match=r"is not a duration.*write it as 90m"):
        parse_duration(text)
