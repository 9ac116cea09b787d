"""What hooks remember between events: what a conversation was sent, and how much of a transcript is captured.

These files hold hashes, ids, paths and offsets, and no text. If they can't be written, hooks work without them.
"""

import json
import os
import shutil
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import platformdirs

from erstwhile.integrations.hooks.settings import HookSettings
from erstwhile.text.hashing import digest

KEPT_SECONDS = 30 * 86_400
# A transcript may add to a prompt, or cut it, so a prompt is recognised by its start.
_PROMPT_WORDS = 30


def state_folder() -> Path:
    return platformdirs.user_state_path("erstwhile", appauthor=False) / "hooks"


def _make_folder(folder: Path) -> None:
    state_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(parents=True, exist_ok=True)


def save(path: Path, value: object) -> None:
    """Replaces a JSON file that only this user can read. It is not synced, because a hook can't wait for the disk."""
    _make_folder(path.parent)
    temporary = path.with_suffix(f".{os.getpid()}-{threading.get_ident()}.tmp")
    with open(temporary, "w", encoding="ascii", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        json.dump(value, file)
    temporary.replace(path)


def prune() -> None:
    """Deletes the state of conversations that ended long ago."""
    for path in [*state_folder().glob("conversations/*"), *state_folder().glob("transcripts/*/*")]:
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > KEPT_SECONDS:
                shutil.rmtree(path) if path.is_dir() else path.unlink()


class Conversation:
    """One context window: a session's, or a subagent's. Without a session id, nothing is remembered."""

    def __init__(self, session: str | None, agent: str | None) -> None:
        self._folder = state_folder() / "conversations" / digest(session, agent) if session else None

    def claim(self, line: str) -> bool:
        """Records a line as sent, and returns whether it is new. Of parallel hooks, only one gets True."""
        if self._folder:
            with suppress(OSError):
                _make_folder(self._folder)
                try:
                    (self._folder / digest(line)).touch(exist_ok=False)
                except FileExistsError:
                    return False
        return True

    def lacks_start(self) -> bool:
        """Whether the session's start went unanswered, so that the standing items are still to be sent."""
        return self._folder is not None and os.path.exists(self._folder / "lacks-start")  # noqa: PTH110 - never raises

    def set_lacks_start(self, lacks: bool) -> None:
        if self._folder:
            with suppress(OSError):
                marker = self._folder / "lacks-start"
                save(marker, True) if lacks else marker.unlink()

    def is_known(self) -> bool:
        return self._folder is not None and os.path.exists(self._folder)  # noqa: PTH110

    def reset(self) -> None:
        """Records that the model has lost its context."""
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
            with suppress(OSError):
                save(self._folder / "reset.json", time.time())

    def reset_at(self) -> float | None:
        with suppress(OSError, ValueError):
            return float((self._folder / "reset.json").read_text()) if self._folder else None
        return None


def _given_file(session: object, prompt: str) -> Path:
    start = prompt.split(maxsplit=_PROMPT_WORDS)[:_PROMPT_WORDS]
    return state_folder() / "conversations" / f"given-{digest(session, start)}.json"


def note_given(session: str | None, prompt: str, items: list[dict[str, str]]) -> None:
    """Keeps the ids of the records that a prompt was given, until the prompt is captured."""
    with suppress(OSError):
        save(_given_file(session, prompt), items)


def read_given(session: object, prompt: str) -> object:
    """None if no hook noted this prompt's records."""
    with suppress(OSError, ValueError):
        return json.loads(_given_file(session, prompt).read_bytes())
    return None


def drop_given(session: object, prompt: str) -> None:
    with suppress(OSError):
        _given_file(session, prompt).unlink()


class Transcript(NamedTuple):
    path: str
    format: str
    # Turns that began before this offset happened without the hooks, or while capture was off.
    earliest: int
    # Its size when it was last captured.
    captured: int

    def size(self) -> int:
        # A conversation's first turn may end before its file exists.
        with suppress(OSError):
            return Path(self.path).stat().st_size
        return 0

    def has_changed(self) -> bool:
        return self.size() not in (0, self.captured)


class Transcripts:
    """The transcripts that hooks have seen in one folder, for one workspace."""

    def __init__(self, settings: HookSettings) -> None:
        self._folder = state_folder() / "transcripts" / digest(settings.folder, settings.store, settings.workspace)

    def _file(self, path: str) -> Path:
        return self._folder / f"{digest(path)}.json"

    def track(self, path: str, format: str, *, ends_turn: bool) -> Transcript:
        """A new transcript is captured from its present end, or from the turn that has just ended."""
        if known := _load(self._file(path)):
            return known
        size = Transcript(path, format, 0, 0).size()
        new = Transcript(path, format, 0, max(size - 1, 0)) if ends_turn else Transcript(path, format, size, size)
        self.save(new)
        return new

    def changed(self) -> list[Transcript]:
        return [found for file in self._folder.glob("*.json") if (found := _load(file)) and found.has_changed()]

    def save(self, transcript: Transcript) -> None:
        with suppress(OSError):
            save(self._file(transcript.path), transcript)

    def clear(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)


def _load(file: Path) -> Transcript | None:
    with suppress(OSError, ValueError, TypeError):
        return Transcript(*json.loads(file.read_bytes()))
    return None
