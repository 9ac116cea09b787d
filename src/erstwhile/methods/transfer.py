"""The methods that move records in and out."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from erstwhile.errors import DeniedError
from erstwhile.methods.base import Methods
from erstwhile.operations import maintenance, memory
from erstwhile.types.base import JsonObject
from erstwhile.types.episodes import Episode
from erstwhile.types.transfer import Imported, ImportReport


class TransferMethods(Methods):
    def export(self) -> Iterator[JsonObject]:
        """Everything in the workspace. Saved as JSON Lines, it is a file that `import_path` restores."""
        for page in self._pages(maintenance.export):
            yield from page.records

    def salvage(self, lost: Callable[[str], None]) -> Iterator[JsonObject]:
        """As `export`, from a damaged store. `lost` is told of whatever has to be left out."""
        for page in self._pages(maintenance.export, salvage=True):
            for notice in page.notices:
                lost(notice)
            yield from page.records

    def import_path(
        self,
        *paths: str | os.PathLike[str],
        format: str | None = None,
        scope: str | None = None,
        stream: str | None = None,
        include_forgotten: bool = False,
        progress: Callable[[int], None] | None = None,
        dry_run: bool = False,
        date_order: str | None = None,
        exclude: Iterable[str] = (),
    ) -> ImportReport:
        """Imports files, folders, zips and git histories. Importing again adds only what is new or changed.

        `date_order` is `dmy`, `mdy` or `ymd`, for a file whose dates could be read either way round.
        `exclude` holds patterns, written as in `.gitignore`, for what to leave out of a folder or zip.
        """
        from erstwhile.importers import Importer

        options = {"include_forgotten": include_forgotten} | ({"dry_run": True} if dry_run else {})

        def send(records: list[JsonObject]) -> Imported:
            return self._run(maintenance.import_records, records=records, **options)

        def list_stored(scope: str | None, **filters: Any) -> Iterator[Episode]:
            # A key that may write and not read can still import; it just can't follow renames.
            with suppress(DeniedError):
                for page in self._pages(memory.list_episodes, scope=scope, **filters):
                    yield from (
                        episode for episode in page.episodes if episode.scope == scope and not episode.replaced_by
                    )

        importer = Importer(send, self.config.limits, list_stored, dry_run)
        return importer.run(paths, format, scope, stream, progress, date_order, exclude or ())
