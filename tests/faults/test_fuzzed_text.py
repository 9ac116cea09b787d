"""Properties of the parsers of text. Dates in prose, passages, terms and extraction have theirs beside their tests."""

import os
import re
import subprocess
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from erstwhile import InvalidError
from erstwhile.config import load_config
from erstwhile.config_files import expand
from erstwhile.filesystem.disk import decode_file
from erstwhile.filesystem.git import PATCH_OPTIONS, filter_patch
from erstwhile.filesystem.ignore_rules import Patterns
from erstwhile.state import notebooks
from erstwhile.text import dates
from erstwhile.text.decoding import decode
from erstwhile.text.masking import mask
from erstwhile.text.times import parse_duration, parse_time, read_time
from tests.faults.scale import SCALE
from tests.support import git, sqlite_only


def fuzzed(examples=100):
    return settings(max_examples=examples * SCALE)


def made_of(*pieces, max_size=10):
    """Text that is mostly a parser's own words, which random characters alone would never spell."""
    return st.lists(st.sampled_from(pieces) | st.sampled_from(pieces) | st.text(max_size=2), max_size=max_size).map(
        "".join
    )


@fuzzed()
@given(made_of("1", "0", "999999999", ".", "5", "h", "ms", "y", " ", "days", "-", "e9", "٣"))
def test_a_duration_is_within_bounds_or_rejected(text):
    try:
        assert timedelta(0) < parse_duration(text) <= timedelta(days=36_525)
    except ValueError as error:
        assert "is not a duration" in str(error)


@fuzzed(30)
@given(st.integers(1, 9999), st.integers(0, 999), st.integers(0, 999), st.sampled_from(["", " "]))
def test_the_parts_of_a_duration_add_up(days, hours, minutes, gap):
    assert parse_duration(f"{days}{gap}d{gap}{hours}h{gap}{minutes}min") == timedelta(
        days, hours=hours, minutes=minutes
    )


@fuzzed()
@given(
    st.dates(date(200, 1, 1), date(9800, 1, 1)),
    st.sampled_from(["day", "week", "month", "quarter", "year"]),
    st.integers(-100, 100),
    st.sampled_from(["early", "mid", "end of"]),
)
def test_periods_tile_the_calendar(day, unit, steps, part):
    first, last = dates.calendar_period(day, unit, steps)
    assert first <= dates.add_units(day, unit, steps) <= last
    assert dates.calendar_period(day, unit, steps + 1)[0] == last + timedelta(1)
    start, end = dates.part_of((first, last), part)
    assert first <= start <= end <= last


TIME_WORDS = ("2026", "0001", "9999", "03", "31", "1", "45000", "1700000000", "9" * 30, "Mar", "Sep", "Tue", "T", "Z")
TIME_SIGNS = (
    "-",
    "/",
    ".",
    ":",
    ",",
    " ",
    "+",
    "23:59",
    "+99:00",
    "PM",
    "GMT",
    "EST",
    "IST",
    "e",
    "h",
    "m",
    "²",
    "inf",
)


@fuzzed(300)
@given(made_of(*TIME_WORDS, *TIME_SIGNS) | st.floats() | st.integers(), st.sampled_from([None, "dmy", "mdy", "ymd"]))
@example("9" * 30 + "h", None)
def test_a_written_time_is_in_utc_or_rejected(value, order):
    try:
        moment = read_time(value, order)
    except ValueError as error:
        assert "is not a date" in str(error)
    else:
        assert moment.tzinfo is not None
        assert parse_time(moment.isoformat()) == moment


SPELLINGS = {"%d/%m/%Y %H:%M:%S": "dmy", "%m-%d-%Y %I:%M:%S %p": "mdy", "%d %B %Y %H:%M:%S +0000": None, "%c": None}


@fuzzed(60)
@given(st.datetimes(datetime.fromisoformat("1000-01-01"), timezones=st.just(UTC)), st.sampled_from(list(SPELLINGS)))
def test_a_time_is_read_as_it_was_written(moment, spelling):
    assert read_time(moment.strftime(spelling), SPELLINGS[spelling]) == moment.replace(microsecond=0)


PROSE = st.text(st.characters(exclude_categories=["Cc", "Cs"], exclude_characters="\ufeff") | st.sampled_from("\n\ra"))


@fuzzed()
@given(PROSE, st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]))
@example("", "utf-8-sig")
def test_unicode_text_is_decoded_as_it_was_written(text, encoding):
    assert decode(text.encode(encoding)) == re.sub("\r\n?", "\n", text)


@fuzzed()
@given(st.sampled_from([b"", b"\xff\xfe", b"\xfe\xff", b"\xef\xbb\xbf", b"\xff\xfe\0\0", b"a\0" * 9]), st.binary())
def test_any_bytes_give_valid_unicode_or_are_called_binary(mark, rest):
    data = mark + rest
    with suppress(InvalidError):
        text, encoding = decode_file(data, "file")
        assert "\r" not in decode(data).encode().decode()
        # Shift JIS and Big5 have two spellings of some characters.
        assert "\ufffd" in text or encoding.encode(text) == data or encoding.codec in ("cp932", "big5hkscs")


AROUND = made_of("password", "token", "=", ": ", '"', "'", " ", "\n", "://", "@", "--", "curl ", "-u ", "$", "Bearer ")
LEAKS = ["DB_PASSWORD={}", '"api_key": "{}"', "https://bo:{}@example.com", "Authorization: Bearer {}", "ghp_{0}{0}{0}"]


@fuzzed(200)
@given(AROUND, st.sampled_from(LEAKS), AROUND)
def test_a_secret_on_its_own_line_is_masked_whatever_is_around_it(before, leak, after):
    masked = mask(f"{before}\n{leak.format('Zq7wXk29vLp4')}\n{after}")
    assert "Zq7wXk29vLp4" not in masked
    assert masked.count("\n") == f"{before}\n\n{after}".count("\n")


@fuzzed()
@given(made_of("# A\n", "## B\n", "### C\n", "```\n", "~~~\n", "\n", "\r\n", "text", "#", " "))
def test_a_notebooks_sections_lose_no_word(text):
    sections = notebooks.split(text)
    assert "".join(section.text for section in sections).split() == text.split()


@fuzzed()
@given(made_of("${", "}", ":-", "$", "{", "KILN", "UNSET_IN_TESTS", "${KILN}", "${UNSET_IN_TESTS:-x}"))
def test_what_a_variable_holds_is_never_expanded_again(text):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KILN", "<${UNSET_IN_TESTS:-again}\\1>")
        assert expand("${KILN}" + text).startswith("<${UNSET_IN_TESTS:-again}\\1>")
        assert "${" in text or expand([text]) == [text or None]


KEYS = (
    "store",
    "embedder",
    "limits",
    "retention",
    "hooks",
    "llm",
    "task_memory",
    "serving",
    "model",
    "data_file",
    "<<",
)
YAML = ("\n", "\n  ", ": ", "- ", "[", "]", "{", "}", "&a ", "*a", "? ", "1", "~", "~x", "${X}", '"\\0"', "2026-13-01")
TAGS = ("!!int ", "!!bool ", "!!timestamp ", "!!binary ", "!!set ", "!!float ", "!x ", "0x", "1:", ".nan", '""')


@fuzzed()
@given(
    st.lists(
        st.tuples(st.sampled_from(KEYS), st.sampled_from(["", *KEYS]), made_of(*YAML, *TAGS, max_size=3)), max_size=2
    )
)
@example([("store", "", "!!bool x")])
@example([("store", "", "~no-such-user/memory.db")])
def test_any_file_of_settings_loads_or_is_rejected_by_name(lines):
    text = "".join(f"{key}:\n  {inner and f'{inner}: '}{value}\n" for key, inner, value in lines)
    Path("fuzzed.yaml").write_text(text, "utf-8")
    try:
        assert load_config("fuzzed.yaml").limits.batch > 0
    except InvalidError as error:
        assert "fuzzed.yaml" in str(error)


GLOB = st.lists(
    st.sampled_from(["a", "b", "*", "**", "?", "/", "/", "!", "[ab]", "[!a]", "\\", " ", ".", "#"]), max_size=5
)
NAMES = ["a", "b", "ab", "a b", "a ", "#", "!a", ".a", "*"]
PATHS = [*NAMES, *(f"{a}/{b}" for a in NAMES[:3] for b in NAMES), *(f"a/{a}/{b}" for a in "ab" for b in NAMES[:3])]


def test_patterns_judge_as_git_does(tmp_path):
    git(tmp_path, "init", "-q")
    command = ["git", "-c", f"core.excludesFile={os.devnull}", "check-ignore", "--no-index", "--stdin", "-z"]

    @fuzzed(40)
    @given(st.lists(GLOB.map("".join), min_size=1, max_size=3))
    @example(["a[!a]a"])
    def check(lines):
        (tmp_path / ".gitignore").write_text("\n".join([*lines, ""]))
        listed = subprocess.run(command, input="\0".join(PATHS), capture_output=True, text=True, cwd=tmp_path).stdout
        patterns = Patterns(lines, lenient=True)
        assert [path for path in PATHS if patterns.covers(path)] == listed.split("\0")[:-1], lines

    check()


@pytest.mark.skipif(os.name != "posix", reason="needs file names of any characters")
def test_a_patch_hides_exactly_the_files_asked_for(tmp_path_factory):
    name = made_of("a", " b/", " ", '"', "\\", "\t", "\n", "é", "diff --git ", max_size=4)

    @fuzzed(10)
    @given(st.lists(name.map(lambda text: re.sub("[/\0]", "", f"x{text}")), min_size=2, max_size=4, unique=True))
    def check(names):
        git(folder := tmp_path_factory.mktemp("patched"), "init", "-q")
        for number, file_name in enumerate(names):
            (folder / file_name).write_text(f"diff --git a/x b/x\nbody {number}\n")
        git(folder, "add", ".")
        patch = subprocess.check_output(["git", "diff", "--cached", *PATCH_OPTIONS], cwd=folder)
        shown = filter_patch(patch, lambda path: path == names[0])
        assert [f"body {number}" in shown for number in range(len(names))] == [False] + [True] * (len(names) - 1)

    check()


STARTS = ("episodes:", "evidence:", "knowledge:", "tombstones:", "notes:", "runs:")


def test_any_cursor_gives_a_page_or_is_rejected(memory):
    memory.append(swarm_id="crew", event_type="fired", emitting_agent_id="a1", payload="kiln")
    tools = {name: {} for name in ("memory_list", "memory_latest", "memory_streams", "memory_facts", "runs_list")}
    tools |= {"memory_knowledge": {}, "memory_board": {}, "kv_list": {}, "episodic_query_events": {"swarmId": "crew"}}
    numbers = made_of("0", "1", "9" * 9, "9" * 15, "9" * 18, ":", ".", "-", "00", "ff", "٣", "\0", max_size=3)

    @fuzzed(40)
    @given(st.sampled_from(list(tools)), st.sampled_from(STARTS), numbers)
    def check(tool, start, cursor):
        for reply in (
            memory.call(tool, tools[tool] | {"cursor": cursor}),
            memory.call("memory_export", {"cursor": start + cursor}),
        ):
            assert "error" not in reply or (reply["error"]["code"], "cursor" in reply["llmContent"]) == (
                "invalid",
                True,
            )

    check()


@sqlite_only
def test_any_text_is_indexed_as_a_check_expects(memory):
    pieces = made_of(
        "# Title\n", "Bo's ", "C++ ", "a/b.c ", "İ", "ﬁ", "¨", "杭州", "\u0301", "\x85", "word " * 100, "½"
    )

    @fuzzed(15)
    @given(st.lists(pieces | st.text(), min_size=1, max_size=20))
    def check(texts):
        assume(notes := [{"content": text, "metadata": {"title": text[:9]}} for text in texts if text.strip()])
        memory.remember(notes, tags=["fuzzed"], author="Ada")
        assert memory.check().problems == []
        memory.forget(tags=["fuzzed"], confirm=True)

    check()
