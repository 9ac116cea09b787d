"""JSON Lines: an episode a line, or an export of a workspace."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from erstwhile.errors import ErstwhileError, InvalidError, quoted
from erstwhile.importers.found import Found, Item, Restored
from erstwhile.model.episodes import NewEpisode
from erstwhile.model.transfer import (
    EXPORT_FORMAT,
    EpisodeRecord,
    EvidenceRecord,
    ExportRecord,
    KnowledgeRecord,
    NoteRecord,
    RunRecord,
    Skipped,
    StepRecord,
    StreamRecord,
    TombstoneRecord,
)
from erstwhile.model.validation import Limits, parse_arguments
from erstwhile.text.decoding import decode_lines
from erstwhile.text.hashing import digest

SUFFIXES = frozenset({".jsonl", ".ndjson"})

_RECORDS: dict[str, type[ExportRecord]] = {
    "stream": StreamRecord,
    "episode": EpisodeRecord,
    "evidence": EvidenceRecord,
    "knowledge": KnowledgeRecord,
    "note": NoteRecord,
    "run": RunRecord,
    "step": StepRecord,
    "tombstone": TombstoneRecord,
}
_LINES_TO_JUDGE_BY = 100


def looks_like(path: Path, limits: Limits) -> bool:
    """Whether a file of any name starts as an export or a list of episodes does."""
    try:
        first = next(_lines(path, limits), (0, None, 0))[1]
    except ValueError:
        return False
    return _is_export(first) or _is_episode(first)


def read(path: Path, limits: Limits) -> Found:
    for number, value, _ in _lines(path, limits):
        if _is_export(value):
            return _restore(path, limits)
        if _is_episode(value):
            return _episodes(path, limits)
        if number >= _LINES_TO_JUDGE_BY:
            break
    raise InvalidError('expected an export, or one JSON object a line, each with a "content" field')


def _is_export(value: object) -> bool:
    return isinstance(value, dict) and value.get("record") in ("export", *_RECORDS)


def _is_episode(value: object) -> bool:
    return isinstance(value, dict) and any(name.strip().lower() == "content" for name in value)


def _lines(path: Path, limits: Limits) -> Iterator[tuple[int, Any, int]]:
    """Each line that isn't blank: its number, its value or the error that it gave, and its length."""
    with path.open("rb") as file:
        for number, line in enumerate(decode_lines(file, limits.request_bytes), 1):
            if line.strip():
                try:
                    value = json.loads(line)
                except (ValueError, RecursionError) as error:
                    value = InvalidError(f"not valid JSON ({getattr(error, 'msg', 'too deep or too long')})")
                yield number, value, len(line)


def _episodes(path: Path, limits: Limits) -> Found:
    seen: Counter[str] = Counter()
    for number, value, _ in _lines(path, limits):
        place = f"{path}:{number}"
        try:
            fields = _fields(value)
            same = digest(fields)
        except (InvalidError, RecursionError) as error:
            yield Skipped(place=place, reason=str(error))
            continue
        # Two equal lines are two episodes; the same file read twice is not.
        seen[same] += 1
        yield Item(place, fields, identity=("line", same, seen[same]))


def _fields(value: object) -> dict[str, Any]:
    """An episode's own fields in any letter case. The rest join its metadata, so that nothing is lost."""
    if not isinstance(value, dict):
        raise value if isinstance(value, InvalidError) else InvalidError("not a JSON object")
    fields: dict[str, Any] = {}
    others: dict[str, Any] = {}
    for name, item in value.items():
        own = name.strip().lower()
        if own not in NewEpisode.model_fields or own in fields:
            others[name] = item
        elif item not in (None, ""):
            fields[own] = item.strip().lower() if own == "type" and isinstance(item, str) else item
    if others and isinstance(metadata := fields.get("metadata", {}), dict):
        fields["metadata"] = others | metadata
    return fields


def _restore(path: Path, limits: Limits) -> Found:
    # The whole file is checked first: half a backup that looks restored is worse than an error.
    for _ in _export_records(path, limits):
        pass
    return _export_records(path, limits)


def _export_records(path: Path, limits: Limits) -> Iterator[Restored]:
    kind = None
    streams: set[str] = set()
    for number, value, size in _lines(path, limits):
        try:
            kind = _check_record(value, streams, limits)
        except ErstwhileError as error:
            raise type(error)(f"line {number}: {error}; nothing from this export was imported") from None
        if kind in _RECORDS:
            yield Restored(value, size)
    if kind != "end":
        raise InvalidError('the export is cut short (its last line should be {"record":"end"}); nothing was imported')


def _check_record(value: object, streams: set[str], limits: Limits) -> str:
    if not isinstance(value, dict):
        raise value if isinstance(value, InvalidError) else InvalidError("not a JSON object")
    kind = str(value.get("record"))
    if kind == "export" and value.get("format") not in range(1, EXPORT_FORMAT + 1):
        raise InvalidError(f"its format is {quoted(value.get('format'))}, and this release reads up to {EXPORT_FORMAT}")
    if kind in _RECORDS:
        record = parse_arguments(_RECORDS[kind], value, limits.for_restoring())
        if isinstance(record, StreamRecord):
            streams.add(record.id)
        elif isinstance(record, EpisodeRecord) and record.stream not in streams:
            raise InvalidError(f"no earlier line declares the stream {quoted(record.stream)}")
    elif kind not in ("export", "end"):
        raise InvalidError(f"the record {quoted(kind)} is unknown")
    return kind
