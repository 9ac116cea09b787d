"""The internal operation behind the web page's view of a coding project."""

from collections.abc import Iterator
from datetime import datetime
from itertools import islice

from pydantic import TypeAdapter, ValidationError

from erstwhile.context.brief import Item, sanitized
from erstwhile.context.excerpts import fact_item
from erstwhile.context.exchanges import latest_prompts, turns_of
from erstwhile.context.handoff import handoff_items
from erstwhile.context.repository import command_items, current_fix
from erstwhile.knowledge.facts import statements
from erstwhile.operations import users
from erstwhile.operations.base import operation
from erstwhile.operations.rendering import as_json
from erstwhile.operations.session import Session
from erstwhile.records import views
from erstwhile.search.entities import episode_preview
from erstwhile.store import Transaction, knowledge, state
from erstwhile.types.episodes import LogEntry
from erstwhile.types.profile import BriefItem
from erstwhile.types.users import GIVEN_NAMESPACE, GivenItem, GivenPrompt, Project, ProjectItem

_MAX_LESSONS_READ = 200
_MAX_FIXES = 10
_MAX_RULES = 25
_MAX_PROMPTS = 10
_BRIEF_ITEMS = TypeAdapter(list[BriefItem])


@operation("memory_project", "read", as_json, internal=True)
def project(session: Session, args: users.OfUser) -> Project:
    """Get what coding agents are told here: commands, fixes, rules, the handoff, and the items that prompts got."""
    now, has_lessons = session.now(), session.config.task_memory.enabled
    with session.read() as tx:
        rules = users.current(statements.visible(tx, ["constraint", "instruction"]), now)
        prompts = latest_prompts(tx, turns_of(tx), _MAX_PROMPTS)
        recent = handoff_items(tx, now, None) if prompts else []
        handoff = recent or (handoff_items(tx, now, None, is_asked=True) if prompts else [])
        return Project(
            commands=list(map(_shown, command_items(tx))) if has_lessons else [],
            fixes=list(map(_shown, islice(_fixes(tx, now), _MAX_FIXES))) if has_lessons else [],
            rules=users.described(tx, rules[:_MAX_RULES], now),
            rule_count=len(rules),
            handoff=list(map(_shown, handoff)),
            is_handoff_given=bool(recent),
            prompts=[GivenPrompt(prompt=episode_preview(entry), items=_given(tx, entry, now)) for entry in prompts],
        )


def _shown(item: Item) -> ProjectItem:
    return ProjectItem(id=item.id, label=item.label, content=sanitized(item.text), timestamp=item.at)


def _fixes(tx: Transaction, now: datetime) -> Iterator[Item]:
    """Among the newest lessons, those that have a fix for an error, best supported first."""
    lessons = knowledge.newest(tx, None, _MAX_LESSONS_READ, kinds=["lesson"], statuses=["active", "contested"])
    for lesson in sorted(lessons, key=lambda lesson: -lesson.support):
        item = fact_item(tx, lesson, now, "known fix")
        if lesson.body.get("form") == "command_error":
            yield from filter(None, [current_fix(tx, item)])
        elif lesson.body.get("error") and lesson.body.get("fix"):
            yield item


def _given(tx: Transaction, prompt: LogEntry, now: datetime) -> list[GivenItem] | None:
    note = state.find(tx, state.slot("kv", prompt.scope, GIVEN_NAMESPACE), prompt.identity or "")
    if note is None or (note.expires_at and note.expires_at <= now):
        return None
    try:
        items = _BRIEF_ITEMS.validate_python(note.value)
    except ValidationError:
        # Any writer can set a value.
        return None
    texts = views.previews(tx, [item.id for item in items])
    return [GivenItem(content=texts.get(item.id), **vars(item)) for item in items]
