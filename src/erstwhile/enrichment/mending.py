"""Putting right what a check finds and rebuilding the passages would leave. A sound store is only read."""

from dataclasses import replace
from datetime import datetime

from erstwhile.enrichment.comparing import Stretch
from erstwhile.store import Store, Transaction, index_rows, integrity, recounting, strays, streams, strengths


def mend(store: Store, workspace: str, now: datetime) -> None:
    with store.read(workspace) as tx:
        is_miscounted = any(
            wrong(tx)
            for wrong in (
                recounting.wrong_counters,
                recounting.wrong_tallies,
                recounting.wrong_streams,
                recounting.wrong_lags,
            )
        )
        is_sound = not (is_miscounted or strays.by_table(tx)) and integrity.keywords_agree(tx)
        through = tx.state.last_position
    if not is_sound:
        with store.write(workspace) as tx:
            strays.remove(tx)
            recounting.mend(tx, now)
            if not integrity.keywords_agree(tx):
                integrity.rebuild_keywords(tx)
            through = tx.state.last_position
    after = 0
    while after < through:
        with store.read(workspace) as tx:
            stretch = Stretch(tx, after)
            is_sound = not (stretch.wrong_facets() or stretch.wrong_strengths())
        if not is_sound:
            with store.write(workspace) as tx:
                _mend_stretch(tx, stretch := Stretch(tx, after), now)
        after = stretch.positions[-1] if stretch.positions else through


def _mend_stretch(tx: Transaction, stretch: Stretch, now: datetime) -> None:
    index_rows.replace_facets(tx, stretch.wrong_facets())
    archived = set(streams.archived_ids(tx))
    frozen = {at for at, entry in stretch.episodes.items() if entry.stream in archived}
    # When each was last reinforced is lost. Starting from now, none is pruned before its time.
    fresh = [
        replace(one, since=now, frozen_at=now if one.position in frozen else None) for one in stretch.wrong_strengths()
    ]
    strengths.remove(tx, [one.position for one in fresh])
    strengths.add(tx, fresh)
