"""What a brief says about a repository: the commands that work there, a task's likely files, and known fixes."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from erstwhile.context.brief import Item
from erstwhile.context.excerpts import fact_item
from erstwhile.knowledge.lessons import commands, keys
from erstwhile.store import Transaction, knowledge
from erstwhile.text.hashing import digest
from erstwhile.text.times import parse_time
from erstwhile.traces.command_errors import error_of
from erstwhile.traces.commands import PROJECT_PURPOSES
from erstwhile.traces.files import is_test
from erstwhile.traces.likely_files import FileFinder
from erstwhile.types import conventions
from erstwhile.types.knowledge import KnowledgeEntry
from erstwhile.types.search import Hit
from erstwhile.types.traces import Call

_MAX_COMMANDS = 200
_MAX_PER_PURPOSE = 2
_MAX_FILES = 5
# The best file's score must reach this, and each other file's this share of it.
_MIN_SCORE, _MIN_SHARE = 0.3, 0.45
# A long task, such as a bug report, is sure to touch some file, and spreads its similarity over many words.
_MIN_REPORT_SCORE, _MIN_REPORT_SHARE, _MIN_REPORT_WORDS = 0.05, 0.03, 30
_MIN_TYPED_REPORT_WORDS = 100
_COMMIT_WEIGHT, _MIN_COMMIT_SCORE, _MAX_COMMIT_FILES = 0.5, 0.5, 10


def command_items(tx: Transaction, now: datetime) -> Iterator[Item]:
    """For each purpose, the most used command, and a second one if it is used about as often."""
    lessons = knowledge.about(tx, [commands.SUBJECT], _MAX_COMMANDS)
    for purpose in PROJECT_PURPOSES:
        ranked = [lesson for lesson in lessons if lesson.body.get("label") == purpose][:_MAX_PER_PURPOSE]
        for lesson in (lesson for lesson in ranked if 2 * lesson.support >= ranked[0].support):
            item = fact_item(lesson, now, "command that works here")
            yield replace(item, at=parse_time(lesson.body["added_at"]), is_standing=True)


def file_items(finder: FileFinder, task: str, hits: Sequence[Hit], now: datetime, *, is_typed: bool) -> Iterator[Item]:
    """`hits` may include commits like the task, which show what such a change touches.

    `is_typed` is for a prompt in a conversation, which is often long without describing the code to change.
    """
    scores = defaultdict(float, finder.scores(task))
    for hit in (hit for hit in hits if hit.type == "code" and hit.score >= _MIN_COMMIT_SCORE):
        paths = [path for path in conventions.texts(hit.metadata.get("files_changed")) if not is_test(path)]
        for path in paths if len(paths) <= _MAX_COMMIT_FILES else ():
            scores[path] += _COMMIT_WEIGHT * hit.score / len(paths)
    # A run that worked in another folder named the same files by their absolute paths.
    for path in [path for path in scores if path.startswith("/")]:
        tails = (path[slash.end() :] for slash in re.finditer("/", path))
        if relative := next((tail for tail in tails if tail in scores), None):
            scores[relative] += scores.pop(path)
    ranked = sorted(scores, key=lambda path: (-scores[path], path))[:_MAX_FILES]
    is_report = len(task.split()) >= (_MIN_TYPED_REPORT_WORDS if is_typed else _MIN_REPORT_WORDS)
    min_score, min_share = (_MIN_REPORT_SCORE, _MIN_REPORT_SHARE) if is_report else (_MIN_SCORE, _MIN_SHARE)
    if ranked and scores[ranked[0]] >= min_score:
        text = ", ".join(path for path in ranked if scores[path] >= min_share * scores[ranked[0]])
        yield Item(f"files_{digest(text)[:23]}", "files", "touched by similar work", now, "likely files", text)


def known_fixes(tx: Transaction, call: Call) -> list[KnowledgeEntry]:
    """The lessons that runs have drawn from this command's error, in the call's scope and among the shared."""
    error = error_of(call)
    if error is None or error.cause in ("own", "passing"):
        return []
    ids = [keys.lesson_id(scope, commands.error_key(error.key)) for scope in dict.fromkeys([tx.scopes.name, None])]
    return [
        lesson for lesson in knowledge.with_ids(tx, ids).values() if lesson.is_in_effect and lesson.scope in tx.scopes
    ]
