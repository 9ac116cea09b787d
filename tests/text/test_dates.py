from datetime import UTC, date, datetime

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from erstwhile.text.dates import find_dates

WEDNESDAY = datetime(2024, 7, 17, 9, tzinfo=UTC)


@pytest.mark.parametrize(
    ("text", "phrase", "first", "last"),
    [
        ("logged at 2021-02-03T10:00:00Z.", "2021-02-03T10:00:00Z", "2021-02-03", None),
        ("on 8 May, 2023", "8 May, 2023", "2023-05-08", None),
        ("Friday, October 13, 2023", "Friday, October 13, 2023", "2023-10-13", None),
        ("the party on May 8th", "May 8th", "2024-05-08", None),
        ("we met on December 3", "December 3", "2023-12-03", None),
        ("Sept 2023", "Sept 2023", "2023-09-01", "2023-09-30"),
        ("what happened in October?", "October", "2023-10-01", "2023-10-31"),
        ("we will sail in May", "May", "2025-05-01", "2025-05-31"),
        ("here since 2019.", "2019", "2019-01-01", "2019-12-31"),
        ("it rained last night", "last night", "2024-07-16", None),
        ("the day before yesterday", "the day before yesterday", "2024-07-15", None),
        ("TOMORROW!", "TOMORROW", "2024-07-18", None),
        ("see you Monday", "Monday", "2024-07-22", None),
        ("it crashed on Monday", "Monday", "2024-07-15", None),
        ("last Wed", "last Wed", "2024-07-10", None),
        ("Friday next week", "Friday next week", "2024-07-26", None),
        ("last week", "last week", "2024-07-08", "2024-07-14"),
        ("this weekend", "this weekend", "2024-07-20", "2024-07-21"),
        ("last summer", "last summer", "2023-06-01", "2023-08-31"),
        ("next winter", "next winter", "2024-12-01", "2025-02-28"),
        ("two months ago", "two months ago", "2024-05-01", "2024-05-31"),
        ("a couple of days ago", "a couple of days ago", "2024-07-14", "2024-07-15"),
        ("ready in 3 days", "in 3 days", "2024-07-20", None),
        ("in the past 10 days", "the past 10 days", "2024-07-07", "2024-07-17"),
        ("the last week of October 2023", "last week of October 2023", "2023-10-25", "2023-10-31"),
        ("late June", "late June", "2024-06-21", "2024-06-30"),
        ("summer 2022", "summer 2022", "2022-06-01", "2022-08-31"),
    ],
)
def test_phrase_resolves_to_its_days(text, phrase, first, last):
    [found] = find_dates(text, WEDNESDAY)
    assert found.text == phrase == text[found.start : found.end]
    assert (found.first, found.last) == (date.fromisoformat(first), date.fromisoformat(last or first))


@pytest.mark.parametrize(
    "text",
    [
        "May I come? This may fail, and step 2 may too. They march on.",
        "CVE-2021-1234 in 2023.1.4, port 2020, logs/2024-01-02.txt",
        "a batch of 2000 rows",
        "every Monday",
        "I built it in two days",
        "my last year at school",
        "2023-02-30",
    ],
)
def test_lookalikes_are_not_dates(text):
    assert find_dates(text, WEDNESDAY) == []


def test_phrase_tells_what_was_guessed():
    found = find_dates("İ yesterday, May 3 and 4 June 2020", WEDNESDAY)
    assert [(each.text, each.relative, each.has_year) for each in found] == [
        ("yesterday", True, True),
        ("May 3", False, False),
        ("4 June 2020", False, True),
    ]


PIECES = "in last next this the past early end of week year 9999 0 29 feb May winter 2023 days ago friday yesterday"


@seed(1)
@settings(max_examples=300, deadline=None, database=None)
@given(
    st.lists(st.sampled_from(PIECES.split()) | st.text(max_size=3)).map(" ".join),
    st.sampled_from([datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC), WEDNESDAY]),
)
def test_any_text_at_any_time_gives_ordered_periods(text, at):
    for found in find_dates(text, at):
        assert found.first <= found.last
        assert text[found.start : found.end] == found.text
