"""Fits the ranker's weights on LoCoMo, and scores each conversation with weights fitted without it."""

import argparse
import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from numpy.typing import NDArray

from benchmarks.locomo import Conversation, Table, load, plain_bm25, remembered, through
from erstwhile import Memory
from erstwhile.config import EmbedderConfig
from erstwhile.providers.embedding import embedding_model
from erstwhile.search import ranking

NAMES = list(ranking.WEIGHTS)
_L2 = 0.1


@dataclass(frozen=True)
class Case:
    """One question's candidates: their features, and each one's share of the evidence."""

    features: NDArray[np.float64]
    evidence: NDArray[np.float64]


def cases(memory: Memory, conversation: Conversation) -> Iterator[Case]:
    seen: list[ranking.CandidateFeatures] = []
    weigh = ranking.compute_features

    def watched(*arguments: Any) -> ranking.CandidateFeatures:
        seen.append(weigh(*arguments))
        return seen[-1]

    with patch.object(ranking, "compute_features", watched):
        for question in conversation.questions:
            memory.recall(question.text)
            found = seen.pop()
            # In a new workspace, turn n has position n + 1.
            is_evidence = np.array([passage.position - 1 in question.evidence for passage in found.passages])
            yield Case(np.array([found.features[name] for name in NAMES]).T, is_evidence / question.size)


def fit(training: list[Case], without: str = "") -> dict[str, float]:
    """Minimises a listwise softmax loss with L2, by damped Newton steps. A signal that is left out gets zeros."""
    used = np.array([name.partition(".")[0] != without for name in NAMES])
    weights = np.zeros(len(NAMES))
    for _ in range(200):
        gradient, hessian = _L2 * weights, _L2 * np.eye(len(NAMES))
        for case in training:
            totals = case.features @ weights
            chances = np.exp(totals - totals.max())
            chances /= chances.sum()
            centred = (case.features - chances @ case.features) * used
            gradient -= case.evidence @ centred
            hessian += case.evidence.sum() * (centred.T * chances) @ centred
        step = np.linalg.solve(hessian, gradient)
        weights -= step / max(1.0, float(step @ gradient) ** 0.5 / 10)
        if step @ gradient < 1e-3:
            break
    return {name: round(float(weight), 2) for name, weight in zip(NAMES, weights, strict=True)}


@contextmanager
def weighted(weights: Mapping[str, float]) -> Iterator[None]:
    with patch.dict(ranking.WEIGHTS, weights):
        yield


def vectors_alone(table: Table, conversation: Conversation) -> None:
    model = embedding_model(EmbedderConfig())
    assert model is not None
    turns = model.documents([f"{turn['author']}: {turn['content']}" for turn in conversation.turns])
    table.score("Vectors alone", conversation, lambda text: np.argsort(-turns @ model.queries([text])[0]).tolist())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="LoCoMo's JSON file")
    parser.add_argument("--store", help="Default: a temporary SQLite file")
    parser.add_argument("--reranker", help="Also score with this cross-encoder")
    parser.add_argument("--ablate", action="store_true", help="Also score the baselines, and without each signal")
    parser.add_argument("--save", action="store_true", help="Write the weights fitted on all conversations")
    arguments = parser.parse_args()
    conversations, table = load(arguments.path), Table()
    with ExitStack() as stack:
        stored = [
            stack.enter_context(remembered(conversation, arguments.store, None)) for conversation in conversations
        ]
        every = [
            list(cases(memory, conversation)) for (memory, _), conversation in zip(stored, conversations, strict=True)
        ]
        for held_out, (conversation, (memory, ids)) in enumerate(zip(conversations, stored, strict=True)):
            training = [case for index, some in enumerate(every) if index != held_out for case in some]
            with weighted(fit(training)):
                table.score("Erstwhile", conversation, through(memory, ids))
                if arguments.reranker:
                    config = {"reranker": {"model": arguments.reranker, "threads": 1}}
                    with Memory(arguments.store or memory.status().store, memory.workspace, config) as reranking:
                        table.score("With the reranker", conversation, through(reranking, ids))
            if arguments.ablate:
                for signal in dict.fromkeys(name.partition(".")[0] for name in NAMES):
                    with weighted(fit(training, signal)):
                        table.score(f"Without `{signal}`", conversation, through(memory, ids))
                with plain_bm25(conversation) as search:
                    table.score("BM25 alone", conversation, search)
                vectors_alone(table, conversation)
    table.show()
    if arguments.save:
        weights = fit([case for some in every for case in some])
        Path(ranking.__file__).with_name("weights.json").write_text(json.dumps(weights, indent=2) + "\n")


if __name__ == "__main__":
    main()
