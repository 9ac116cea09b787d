"""task-data.json: a lesson for each entry."""

from erstwhile.errors import InvalidError, TooLargeError
from erstwhile.importers.base import Item, Items, Source
from erstwhile.knowledge.lessons import data_file
from erstwhile.text.masking import count_masked, mask_json
from erstwhile.types.transfer import Skipped

_START_LENGTH = 65_536


def looks_like(source: Source) -> bool:
    text = source.text(_START_LENGTH).lstrip()
    return source.path.suffix.lower() == ".json" and text.startswith("{") and '"entries"' in text


def read(source: Source) -> Items:
    path, limits = source.path, source.limits
    limits.check("request_bytes", path.stat().st_size, "the file")
    entries = data_file.parse(source.text().encode())["entries"]
    if entries and not any(isinstance(entry, dict) and "content" in entry for entry in entries):
        raise InvalidError('its "entries" have no "content", so it is not a task-data.json')
    for number, entry in enumerate(entries, 1):
        try:
            masked = count_masked(entry, mask_json(entry))
            yield Item(f"{source.place}, entry {number}", *data_file.as_item(entry, limits), masked=masked)
        except (InvalidError, TooLargeError, RecursionError) as error:
            yield Skipped(place=f"{source.place}, entry {number}", reason=str(error))
