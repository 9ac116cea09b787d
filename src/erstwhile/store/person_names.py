"""The index of people's names, by first name and by surname."""

from collections.abc import Collection

from sqlalchemy import ColumnElement, ScalarSelect, exists, null, select

from erstwhile.store.base import WORKSPACE, Transaction, batches, numbers_table
from erstwhile.store.filters import conditions, in_active_stream
from erstwhile.store.schema import episodes, person_names
from erstwhile.text.hashing import digest_number
from erstwhile.types.filters import Selection

_col = person_names.c
_SAME_EPISODE = (episodes.c.workspace == _col.workspace, episodes.c.position == _col.position)


def row(word: str, scope: str | None, spelling: str) -> tuple[int, int, str]:
    return digest_number(word), digest_number(scope), spelling


def spellings(tx: Transaction, words: Collection[str], scope: str | None, hides_archived: bool) -> set[str]:
    """The names with any of these words that a scope can see.

    The query skips from each distinct name to the next in the index, so a much mentioned person costs no more.
    """
    found: set[str] = set()
    is_active = exists().where(*_SAME_EPISODE, in_active_stream(episodes)).correlate(person_names)
    visible = [is_active] if hides_archived else []

    def next_name(
        word: ColumnElement[int], owner: ColumnElement[int], *after: ColumnElement[bool]
    ) -> ScalarSelect[str]:
        where = [_col.workspace == WORKSPACE, _col.word == word, _col.scope_hash == owner, *after, *visible]
        return select(_col.spelling).where(*where).order_by(_col.spelling).limit(1).scalar_subquery()

    pairs = [(digest_number(word), digest_number(owner)) for word in words for owner in {scope, None}]
    for batch in batches(pairs):
        seeds = numbers_table(batch, "word", "owner")
        names = select(*seeds.c, next_name(*seeds.c).label("spelling")).cte("names", recursive=True)
        following = next_name(names.c.word, names.c.owner, _col.spelling > names.c.spelling)
        names = names.union_all(select(names.c.word, names.c.owner, following).where(names.c.spelling.is_not(null())))
        found.update(filter(None, tx.scalars(select(names.c.spelling))))
    return found


def with_scopes(tx: Transaction, words: Collection[str], selection: Selection) -> list[tuple[str | None, str]]:
    """The names with any of these words, each with a scope that mentions it."""
    statement = select(episodes.c.scope, _col.spelling).distinct().where(*_SAME_EPISODE, *conditions(selection))
    return [(scope, name) for scope, name in tx.run(statement.where(_col.word.in_(map(digest_number, words))))]
