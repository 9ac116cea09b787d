"""task-data.json: a lesson for each entry."""

from pathlib import Path

from erstwhile.errors import InvalidError, TooLargeError
from erstwhile.importers.base import Item, Items, Source
from erstwhile.knowledge.lessons import data_file
from erstwhile.text.decoding import decode
from erstwhile.text.masking import count_masked, mask_json
from erstwhile.types.transfer import Skipped

_START_BYTES = 65_536


def looks_like(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(_START_BYTES)
    try:
        text = decode(start.replace(b"\0", b"").removeprefix(b"\xff\xfe").removeprefix(b"\xfe\xff")).lstrip()
    except ValueError:
        return False
    return path.suffix.lower() == ".json" and text.startswith("{") and '"entries"' in text


def read(source: Source) -> Items:
    path, limits = source.path, source.limits
    limits.check("request_bytes", path.stat().st_size, "the file")
    entries = data_file.parse(path.read_bytes())["entries"]
    if entries and not any(isinstance(entry, dict) and "content" in entry for entry in entries):
        raise InvalidError('its "entries" have no "content", so it is not a task-data.json')
    for number, entry in enumerate(entries, 1):
        try:
            masked = count_masked(entry, mask_json(entry))
            yield Item(f"{source.place}, entry {number}", *data_file.as_item(entry, limits), masked=masked)
        except (InvalidError, TooLargeError, RecursionError) as error:
            yield Skipped(place=f"{source.place}, entry {number}", reason=str(error))
