"""Reading users' files into episodes. Readers find items; this module checks, masks and sends them."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from erstwhile.errors import InvalidError, TooLargeError
from erstwhile.importers.found import Item, Restored
from erstwhile.importers.sources import open_source
from erstwhile.model.episodes import NewEpisode
from erstwhile.model.fields import Arguments, JsonObject, Name
from erstwhile.model.transfer import Imported, ImportReport, Skipped
from erstwhile.model.validation import LONE_SURROGATE, Limits, byte_size, parse_arguments
from erstwhile.text.flatten import compact_json
from erstwhile.text.hashing import digest
from erstwhile.text.masking import mask_json

_RECORDS_A_BATCH = 500


class _Destination(Arguments):
    scope: Name | None = None
    stream: Name | None = None


class Importer:
    """One import. It commits in batches, and running it again after a failure adds only what is missing."""

    def __init__(self, send: Callable[[list[JsonObject]], Imported], limits: Limits) -> None:
        self._send = send
        self._limits = limits
        self._batch: list[JsonObject] = []
        self._batch_bytes = 0
        self._added: Counter[str] = Counter()
        self._unchanged = self._forgotten = self._knowledge = 0
        self._skipped: list[Skipped] = []

    def run(
        self,
        paths: Sequence[str | os.PathLike[str]],
        format: str | None,
        scope: str | None,
        stream: str | None,
        progress: Callable[[int], None] | None,
    ) -> ImportReport:
        destination = parse_arguments(_Destination, {"scope": scope, "stream": stream}, self._limits)
        defaults = destination.model_dump(exclude_none=True)
        sources = [open_source(Path(path).expanduser(), format, self._limits) for path in paths]
        for count, found in enumerate((found for read in sources for found in read()), 1):
            if isinstance(found, Item):
                self._add_item(found, defaults)
            elif isinstance(found, Restored):
                if defaults:
                    raise InvalidError("an export is restored as it was, so it takes no scope or stream")
                self._add(found.record, 4 * found.size)
            else:
                self._skipped.append(Skipped.model_validate(_valid_unicode(vars(found))))
            if progress:
                progress(count)
        self._commit()
        return ImportReport(
            added=dict(self._added),
            knowledge=self._knowledge,
            unchanged=self._unchanged,
            forgotten=self._forgotten,
            skipped=self._skipped,
        )

    def _add_item(self, item: Item, defaults: dict[str, Any]) -> None:
        try:
            fields = defaults | _valid_unicode(item.fields)
            event = {name: fields.pop(name) for name in ("event_type", "payload") if name in fields}
            episode = parse_arguments(NewEpisode, fields, self._limits)
            episode.check_size(self._limits)
        except (InvalidError, TooLargeError, RecursionError) as error:
            reason = "nested too deeply" if isinstance(error, RecursionError) else str(error)
            self._skipped.append(Skipped(place=_valid_unicode(item.place), reason=reason))
            return
        record = episode.model_dump(mode="json", exclude_defaults=True) | event
        record |= {name: mask_json(record[name]) for name in ("content", "metadata", "claims") if name in record}
        record |= {"record": "item", "identity": digest(episode.scope, *item.identity), "snapshot": item.snapshot}
        self._add(record, byte_size(compact_json(record)))

    def _add(self, record: JsonObject, size: int) -> None:
        is_full = len(self._batch) >= min(_RECORDS_A_BATCH, self._limits.batch)
        if is_full or self._batch_bytes + size > self._limits.request_bytes // 8:
            self._commit()
        self._batch.append(record)
        self._batch_bytes += size

    def _commit(self) -> None:
        if self._batch:
            imported = self._send(self._batch)
            self._added.update(imported.added)
            self._knowledge += imported.knowledge
            self._unchanged += imported.unchanged
            self._forgotten += imported.forgotten
        self._batch, self._batch_bytes = [], 0


def _valid_unicode(value: Any) -> Any:
    """Half an emoji in a file, or an undecodable byte in its name, is no reason to lose the rest."""
    if isinstance(value, str):
        return value if value.isascii() else LONE_SURROGATE.sub("\ufffd", value)
    if isinstance(value, list):
        return [_valid_unicode(item) for item in value]
    if isinstance(value, dict):
        return {_valid_unicode(name): _valid_unicode(item) for name, item in value.items()}
    return value
