"""What a brief says about a repository: the commands that work there, a task's likely files, and known fixes."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from erstwhile.context.brief import Item
from erstwhile.context.excerpts import dated_item, fact_item
from erstwhile.knowledge.lessons import commands, keys
from erstwhile.store import Transaction, evidence, knowledge
from erstwhile.text.hashing import digest
from erstwhile.traces.command_errors import CommandError, error_of
from erstwhile.traces.commands import PROJECT_PURPOSES, parse_commands
from erstwhile.traces.files import is_test
from erstwhile.traces.likely_files import FileFinder
from erstwhile.types import conventions
from erstwhile.types.knowledge import KnowledgeEntry
from erstwhile.types.lessons import Draft
from erstwhile.types.search import Hit
from erstwhile.types.traces import Call

_MAX_COMMANDS = 200
_MAX_PER_PURPOSE = 2
_MAX_RUNS = 30
_SUGGESTED = re.compile(r"use `([^`]+)` instead")
_MAX_FILES = 5
# The best file's score must reach this, and each other file's this share of it.
_MIN_SCORE, _MIN_SHARE = 0.3, 0.45
# A long task, such as a bug report, is sure to touch some file, and spreads its similarity over many words.
_MIN_REPORT_SCORE, _MIN_REPORT_SHARE, _MIN_REPORT_WORDS = 0.05, 0.03, 30
_MIN_TYPED_REPORT_WORDS = 100
_COMMIT_WEIGHT, _MIN_COMMIT_SCORE, _MAX_COMMIT_FILES = 0.5, 0.5, 10


def _runs(tx: Transaction, id: str, limit: int = _MAX_RUNS) -> list[tuple[datetime, Draft]]:
    """What each run contributed to a lesson, newest first."""
    return [(row.at, Draft.model_validate(row.detail)) for row in evidence.latest(tx, id, limit)]


def _ids(tx: Transaction, key: Sequence[str]) -> list[str]:
    """Of a lesson in the call's scope, and among the shared."""
    return [keys.lesson_id(scope, key) for scope in dict.fromkeys([tx.scopes.name, None])]


def _is_gone(tx: Transaction, invocation: str, worked_at: datetime) -> bool:
    """Whether a command has failed to start or lost its build file, and has not worked since."""
    for command in parse_commands(invocation)[-1:]:
        runs = [run for id in _ids(tx, commands.command_key(command)) for run in _runs(tx, id)]
        worked_at = max([worked_at, *(at for at, draft in runs if draft.outcome == "success")])
        failures = (at for at, draft in runs if invocation in draft.extra.get("failures", {}))
        ids = [id for path in command.build_files for id in _ids(tx, commands.removal_key(path))]
        removals = (at for id in ids for at, _ in _runs(tx, id, 1))
        return any(at >= worked_at for at in removals) or any(at > worked_at for at in failures)
    return False


@dataclass
class _Working:
    lesson: KnowledgeEntry
    at: datetime
    invocation: str
    drafts: list[Draft]


def _working(tx: Transaction, lessons: Sequence[KnowledgeEntry]) -> Iterator[_Working]:
    for lesson in lessons:
        runs = _runs(tx, lesson.id)
        for at, draft in [run for run in runs if run[1].outcome == "success"][:1]:
            if not _is_gone(tx, draft.fix or "", at):
                yield _Working(lesson, at, draft.fix or "", [draft for _, draft in runs])


def command_items(tx: Transaction) -> Iterator[Item]:
    """For each purpose, the command that worked last, and the most used other one if it is used half as often."""
    lessons = knowledge.about(tx, [commands.SUBJECT], _MAX_COMMANDS)
    for purpose in PROJECT_PURPOSES:
        if not (working := list(_working(tx, [lesson for lesson in lessons if lesson.body.get("label") == purpose]))):
            continue
        latest = max(working, key=lambda command: command.at)
        others = [
            other for other in working if other is not latest and 2 * other.lesson.support >= latest.lesson.support
        ]
        for command in [latest, *others][:_MAX_PER_PURPOSE]:
            item = replace(dated_item(command.lesson, command.at, "command that works here"), is_standing=True)
            fields = commands.command_fields(command.drafts, [other.invocation for other in working])
            yield replace(item, text=fields["content"]) if fields and not command.lesson.wording else item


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


def known_fixes(tx: Transaction, call: Call, now: datetime, why: str) -> list[Item]:
    """The lessons that runs have drawn from this command's error, in the call's scope and among the shared."""
    error = error_of(call)
    if error is None or error.cause in ("own", "passing"):
        return []
    lessons = knowledge.with_ids(tx, [id for key in commands.error_keys(error) for id in _ids(tx, key)]).values()
    items = [fact_item(tx, lesson, now, why) for lesson in lessons if lesson.is_in_effect and lesson.scope in tx.scopes]
    return [current for item in items if (current := current_fix(tx, item, error))]


def current_fix(tx: Transaction, item: Item, error: CommandError | None = None) -> Item | None:
    """A command error's lesson without the fixes that use a command which is gone, dated by its latest run."""
    runs = _runs(tx, item.id)
    found_at = {draft.fix: at for at, draft in reversed(runs) if draft.fix}
    gone = {fix for fix, at in found_at.items() if any(_is_gone(tx, used, at) for used in _SUGGESTED.findall(fix))}
    runs = [(at, draft) for at, draft in runs if draft.fix not in gone]
    fields = commands.error_fields([draft for _, draft in runs], error) if runs else None
    lesson = knowledge.with_ids(tx, [item.id]).get(item.id)
    if lesson is None or (lesson.wording and fields):
        return item
    return replace(item, at=runs[0][0], text=fields["content"]) if fields else None
