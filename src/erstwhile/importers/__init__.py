"""Reading users' files into episodes. Readers produce items, and `Importer` validates, masks and stores them."""

import codecs
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from pydantic import Field

from erstwhile.errors import InvalidError, TooLargeError, quoted, suggestion
from erstwhile.importers.base import Item, Restored, Source, storable, valid_unicode
from erstwhile.importers.notices import Notices
from erstwhile.importers.settled import Settled
from erstwhile.importers.stored_runs import StoredRuns
from erstwhile.text.hashing import digest
from erstwhile.text.json_text import compact_json
from erstwhile.text.masking import count_masked, mask_json
from erstwhile.text.private import is_all_private, without_private_json
from erstwhile.text.times import DateOrder
from erstwhile.types.base import Arguments, JsonObject, Limits, Name, byte_size, parse_arguments, plain_arguments
from erstwhile.types.episodes import Episode, NewEpisode
from erstwhile.types.transfer import Imported, ImportReport, Skipped

_RECORDS_PER_BATCH = 500
_MASKED_FIELDS = ("content", "metadata", "claims", "channel", "tags")
_PRIVATE_FIELDS = (*_MASKED_FIELDS, "payload")
_PEOPLE_FIELDS = ("assignee", "assignees", "authors", "decided_by")
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200e\u200f\u2060\ufeff\xad"))
# A report shows this many records of each source and type, up to a total.
_SAMPLES_PER_KIND, _MAX_SAMPLES = 3, 12
# Beyond those, it shows a record from each of this many files whose encoding was guessed.
_MAX_ENCODING_SAMPLES = 10
_SAMPLE_LENGTH = 500
_NOT_ASCII = re.compile(r"[^\0-\x7f]")


class _AllPrivateError(Exception):
    pass


class _Options(Arguments):
    scope: Name | None = None
    stream: Name | None = None
    date_order: DateOrder | None = None
    encoding: Name | None = None
    columns: dict[str, str] = Field(default_factory=dict)
    statuses: dict[Name, Name] = Field(default_factory=dict)


def _codec(encoding: str) -> str:
    try:
        # Only encoding a text rejects codecs such as base64 and rot13.
        "".encode(encoding)
        return codecs.lookup(encoding).name
    except (LookupError, ValueError):
        raise InvalidError(
            f"encoding {quoted(encoding)} is unknown; give one such as cp1250, shift_jis or utf-8"
        ) from None


class Importer:
    """One import. It commits in batches, and running it again after a failure adds only what is missing."""

    def __init__(
        self,
        send: Callable[[list[JsonObject]], Imported],
        limits: Limits,
        list_stored: Callable[..., Iterable[Episode]] = lambda **filters: (),
        dry_run: bool = False,
        forget_shared: Callable[[str], object] | None = None,
    ) -> None:
        """`list_stored` takes the filters of `Memory.list`, and returns the current episodes of exactly that scope.

        With `all_scopes`, it returns those of every scope. `forget_shared` erases a shared copy by its id, and
        without it the copies are only reported.
        """
        self._send = send
        self._limits = limits
        self._list_stored = list_stored
        self._dry_run = dry_run
        self._forget_shared = forget_shared
        self._link_file: Callable[[Source, JsonObject], JsonObject | None] = lambda source, record: {}
        # A dry run stores nothing, so the identities in earlier batches are tracked here.
        self._sent: set[str] = set()
        self._batch: list[JsonObject] = []
        self._batch_bytes = 0
        self._added: Counter[str] = Counter()
        self._unchanged = self._forgotten = self._knowledge = self._masked = self._corrected = self._restored = 0
        self._retired: list[str] = []
        self._skipped: list[Skipped] = []
        self._samples: list[JsonObject] = []
        self._encoding_samples: list[JsonObject] = []
        self._shared = 0
        self._scopes: Counter[str] = Counter()
        self._shared_copies: dict[str, None] = {}

    def run(
        self,
        paths: Sequence[str | os.PathLike[str]],
        format: str | None,
        scope: str | None,
        stream: str | None,
        progress: Callable[[int], None] | None,
        date_order: str | None = None,
        exclude: Iterable[str] = (),
        encoding: str | None = None,
        columns: Mapping[str, str] | None = None,
        statuses: Mapping[str, str] | None = None,
    ) -> ImportReport:
        # Imported late, because a hook uses only one reader and must start quickly.
        from erstwhile.importers.provenance import GitHistories
        from erstwhile.importers.retirement import retirements
        from erstwhile.importers.series import SeriesNames
        from erstwhile.importers.sources import SourceOpener
        from erstwhile.importers.statuses import StatusWords
        from erstwhile.importers.stored_files import RenameDetector, StoredFiles
        from erstwhile.importers.wiki_links import LinkTargets

        given = {"scope": scope, "stream": stream, "date_order": date_order, "encoding": encoding}
        options = parse_arguments(_Options, given | {"columns": columns, "statuses": statuses}, self._limits)
        for name in options.columns.keys() - NewEpisode.model_fields.keys():
            raise InvalidError(
                f"an episode has no field {quoted(name)}; {suggestion(name, list(NewEpisode.model_fields))}"
            )
        if options.columns.get("content") == "":
            raise InvalidError("every episode needs content, so --column content= needs the name of a column")
        notices, settled = Notices(), Settled(self._list_stored, options.scope)
        roots = [Path(path).expanduser() for path in paths]
        stored = StoredFiles(lambda: self._list_stored(source="file", scope=options.scope))
        renames, series, targets = RenameDetector(stored, roots), SeriesNames(stored), LinkTargets(stored)
        runs, histories = StoredRuns(self._list_stored, options.scope), GitHistories(notices)

        def link_file(source: Source, record: JsonObject) -> JsonObject | None:
            if record["type"] == "decision":
                record["metadata"]["series"], renamed = series.assign(source)
                for episode in renamed:
                    self._change(episode.key, options.scope, metadata={"series": record["metadata"]["series"]})
            # A file's path starts at the folder that was named, and doesn't change when another is named.
            if (file := stored.by_key.get(record["key"])) and file.text_hash == digest(record["content"]):
                record["metadata"]["path"] = file.metadata.get("path", record["metadata"]["path"])
            targets.add_name(Path(valid_unicode(source.origin)), record)
            return renames.link_fields(source, record)

        self._link_file = link_file
        opener = SourceOpener(format, exclude, stored, StatusWords(options.statuses))
        readers = [
            opener.open(
                Source(
                    path,
                    valid_unicode(str(path)),
                    str(path.resolve()),
                    self._limits,
                    options.date_order,
                    stored_runs=runs,
                    histories=histories,
                    encoding=options.encoding and _codec(options.encoding),
                    columns=options.columns,
                    notices=notices,
                    scope=options.scope,
                    settled=settled,
                )
            )
            for path in roots
        ]
        items = (item for read in [*readers, opener.read_traces] for item in read())
        with closing(opener):
            report = self.store(items, options.scope, options.stream, progress)
        # Only now is it known which missing files were moved, and which notes are linked to.
        places = {
            key: place
            for folder in opener.read_folders
            for key, place in retirements(folder, stored, renames.moves, histories)
        }
        for key, aliases in targets.newly_linked():
            if key not in places:
                self._change(key, options.scope, metadata=mask_json({"aliases": aliases}))
        for key in places:
            self._change(key, options.scope, retire=True)
        self._commit()
        if self._shared_copies and not self._forget_shared:
            notices.add(
                f"An earlier import shared {len(self._shared_copies):,} of these records, "
                "so every user can recall those copies, and erasing a user leaves them. "
                "To erase the shared copies and keep the records in their scopes, repeat this import with --unshare "
                "(unshare in Python)."
            )
        details = {
            "ignored": opener.ignored,
            "retired": sorted(places[key] for key in self._retired),
            "notices": mask_json(storable(notices.texts())),
            "ignored_fields": storable(notices.ignored_fields()),
        }
        return report.model_copy(update=details)

    def store(
        self,
        items: Iterable[Item | Restored | Skipped],
        scope: str | None = None,
        stream: str | None = None,
        progress: Callable[[int], None] | None = None,
    ) -> ImportReport:
        """Stores the output of a reader."""
        defaults = {name: value for name, value in (("scope", scope), ("stream", stream)) if value}
        for count, item in enumerate(items, 1):
            if isinstance(item, Item):
                self._add_item(item, defaults)
            elif isinstance(item, Restored):
                if defaults:
                    raise InvalidError("an export is restored unchanged, so it takes no scope or stream")
                if item.record["record"] == "episode":
                    self._add_sample(item.record)
                self._add(item.record, 4 * item.size)
            else:
                self._skip(item.place, item.reason, item.malformed)
            if progress:
                progress(count)
        self._commit()
        return ImportReport(
            added=dict(self._added),
            shared=self._shared,
            scopes=dict(self._scopes),
            shared_copies=list(self._shared_copies),
            knowledge=self._knowledge,
            unchanged=self._unchanged,
            forgotten=self._forgotten,
            corrected=self._corrected,
            restored=self._restored,
            masked=self._masked,
            skipped=self._skipped,
            samples=self._samples + self._encoding_samples,
        )

    def _skip(self, place: str, reason: str, malformed: bool = True) -> None:
        self._skipped.append(Skipped(place=valid_unicode(place), reason=valid_unicode(reason), malformed=malformed))

    def _add_item(self, item: Item, defaults: dict[str, Any]) -> None:
        try:
            record = self._to_record(item, defaults)
        except _AllPrivateError:
            self._skip(item.place, "it is all inside <private> tags", malformed=False)
            return
        except (InvalidError, TooLargeError, RecursionError) as error:
            self._skip(item.place, "nested too deeply" if isinstance(error, RecursionError) else str(error))
            return
        link_fields = self._link_file(item.file, record) if item.file else {}
        if link_fields is None or (record["identity"] in self._sent and "distinct" not in link_fields):
            self._unchanged += 1
            return
        if self._dry_run:
            self._sent.add(record["identity"])
        if item.shows_encoding and len(self._encoding_samples) < _MAX_ENCODING_SAMPLES:
            first = _NOT_ASCII.search(record["content"])
            start = first.start() if first and first.start() >= _SAMPLE_LENGTH else 0
            self._encoding_samples.append(_sample(record, max(0, start - _SAMPLE_LENGTH // 10)))
        else:
            self._add_sample(record)
        self._add(record | link_fields, byte_size(compact_json(record)))

    def _add_sample(self, record: JsonObject) -> None:
        kind = record.get("source"), record.get("type", "message")
        alike = sum((sample.get("source"), sample["type"]) == kind for sample in self._samples)
        if alike < _SAMPLES_PER_KIND and len(self._samples) < _MAX_SAMPLES:
            self._samples.append(_sample(record))

    def _change(self, key: str | None, scope: str | None, **fields: object) -> None:
        record = {"record": "change", "key": key, "scope": scope, **fields}
        self._add(record, byte_size(compact_json(record)))

    def _to_record(self, item: Item, defaults: dict[str, Any]) -> JsonObject:
        fields = defaults | _with_tidy_names(storable(item.fields))
        # The server would remove private text too, but it would reject a whole batch for one item.
        fields |= {name: without_private_json(fields[name]) for name in _PRIVATE_FIELDS if name in fields}
        event = {name: fields.pop(name) for name in ("event_type", "payload") if name in fields}
        episode = parse_arguments(NewEpisode, fields, self._limits)
        if is_all_private(episode.content):
            raise _AllPrivateError
        record = episode.model_dump(mode="json", exclude_defaults=True)
        unmasked = {name: record[name] for name in _MASKED_FIELDS if name in record}
        record |= {name: mask_json(value) for name, value in unmasked.items()}
        # Checked here, because one item over a limit would make the store reject its whole batch.
        parse_arguments(NewEpisode, record, self._limits).check_size(self._limits)
        if event:
            self._limits.check("document_bytes", byte_size(compact_json(event)), "its payload")
            record |= plain_arguments(
                NewEpisode, event, self._limits.model_copy(update={"content_bytes": self._limits.document_bytes})
            )
        self._masked += item.masked + _count_secrets(unmasked, record)
        record |= {"record": "item", "identity": digest(episode.scope, *item.identity), "snapshot": item.snapshot}
        record |= {"alias": digest(episode.scope, *item.alias)} if item.alias else {}
        record |= {"alias": digest(defaults.get("scope"), *item.identity)} if item.is_rescoped else {}
        if episode.scope:
            record["shared_identity"] = digest(None, *(item.shared_identity or item.identity))
            record |= {"unshare": True} if self._forget_shared else {}
        record |= {"amends": True, "without_history": item.without_history} if item.file else {}
        return record | ({"dated": True} if item.dated else {})

    def _add(self, record: JsonObject, size: int) -> None:
        is_full = len(self._batch) >= min(_RECORDS_PER_BATCH, self._limits.batch)
        if is_full or self._batch_bytes + size > self._limits.request_bytes // 16:
            self._commit()
        self._batch.append(record)
        self._batch_bytes += size

    def _commit(self) -> None:
        if self._batch:
            imported = self._send(self._batch)
            self._added.update(imported.added)
            self._shared += imported.shared
            self._scopes.update(imported.scopes)
            self._shared_copies |= dict.fromkeys(imported.shared_copies)
            # Only once the records are in their scopes, so that an interruption loses nothing.
            if self._forget_shared and not self._dry_run:
                for id in imported.shared_copies:
                    self._forget_shared(id)
            self._knowledge += imported.knowledge
            self._unchanged += imported.unchanged
            self._forgotten += imported.forgotten
            self._corrected += imported.corrected
            self._restored += imported.restored
            self._retired += imported.retired
        self._batch, self._batch_bytes = [], 0


def _sample(record: JsonObject, start: int = 0) -> JsonObject:
    end = start + _SAMPLE_LENGTH
    content = "…" * (start > 0) + record["content"][start:end] + "…" * (len(record["content"]) > end)
    fields = {name: record[name] for name in NewEpisode.model_fields if record.get(name)}
    return {"type": record.get("type", "message")} | fields | {"content": content}


def _with_tidy_names(fields: dict[str, Any]) -> dict[str, Any]:
    """Filters match names exactly, so a stray or no-break space would hide a record from them."""
    fields |= {name: _tidy(fields[name]) for name in ("author", "channel", "source", "tags") if name in fields}
    if isinstance(metadata := fields.get("metadata"), dict):
        metadata |= {name: _tidy(metadata[name]) for name in _PEOPLE_FIELDS if name in metadata}
    return fields


def _tidy(name: object) -> object:
    if isinstance(name, list):
        return [tidied for tidied in map(_tidy, name) if tidied is not None]
    if not isinstance(name, str):
        return name
    return " ".join(unicodedata.normalize("NFC", name).translate(_INVISIBLE).split()) or None


def _count_secrets(before: JsonObject, after: JsonObject) -> int:
    count = count_masked(before, {name: after[name] for name in before})
    title = before.get("metadata", {}).get("title")
    # A title that was taken from the content repeats a secret that is already counted.
    is_repeated = count and isinstance(title, str) and title in before["content"]
    return count - (count_masked(title, after["metadata"]["title"]) if is_repeated else 0)
