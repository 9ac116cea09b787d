"""A second look at the best candidates, by a cross-encoder."""

from collections.abc import Mapping, Sequence

from erstwhile.log.indexing import embedded_text
from erstwhile.model.episodes import LogEntry
from erstwhile.providers.reranker import Reranker
from erstwhile.recall.candidates import Pool
from erstwhile.recall.ranking import Ranked
from erstwhile.store.base import Passage

POINTS_A_LOGIT = 0.3
# Candidates that the model hasn't read count as if it had given them this.
_LOWEST_LOGIT = -11.0


def passages_to_read(ranked: Sequence[Ranked], pool: Pool) -> list[list[Passage]]:
    """Each candidate, after the turn that it follows if there is one."""
    before = {passage.slot + 1: [passage] for passage in pool if passage.slot}
    return [[*before.get(one.passage.slot or 0, []), one.passage] for one in ranked]


def rerank(
    reranker: Reranker,
    query: str,
    ranked: Sequence[Ranked],
    reading: list[list[Passage]],
    entries: Mapping[int, LogEntry],
) -> None:
    texts = ["\n".join(_shown(entries[passage.position], passage) for passage in group) for group in reading]
    logits = reranker.scores(query, texts)
    for index, one in enumerate(ranked):
        one.add(
            "reranker", POINTS_A_LOGIT * (max(logits[index], _LOWEST_LOGIT) if index < len(logits) else _LOWEST_LOGIT)
        )


def _shown(entry: LogEntry, passage: Passage) -> str:
    return f"{entry.author}: {embedded_text(entry, passage)}" if passage.slot else embedded_text(entry, passage)
