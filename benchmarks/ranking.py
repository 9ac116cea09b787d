"""Fits the ranker's weights on four public data sets together, and scores them on data that was left out of the fit."""

import argparse
import json
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import chain
from pathlib import Path
from statistics import mean
from typing import Any
from unittest.mock import patch

import numpy as np
from numpy.typing import NDArray

from benchmarks import beam, decisions, locomo
from erstwhile import Memory
from erstwhile.search import ranking
from erstwhile.store import episodes, open_store

NAMES = list(ranking.WEIGHTS)
COLUMNS = (
    "LoCoMo",
    "BEAM",
    "The assistant's evidence",
    "The update is above the old value",
    "A reply is in the top 3",
    "PrefEval",
    "A decision is first",
)
# How much one question counts. The sets differ in size and in how much they tell apart.
_SET_WEIGHTS = {"LoCoMo": 1.0, "BEAM": 2.0, "PrefEval": 0.3, "decisions": 0.5}
# Most of BEAM's evidence is the user's, and a fit that counts all evidence alike learns to ignore the assistant.
_ASSISTANT_WEIGHT = 4.0
_FOLDS = 5
_L2 = 0.1
# Beside the other keyword features its fitted weight is about 0, but it must break their ties in the right direction.
_FIXED_WEIGHTS = {"keywords.bm25": 0.35}
_STEPS, _DAMPED_STEPS = 40, 20
# Ranking is indifferent to the scale of the totals, but `min_score` is not. So the weights are scaled and shifted until
# a note has this total if it shares nothing with the query, and this many more points if it is the query.
_UNRELATED_TOTAL, _MATCH_POINTS = 4.25, 16.5
_MATCH_FEATURES = (
    "keywords.bm25",
    "keywords.window",
    "meaning.cosine",
    "context.window_cosine",
    "context.session_cosine",
    "context.session_terms",
)
_NOTE_FEATURES = {
    "substance.length": ranking.DEFAULT_LENGTH,
    "substance.statement": 1,
    "substance.fresh": ranking.DEFAULT_FRESHNESS,
}

Measures = Iterable[tuple[str, float]]


@dataclass(frozen=True)
class Question:
    text: str
    # Each answer's share of the question, by its index in the workspace's `ids`.
    evidence: dict[int, float]
    # From the indexes of the hits.
    measures: Callable[[list[int]], Measures]


@dataclass(frozen=True)
class Workspace:
    data_set: str
    memory: Memory
    ids: list[str]
    questions: list[Question]

    def search(self, question: Question) -> list[int]:
        return locomo.through(self.memory, self.ids, "message" if self.data_set == "BEAM" else None)(question.text)

    def measures(self) -> Measures:
        return [measure for question in self.questions for measure in question.measures(self.search(question))]


@dataclass(frozen=True)
class Case:
    """One question's candidates: each passage's features, where each episode starts, and its share of the evidence."""

    features: NDArray[np.float64]
    starts: NDArray[np.int64]
    evidence: NDArray[np.float64]


def of_locomo(memory: Memory, ids: list[str], conversation: locomo.Conversation) -> Workspace:
    def question(asked: locomo.Question) -> Question:
        shares = dict.fromkeys(asked.evidence, 1 / asked.size)
        return Question(asked.text, shares, lambda found: [("LoCoMo", asked.recall(found))])

    return Workspace("LoCoMo", memory, ids, list(map(question, conversation.questions)))


def of_beam(memory: Memory, ids: list[str], chat: beam.Chat) -> Workspace:
    def question(asked: beam.Question) -> Question:
        weights = dict.fromkeys(asked.evidence, 1.0) | dict.fromkeys(
            asked.by_assistant, _ASSISTANT_WEIGHT if asked.ability else 0.5
        )
        return Question(asked.text, {index: weight / len(weights) for index, weight in weights.items()}, asked.measures)

    return Workspace("BEAM", memory, ids, list(map(question, chat.questions)))


def _within(name: str, k: int, answers: Iterable[int], found: list[int]) -> Measures:
    return [(name, not set(answers).isdisjoint(found[:k]))]


def of_prefeval(memory: Memory, ids: list[str], preferences: Sequence[dict[str, str]]) -> Workspace:
    questions = [
        Question(item["question"], {index: 1}, partial(_within, "PrefEval", 3, [index]))
        for index, item in enumerate(preferences)
    ]
    return Workspace("PrefEval", memory, ids, questions)


def of_decisions(memory: Memory) -> Workspace:
    records = {decisions.path_of(episode): episode.id for episode in memory.list(type="decision", limit=1000).episodes}
    questions = []
    for case in decisions.load(decisions.TUNING_QUESTIONS):
        answers = [list(records).index(path) for path in case["records"]]
        measures = partial(_within, "A decision is first", 1, answers)
        questions.append(Question(case["question"], dict.fromkeys(answers, 1 / len(answers)), measures))
    return Workspace("decisions", memory, list(records.values()), questions)


def _remember_preferences(memory: Memory, preferences: Sequence[dict[str, str]], small_talk: list[Any]) -> list[str]:
    """Each preference is a conversation of its own."""
    conversations = [*([{"role": "user", "content": item["preference"]}] for item in preferences), small_talk]
    start = datetime(2025, 1, 1, tzinfo=UTC)
    ids = [
        memory.add_messages(messages, conversation=f"day {day}", timestamp=start + timedelta(days=day))[0]
        for day, messages in enumerate(conversations)
    ]
    memory.flush()
    return ids


def workspaces(stack: ExitStack, data: Path, store: str | None) -> Iterator[Workspace]:
    for conversation in locomo.load(next((data / "locomo").glob("*.json"))):
        yield of_locomo(*stack.enter_context(locomo.remembered(conversation.turns, store, None)), conversation)
    for chat in beam.load(data / "beam/chats.jsonl"):
        yield of_beam(*stack.enter_context(locomo.remembered(chat.turns, store, None)), chat)
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))

    def new_memory(name: str) -> Memory:
        return stack.enter_context(Memory(store or folder / f"{name}.db", f"{folder.name}-{name}", {}))

    prefeval = json.loads((data / "prefeval/users.json").read_text("utf-8"))
    for number, preferences in enumerate(prefeval["users"]):
        memory, small_talk = new_memory(f"user-{number}"), prefeval["small_talk"][number % len(prefeval["small_talk"])]
        yield of_prefeval(memory, _remember_preferences(memory, preferences, small_talk), preferences)
    decisions.fill(memory := new_memory("decisions"), data, [])
    yield of_decisions(memory)


def cases(workspace: Workspace, address: str | None) -> list[Case]:
    """Records the features that recall itself computes."""
    store = open_store(address or workspace.memory.status().store)
    with store.read(workspace.memory.workspace) as tx:
        entries = episodes.with_ids(tx, workspace.ids)
    store.close()
    indexes = {entries[id].position: index for index, id in enumerate(workspace.ids)}
    seen: list[ranking.CandidateFeatures] = []
    compute = ranking.compute_features

    def watched(*arguments: Any) -> ranking.CandidateFeatures:
        seen.append(compute(*arguments))
        return seen[-1]

    result = []
    for question in workspace.questions:
        with patch.object(ranking, "compute_features", watched):
            workspace.search(question)
        # A question with structure may have no candidates to rank.
        if seen:
            found = seen.pop()
            positions = np.array([passage.position for passage in found.passages])
            starts = np.flatnonzero(np.diff(positions, prepend=0))
            shares = np.array([question.evidence.get(indexes.get(position, -1), 0) for position in positions[starts]])
            features = np.array([found.features.get(name, 0 * found.cosine) for name in NAMES]).T
            result.append(Case(features, starts, shares * _SET_WEIGHTS[workspace.data_set]))
    return result


def fit(training: Sequence[Case], without: str = "") -> dict[str, float]:
    """Minimises a listwise softmax loss with L2, by damped Newton steps. A signal that is left out gets zeros.

    An episode is represented by its best passage under the weights so far, as it is in recall.
    """
    used = np.array([name.partition(".")[0] != without for name in NAMES])
    features = np.concatenate([case.features for case in training]) * used
    evidence = np.concatenate([case.evidence for case in training])
    sizes = np.concatenate([np.diff(case.starts, append=len(case.features)) for case in training])
    counts = np.array([len(case.starts) for case in training])
    starts, first_episodes = np.cumsum(sizes) - sizes, np.cumsum(counts) - counts
    case_weights = np.add.reduceat(evidence, first_episodes)
    weights = np.array([_FIXED_WEIGHTS.get(name, float(name in _MATCH_FEATURES)) for name in NAMES]) * used
    is_free = np.array([name not in _FIXED_WEIGHTS for name in NAMES])
    for number in range(_STEPS):
        passage_totals = features @ weights
        totals = np.maximum.reduceat(passage_totals, starts)
        is_best = passage_totals == totals.repeat(sizes)
        best = features[np.maximum.reduceat(is_best * np.arange(len(features)), starts)]
        chances = np.exp(totals - np.maximum.reduceat(totals, first_episodes).repeat(counts))
        chances /= np.add.reduceat(chances, first_episodes).repeat(counts)
        centred = best - np.add.reduceat(best * chances[:, None], first_episodes).repeat(counts, axis=0)
        centred *= is_free
        gradient = _L2 * weights * is_free - evidence @ centred
        hessian = _L2 * np.eye(len(NAMES)) + (centred.T * chances * case_weights.repeat(counts)) @ centred
        step = np.linalg.solve(hessian, gradient)
        # The best passages change with the weights, so full steps would not settle.
        weights -= step / max(1.0, float(step @ gradient) ** 0.5 / 10, number - _DAMPED_STEPS)
        if step @ gradient < 1e-2:
            break
    return _calibrated(dict(zip(NAMES, weights.tolist(), strict=True)))


def _calibrated(weights: Mapping[str, float]) -> dict[str, float]:
    scale = _MATCH_POINTS / sum(weights[name] for name in _MATCH_FEATURES)
    scaled = {name: weight * scale for name, weight in weights.items()}
    scaled["substance.constant"] = _UNRELATED_TOTAL - sum(
        scaled[name] * value for name, value in _NOTE_FEATURES.items()
    )
    return {name: round(weight, 2) for name, weight in scaled.items()}


def evaluate(every: Sequence[tuple[Workspace, list[Case]]], *, ablate: bool) -> None:
    """Prints a row for each way of fitting. All of them are scored through `Memory.recall`."""
    print(f"| Weights | {' | '.join(COLUMNS)} |\n{'|---' * (1 + len(COLUMNS))}|")

    def row(name: str, groups: Sequence[object], without: str = "") -> None:
        """Each group of workspaces is scored with weights that were fitted on the other groups, if there are any."""
        results: defaultdict[str, list[float]] = defaultdict(list)
        for held_out in dict.fromkeys(groups):
            training = [
                case for group, (_, some) in zip(groups, every, strict=True) if group != held_out for case in some
            ]
            tested = [workspace for group, (workspace, _) in zip(groups, every, strict=True) if group == held_out]
            with patch.dict(ranking.WEIGHTS, fit(training or [case for _, some in every for case in some], without)):
                for measure, value in chain.from_iterable(workspace.measures() for workspace in tested):
                    results[measure].append(value)
        print(f"| {name} | {' | '.join(f'{mean(results[column]):.3f}' for column in COLUMNS)} |", flush=True)

    folds = [number % _FOLDS for number in range(len(every))]
    row("Fitted on everything", [None] * len(every))
    row("Cross-validated by workspace", folds)
    row("Fitted without the set that is scored", [workspace.data_set for workspace, _ in every])
    for signal in dict.fromkeys(name.partition(".")[0] for name in NAMES) if ablate else ():
        row(f"Cross-validated, without `{signal}`", folds, signal)


def save(every: Sequence[tuple[Workspace, list[Case]]]) -> None:
    weights = fit([case for _, some in every for case in some])
    Path(ranking.__file__).with_name("weights.json").write_text(json.dumps(weights, indent=2) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="The folder of public data")
    parser.add_argument("--store", help="Default: temporary SQLite files")
    parser.add_argument("--ablate", action="store_true", help="Also score without each signal")
    parser.add_argument("--save", action="store_true", help="Write the weights that are fitted on everything")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        filled = workspaces(stack, arguments.data, arguments.store)
        every = [(workspace, cases(workspace, arguments.store)) for workspace in filled]
        evaluate(every, ablate=arguments.ablate)
        if arguments.save:
            save(every)


if __name__ == "__main__":
    main()
