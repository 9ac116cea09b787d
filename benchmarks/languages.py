"""Recall of notes in eight languages, and the scores of unrelated queries."""

import argparse
import json
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import mean

from erstwhile import Memory

CASES = Path(__file__).with_name("data") / "language_cases.jsonl"
THRESHOLD = 0.4
_SCORE = "Unrelated: mean best score"
MEASURES = ("Inflected", "Inflected, mixed store", "Paraphrase", "Asked in English", "Unrelated: over 0.4", _SCORE)

Case = dict[str, str]
# A measure, its value for one query, and that query with its best hit.
Result = tuple[str, float, str]


def store_notes(memory: Memory, cases: Sequence[Case]) -> None:
    memory.remember([case["note"] for case in cases])
    if (left := memory.flush()).pending:
        raise SystemExit(" ".join(["The notes were not embedded.", *left.notices]))


def is_found(memory: Memory, measure: str, query: str, note: str, min_score: float = 0) -> Result:
    """A note is found if it comes first, with a score over `min_score`."""
    hits = memory.recall(query, k=1, type="message")
    is_right = bool(hits) and hits[0].content == note and hits[0].score > min_score
    return measure, is_right, f"{query} -> {[(hit.content, hit.score) for hit in hits]}"


def own_language(memory: Memory, cases: Sequence[Case], in_english: Sequence[Case]) -> Iterator[Result]:
    notes = [case for case in cases if "note" in case]
    store_notes(memory, notes)
    for case, translated in zip(notes, in_english, strict=True):
        yield is_found(memory, "Inflected", case["inflected"], case["note"], THRESHOLD)
        yield is_found(memory, "Paraphrase", case["paraphrase"], case["note"])
        yield is_found(memory, "Asked in English", translated["inflected"], case["note"])
    for query in (case["unrelated"] for case in cases if "unrelated" in case):
        hits = memory.recall(query, k=1, type="message")
        score, shown = (
            max((hit.score for hit in hits), default=0),
            f"{query} -> {[(hit.content, hit.score) for hit in hits]}",
        )
        yield from [("Unrelated: over 0.4", score > THRESHOLD, shown), (_SCORE, score, shown)]


def mixed_store(memory: Memory, notes: Sequence[Sequence[Case]], shift: int) -> Iterator[tuple[str, Result]]:
    """Each note is stored in one language, so that no translation of it competes."""
    chosen = [notes[(number + shift) % len(notes)][number] for number in range(len(notes[0]))]
    store_notes(memory, chosen)
    for case in chosen:
        yield case["language"], is_found(memory, "Inflected, mixed store", case["inflected"], case["note"], THRESHOLD)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", choices=["tuning", "held_out"], default="tuning")
    parser.add_argument("--model", help="The embedder.model setting. Default: the English model")
    parser.add_argument("--store", help="Default: a temporary SQLite file")
    parser.add_argument("--misses", action="store_true", help="Print each query that fails")
    arguments = parser.parse_args()
    cases: dict[str, list[Case]] = defaultdict(list)
    for case in map(json.loads, CASES.read_text("utf-8").splitlines()):
        if case["split"] == arguments.split:
            cases[case["language"]].append(case)
    notes = {language: [case for case in own if "note" in case] for language, own in cases.items()}
    config = {"background": False, "embedder": {"model": arguments.model}}
    results: list[tuple[str, Result]] = []
    with tempfile.TemporaryDirectory() as folder:
        store, prefix = arguments.store or Path(folder, "languages.db"), Path(folder).name
        for shift, (language, own) in enumerate(cases.items()):
            with Memory(store, f"{prefix}-{language}", config) as memory:
                results += [(language, result) for result in own_language(memory, own, notes["en"])]
            with Memory(store, f"{prefix}-mixed-{shift}", config) as memory:
                results += mixed_store(memory, list(notes.values()), shift)
    values = defaultdict(list)
    for language, (measure, value, shown) in results:
        for row in {language, "en" if language == "en" else "all but en"}:
            values[row, measure].append(value)
        if arguments.misses and measure != _SCORE and value == measure.startswith("Unrelated"):
            print(f"{measure}: {shown}")
    print(f"| Language | {' | '.join(MEASURES)} |\n{'|---' * (len(MEASURES) + 1)}|")
    for row in [*cases, "all but en"]:
        print(f"| {row} | {' | '.join(f'{mean(values[row, measure]):.2f}' for measure in MEASURES)} |")


if __name__ == "__main__":
    main()
