"""task-data.json: its format, and its synchronisation with the store."""

import json
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from erstwhile.errors import InvalidError, TooLargeError
from erstwhile.filesystem import disk
from erstwhile.log.removal import tombstone_digests
from erstwhile.store import Store, Transaction, knowledge, tombstones
from erstwhile.text.decoding import decode
from erstwhile.text.hashing import digest
from erstwhile.text.masking import count_masked, mask_json
from erstwhile.text.private import without_private_json
from erstwhile.text.times import parse_time
from erstwhile.types.base import JsonObject, Limits, parse_arguments
from erstwhile.types.episodes import NewEpisode
from erstwhile.types.knowledge import KnowledgeEntry
from erstwhile.types.lessons import LEARN_EVENT, LEARN_SOURCE, LessonBody, LessonSubmission, NewLesson
from erstwhile.types.transfer import ItemRecord

_NO_LIMIT = 2**31 - 1
_MAX_NOTICES = 3
# The fields that Erstwhile adds to a lesson's own.
_MANAGED_FIELDS = frozenset({"lesson_id", "workspace", "scope", "added_at"})


def parse(data: bytes) -> JsonObject:
    """The file's top-level object. Raises ValueError, with the reason, if it is damaged."""

    def reject(constant: str) -> None:
        raise ValueError(f"it holds {constant}, which is not JSON")

    text = decode(data)
    try:
        value = json.loads(text, parse_constant=reject) if text.strip() else {"entries": []}
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not valid JSON ({error.msg} at line {error.lineno})") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not (isinstance(value, dict) and isinstance(value.get("entries", None if value else []), list)):
        raise ValueError('it is not an object with a list of "entries"')
    return {"entries": []} | value


def as_item(entry: Any, limits: Limits) -> tuple[JsonObject, tuple[object, ...]]:
    """An entry as the masked fields of a lesson submission, and the values that identify the entry."""
    if not isinstance(entry, dict):
        raise InvalidError("not a JSON object")
    entry = mask_json(without_private_json(entry))
    lesson_fields = {name: value for name, value in entry.items() if name in NewLesson.model_fields}
    extra = {
        name: value
        for name, value in entry.items()
        if name not in lesson_fields and name not in _MANAGED_FIELDS and value is not None
    }
    extra = {name: value for name, value in extra.items() if value != 0 or name not in ("helpful", "harmful")}
    if "lesson_id" in entry and extra.get("memory_id") == entry["lesson_id"]:
        del extra["memory_id"]
    submission = parse_arguments(LessonSubmission, lesson_fields | {"extra": extra}, limits)
    try:
        timestamp = parse_time(entry.get("added_at")).isoformat()
    except ValueError:
        timestamp = None
    fields = (
        episode_fields(submission)
        | {"timestamp": timestamp}
        | ({"scope": entry["scope"]} if entry.get("scope") else {})
    )
    parse_arguments(NewEpisode, {name: fields.get(name) for name in ("content", "scope")}, limits)
    return fields, ("lesson", submission.content, submission.section or "general", timestamp)


def episode_fields(submission: LessonSubmission) -> JsonObject:
    payload = submission.model_dump(mode="json", exclude_defaults=True)
    return {
        "type": "observation",
        "source": LEARN_SOURCE,
        "content": submission.content,
        "event_type": LEARN_EVENT,
        "payload": payload,
    }


def as_entry(lesson: KnowledgeEntry, workspace: str, earlier: JsonObject) -> JsonObject:
    """A lesson as an entry of the file. Unknown fields of its `earlier` entry are kept."""
    body = LessonBody.model_validate(lesson.body)
    optional = body.model_dump(include={"when_to_use", "title", "description", "query", "label", "tools_used"})
    required = {
        "content": lesson.text,
        "section": body.section,
        "memory_id": lesson.id,
        "added_at": body.added_at.isoformat(),
    }
    managed = {"helpful": lesson.helpful, "harmful": lesson.harmful, "lesson_id": lesson.id, "workspace": workspace}
    unknown = {
        name: value
        for name, value in earlier.items()
        if name not in required | optional and name not in _MANAGED_FIELDS
    }
    return (
        required
        | {name: value for name, value in optional.items() if value}
        | body.extra
        | dict(mask_json(unknown))
        # A scan may have masked a value in the store that the file alone doesn't reveal as a credential.
        | {name: value for name, value in body.extra.items() if count_masked(unknown.get(name), value)}
        | managed
        | ({"scope": lesson.scope} if lesson.scope else {})
    )


class DataFile:
    """Entries of other workspaces, and entries that can't be read, stay in the file as they are."""

    def __init__(
        self,
        path: str,
        store: Store,
        workspace: str,
        limits: Limits,
        import_items: Callable[[Transaction, list[ItemRecord]], object],
    ) -> None:
        self._path = Path(path).expanduser().absolute()
        self._store = store
        self._workspace = workspace
        self._limits = limits
        self._import_items = import_items
        self._synced_version: object = None
        self._thread = threading.local()
        # The problems that the last sync found.
        self.notices: list[str] = []

    def sync(self) -> list[str]:
        """Imports new entries and writes the lessons out, if either side has changed. Returns notices of problems."""
        # Importing entries is itself a commit that changes lessons, and the file lock is not reentrant.
        if getattr(self._thread, "is_syncing", False):
            return self.notices
        self._thread.is_syncing = True
        try:
            with self._store.read(self._workspace) as tx:
                if self._version(tx) == self._synced_version:
                    return self.notices
                if not (tx.state.last_lesson or self._path.exists()):
                    return []
            if self._store.is_read_only():
                return [f"{self._path} is neither read nor written, because the store is read-only."]
            path = self._path.resolve()
            path.parent.mkdir(parents=True, exist_ok=True)
            with _locked(path.parent):
                self.notices = self._merge(path)
        except OSError as error:
            return [f"{self._path} could not be updated: {error.strerror}. The lessons are in the store."]
        finally:
            self._thread.is_syncing = False
        return self.notices

    def _version(self, tx: Transaction) -> object:
        stat = self._path.stat() if self._path.exists() else None
        return tx.state.last_lesson, stat and (stat.st_ino, stat.st_size, stat.st_mtime_ns)

    def _merge(self, path: Path) -> list[str]:
        try:
            self._limits.check("request_bytes", path.stat().st_size if path.exists() else 0, "it")
            document = parse(path.read_bytes() if path.exists() else b"")
        except (ValueError, TooLargeError) as error:
            with self._store.read(self._workspace) as tx:
                self._synced_version = self._version(tx)
            return [
                f"{self._path} was left untouched, because {error}. Fix or remove it; the lessons are in the store."
            ]
        with self._store.read(self._workspace) as tx:
            items, unchanged, notices = self._classify(tx, document["entries"])
        # New entries are committed to the store before the file is rewritten without them.
        if items:
            with self._store.write(self._workspace) as tx:
                self._import_items(tx, items)
        with self._store.read(self._workspace) as tx:
            earlier = {entry["lesson_id"]: entry for entry in document["entries"] if self._is_managed(entry)}
            lessons = knowledge.page(tx, 0, _NO_LIMIT, kinds=["lesson"], statuses=["active", "contested"])
            own_entries = [as_entry(lesson, self._workspace, earlier.get(lesson.id, {})) for lesson in lessons]
            # A stable order, or two workspaces would keep rewriting each other's file.
            entries = sorted(
                [*unchanged, *own_entries],
                key=lambda entry: str(entry.get("workspace", "")) if isinstance(entry, dict) else "",
            )
            if entries != document["entries"] or not path.exists():
                _replace(path, document | {"entries": entries})
            self._synced_version = self._version(tx)
        return notices

    def _is_managed(self, entry: Any) -> bool:
        return (
            isinstance(entry, dict)
            and entry.get("workspace") == self._workspace
            and isinstance(entry.get("lesson_id"), str)
        )

    def _classify(self, tx: Transaction, entries: list[Any]) -> tuple[list[ItemRecord], list[Any], list[str]]:
        """The entries that are new to the store, the entries to leave as they are, and notices of malformed ones."""
        known = _known_ids(tx, [entry["lesson_id"] for entry in entries if self._is_managed(entry)])
        known -= _duplicate_ids(entries)
        texts = {id: lesson.text for id, lesson in knowledge.with_ids(tx, _duplicate_ids(entries)).items()}
        items, unchanged, notices = [], [], []
        for number, entry in enumerate(entries, 1):
            if isinstance(entry, dict) and "lesson_id" in entry and not self._is_managed(entry):
                unchanged.append(entry)
            elif not (
                self._is_managed(entry)
                and (entry["lesson_id"] in known or texts.get(entry["lesson_id"], ...) == entry.get("content"))
            ):
                try:
                    fields, identity = as_item(entry, self._limits)
                    items.append(ItemRecord(record="item", identity=digest(fields.get("scope"), *identity), **fields))
                except (InvalidError, TooLargeError, RecursionError) as error:
                    unchanged.append(entry)
                    notices.append(f"Entry {number} of {self._path} was ignored: {error}.")
        if len(notices) > _MAX_NOTICES:
            notices[_MAX_NOTICES:] = [f"{len(notices) - _MAX_NOTICES} more entries were ignored."]
        return items, unchanged, notices


def _duplicate_ids(entries: list[Any]) -> set[str]:
    """The ids that occur twice: someone has made a new entry from a copy of an old one."""
    ids = Counter(
        entry["lesson_id"] for entry in entries if isinstance(entry, dict) and isinstance(entry.get("lesson_id"), str)
    )
    return {id for id, count in ids.items() if count > 1}


def _known_ids(tx: Transaction, ids: list[str]) -> set[str]:
    """The ids that the store holds or has erased. Any other id is from a lost store, so its entry is imported."""
    erased = tombstones.among(tx, [mark for id in ids for mark in tombstone_digests(id, None)])
    return {*knowledge.with_ids(tx, ids), *(id for id in ids if erased.intersection(tombstone_digests(id, None)))}


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The file is replaced, not changed, so the lock can't be on the file."""
    # Imported late, because filelock is slow to import and most calls find the file unchanged.
    from filelock import FileLock

    with FileLock(folder / ".task-data.lock"):
        yield


def _replace(path: Path, document: JsonObject) -> None:
    data = json.dumps(document, ensure_ascii=False, indent=2).encode(errors="backslashreplace") + b"\n"
    disk.replace(path, data, None if path.exists() else 0o600)
