import time
from datetime import UTC, datetime
from typing import get_args

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from erstwhile.extraction.lexicon import entity_key
from erstwhile.types.episodes import EpisodeType

PIECES = [
    *("I", "we", "I've", "have", "my", "Ola's", "Ola", "is", "a", "the", "of", "and", "to", "likes", "chose", "over"),
    *("Fix", "x:", "[y]", "page", "last week", "Lake", "Rust", "`", "```", "<@U1>", "@", "#12", "v1.2", "desk", "4"),
    *(",", ".", "\n", '"', "\x00"),
]
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["name", "x"]), inner),
    max_leaves=5,
)


@seed(1)
@settings(max_examples=300, deadline=None, database=None)
@given(
    content=st.lists(st.sampled_from(PIECES) | st.text(max_size=4)).map(" ".join),
    type=st.sampled_from(get_args(EpisodeType)),
    author=st.none() | st.text(),
    timestamp=st.datetimes(timezones=st.just(UTC)) | st.just(datetime.max.replace(tzinfo=UTC)),
    metadata=st.dictionaries(st.sampled_from(["files_changed", "pr_number", "assignee", "sprint"]), JSON),
)
def test_any_episode_is_extracted_the_same_way_twice(extracted, content, type, author, timestamp, metadata):
    fields = {"type": type, "author": author, "timestamp": timestamp, "metadata": metadata}
    extraction = extracted(content, **fields)
    assert extraction == extracted(content, **fields)
    assert all(isinstance(entity_key(entity.name), str) for entity in extraction.entities)


def test_results_are_bounded(extracted):
    extraction = extracted(" ".join(f"Ola owns OPS-{number}." for number in range(1, 500)))
    assert (len(extraction.entities), len(extraction.claims)) == (100, 50)


def test_only_the_start_of_a_huge_text_is_read(extracted):
    assert extracted(" " * 200_000 + "Redis", type="document").entities == []


@pytest.mark.parametrize("type", ["message", "code"])
@pytest.mark.parametrize(
    "unit", ["a", "a.", "1", " ", "\n", "Aa ", "<@", "[a](", "*a ", "` ", "\x00 ", "may 1 ", "😀", '{"a']
)
def test_repetitive_text_is_extracted_quickly(extracted, unit, type):
    started = time.process_time()
    extracted("a " + unit * (50_000 // len(unit)) + "!b", type=type, author="Ola")
    assert time.process_time() - started < 5
