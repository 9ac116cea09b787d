"""An export of a workspace, restored exactly."""

from collections.abc import Iterator

from erstwhile.errors import ErstwhileError, InvalidError, quoted
from erstwhile.importers import json_values
from erstwhile.importers.base import Items, Restored, Source
from erstwhile.types.base import Limits, parse_arguments
from erstwhile.types.transfer import (
    EXPORT_FORMAT,
    EpisodeRecord,
    EvidenceRecord,
    ExportRecord,
    KnowledgeRecord,
    NoteRecord,
    RunRecord,
    StepRecord,
    StreamRecord,
    TombstoneRecord,
)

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


def matches(value: object) -> bool:
    return isinstance(value, dict) and value.get("record") in ("export", *_RECORDS)


def read(source: Source) -> Items:
    # The whole file is checked first: a partly restored backup would look complete.
    for _ in _export_records(source):
        pass
    return _export_records(source)


def _export_records(source: Source) -> Iterator[Restored]:
    kind = None
    streams: set[str] = set()
    for number, value, size in json_values.lines(source):
        try:
            kind = _check_record(value, streams, source.limits)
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
