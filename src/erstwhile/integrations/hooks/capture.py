"""Storing the new turns of transcripts, and learning from them, while the host goes on."""

import os
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from erstwhile.errors import InvalidError
from erstwhile.importers import Importer, claude_code
from erstwhile.integrations.base import call
from erstwhile.integrations.hooks import state
from erstwhile.integrations.hooks.memories import Memories, store_exists
from erstwhile.integrations.hooks.requests import Request
from erstwhile.integrations.hooks.settings import CLAUDE_CODE, HookSettings, log_error
from erstwhile.integrations.hooks.state import Transcript, Transcripts
from erstwhile.memory import Memory
from erstwhile.types.base import Limits
from erstwhile.types.transfer import Imported
from erstwhile.types.users import GIVEN_NAMESPACE

# The host may signal the end of a turn before it has written the turn's last lines.
_LATE_ANSWER_SECONDS = 15.0
_QUIET_SECONDS = 1.0
_POLL_SECONDS = 0.2
_LEARNING_SECONDS = 30.0


def capture_and_learn(memories: Memories, request: Request) -> None:
    if not request.transcripts:
        return
    transcripts = capture(memories, request.settings, request.transcripts)
    if request.event == "Stop":
        _capture_late_lines(memories, request, transcripts[0])
    if request.event != "UserPromptSubmit" and store_exists(request.settings):
        with memories.use(request.settings) as memory:
            _learn(memory)


def _capture_late_lines(memories: Memories, request: Request, transcript: Transcript) -> None:
    """Follows the transcript until it holds the final answer. What comes even later is left to the next hook."""
    answer = request.answer if transcript.format == CLAUDE_CODE else None
    deadline = time.monotonic() + (_LATE_ANSWER_SECONDS if answer else _QUIET_SECONDS)
    while time.monotonic() < deadline:
        if answer and transcript.captured and claude_code.has_answer(Path(transcript.path), answer):
            deadline = 0
        else:
            time.sleep(_POLL_SECONDS)
        (transcript,) = capture(memories, request.settings, [transcript])


def capture(memories: Memories, settings: HookSettings, transcripts: Sequence[Transcript]) -> list[Transcript]:
    """Returns the transcripts with their new positions. Capturing a turn again adds nothing."""
    captured = []
    for transcript in transcripts:
        if transcript.has_changed():
            size = transcript.size()
            with memories.use(settings) as memory:
                _store(memory, transcript)
            transcript = transcript._replace(captured=size)
            Transcripts(settings).save(transcript)
        captured.append(transcript)
    return captured


def _store(memory: Memory, transcript: Transcript) -> None:
    def send(records: list[dict[str, Any]]) -> Imported:
        captured = [record | {"origin": "captured"} for record in records if record.get("content") not in earlier]
        if not captured:
            return Imported(added={}, unchanged=0, forgotten=0)
        imported = Imported.model_validate(call(memory, "memory_import", records=captured))
        _store_given(memory, captured)
        return imported

    path, limits = Path(transcript.path), memory.config.limits
    importer, earlier = Importer(send, limits), set[str]()
    try:
        if transcript.format == CLAUDE_CODE:
            report = importer.store(claude_code.last_turn(path, limits, transcript.captured, transcript.earliest))
        else:
            earlier = _texts_before_capture(transcript, limits)
            report = importer.run([path], transcript.format, None, None, None)
    except InvalidError as error:
        # Trying again would fail again, and hold up the later turns.
        log_error(error)
        return
    for skipped in report.skipped:
        if skipped.malformed:
            log_error(InvalidError(f"{skipped.place}: {skipped.reason}"))


def _store_given(memory: Memory, records: Sequence[dict[str, Any]]) -> None:
    """Stores which records each prompt was given, for the web page. It holds their ids, and none of their text."""
    for record in (record for record in records if record.get("author") == "user"):
        prompt = record.get("metadata", {}).get("conversation_id"), record["content"]
        if (items := state.read_given(*prompt)) is None:
            continue
        value = {"namespace": GIVEN_NAMESPACE, "key": record["identity"], "value": items}
        # A prompt that is captured again keeps its own items, and leaves those of a later one with the same words.
        if call(memory, "kv_set", expected=None, ttl_seconds=state.KEPT_SECONDS, **value)["stored"]:
            state.drop_given(*prompt)


def _texts_before_capture(transcript: Transcript, limits: Limits) -> set[str]:
    """What a transcript held before its turns were to be captured. Only whole files of its format can be read."""
    texts: set[str] = set()

    def collect(records: list[dict[str, Any]]) -> Imported:
        texts.update(record["content"] for record in records if "content" in record)
        return Imported(added={}, unchanged=0, forgotten=0)

    if transcript.earliest:
        with tempfile.TemporaryDirectory() as folder, Path(transcript.path).open("rb") as file:
            start = Path(folder, Path(transcript.path).name)
            start.write_bytes(file.read(transcript.earliest))
            Importer(collect, limits).run([start], transcript.format, None, None, None)
    return texts


def _learn(memory: Memory) -> None:
    """Doesn't wait for the schedule, because the next session may start in a minute. A server has its own workers."""
    if not memory.is_remote:
        memory.flush(timeout=_LEARNING_SECONDS)
        if memory.config.consolidation_interval != "off":
            memory.consolidate(seconds=_LEARNING_SECONDS)
            memory.flush(timeout=_LEARNING_SECONDS)


def main() -> None:
    """Captures one request, for a hook that has no resident process."""
    request = Request.decode(sys.stdin.buffer.read())
    if hasattr(os, "nice"):
        os.nice(5)
    memories = Memories(background=False)
    capture_and_learn(memories, request)
    memories.close_idle(0)
    state.prune()


if __name__ == "__main__":
    try:
        main()
    except Exception as error:  # noqa: BLE001 - a detached process has nowhere to print a traceback
        log_error(error)
