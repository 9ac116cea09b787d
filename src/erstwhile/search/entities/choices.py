"""Users' merges and splits. They are stored as notes, and hold the names only as hashes."""

from collections.abc import Collection
from datetime import datetime

from erstwhile.extraction import rules
from erstwhile.extraction.senses import SENSE_LIMIT, Sense, by_sense, category_of, homonyms, in_category
from erstwhile.search.entities.grouping import Choice
from erstwhile.store import Transaction, episodes, extractions, jobs, state
from erstwhile.types.filters import Scopes, Selection
from erstwhile.types.state import Note

_SPACE = "choices"
_MAX_QUEUED_EPISODES = 200


def _notes(tx: Transaction, scope: str | None) -> list[Note]:
    return list(state.starting_at(tx, state.slot("entity", scope, _SPACE)))


def _choice(note: Note) -> Choice:
    sense, other = (int(number) % SENSE_LIMIT for number in note.key.split())
    return Choice(sense, other, note.value == "merge")


def visible(tx: Transaction, scope: str | None) -> list[Choice]:
    """The choices that apply in a scope, by priority: its own before the shared ones, and the latest first."""
    return [
        _choice(note)
        for owner in dict.fromkeys([scope, None])
        for note in sorted(_notes(tx, owner), key=lambda note: (note.updated_at, note.version), reverse=True)
    ]


def add(tx: Transaction, scope: str | None, choice: Choice, now: datetime) -> None:
    earlier = _notes(tx, scope)
    note = Note(
        kind="entity",
        scope=scope,
        space=_SPACE,
        key=f"{choice.sense} {choice.other}",
        value="merge" if choice.is_merge else "split",
        # The new choice must be the latest, even if the clock went back.
        version=1 + max((note.version for note in earlier), default=0),
        updated_at=max([now, *(note.updated_at for note in earlier)]),
    )
    state.put(tx, note)


def remove_unmentioned(tx: Transaction, scopes: Collection[str | None]) -> list[Note]:
    """Removes the choices about names that are no longer mentioned, after episodes of these scopes were forgotten."""
    if None in scopes:
        notes = state.in_every_scope(tx, "entity", _SPACE)
    else:
        notes = [note for scope in scopes for note in _notes(tx, scope)]
    # Until the queue is done, the index may lack a name that is still mentioned.
    queued = jobs.positions(tx, "extract") if notes else set()
    if not notes or len(queued) > _MAX_QUEUED_EPISODES or jobs.any_pending(tx, "interpret"):
        return []
    unindexed = [(entry.scope, by_sense(rules.extract(entry).entities)) for entry in episodes.at(tx, queued).values()]

    def is_mentioned(sense: Sense, scopes: Scopes) -> bool:
        senses = homonyms(sense) if category_of(sense) == "other" else [sense, in_category(sense, "other")]
        is_queued = any(scope in scopes and not found.keys().isdisjoint(senses) for scope, found in unindexed)
        return is_queued or bool(extractions.mentioned(tx, senses, Selection(scopes=scopes)))

    removed = [note for note in notes if not all(is_mentioned(at, Scopes(note.scope)) for at in _choice(note)[:2])]
    for note in removed:
        state.remove(tx, state.slot(note.kind, note.scope, note.space), note.key)
    return removed
