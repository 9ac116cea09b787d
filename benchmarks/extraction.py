"""The built-in extractor's precision and recall on model-labelled messages and commits."""

import argparse
import csv
import json
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from benchmarks.entity_tagger import Tagger, combined
from erstwhile import Memory
from erstwhile.extraction.lexicon import entity_key
from erstwhile.text.terms import STOP_WORDS, index_terms
from erstwhile.types.episodes import EpisodeType

AUTHOR = "Quillfeather"
# A paragraph is too little of a decision record to be stored as a decision.
TYPES: dict[str, EpisodeType] = {"commit": "code", "ticket": "task", "decision": "document"}

Label = dict[str, Any]


def text_of(label: Label, data: Path) -> str:
    place, _, item = label["ref"].partition("#")
    if label["source"] == "slack":
        messages = json.loads((data / "imports/slack-export/export" / place).read_text("utf-8"))
        return str(next(message["text"] for message in messages if message["ts"] == item))
    if label["source"] == "locomo":
        samples = json.loads(next((data / "locomo").glob("*.json")).read_text("utf-8"))
        talk = next(sample["conversation"] for sample in samples if sample["sample_id"] == place)
        return str(
            next(
                turn["text"]
                for turns in talk.values()
                if isinstance(turns, list)
                for turn in turns
                if turn["dia_id"] == item
            )
        )
    if label["source"] == "ticket":
        with (data / "imports/jira" / place).open(encoding="utf-8-sig", newline="") as rows:
            return next(str(row["Summary"]) for row in csv.DictReader(rows) if row["Issue key"] == item)
    if label["source"] == "decision":
        return Path(data, "imports/adrs", place).read_text("utf-8").split("\n\n")[int(item)]
    return str(label["text"])


def same_name(found: Label, wanted: Label) -> bool:
    return entity_key(found["name"]) == entity_key(wanted["name"])


def same_entity(found: Label, wanted: Label) -> bool:
    return same_name(found, wanted) and bool(found["kind"] == wanted["kind"])


def same_claim(found: Label, wanted: Label) -> bool:
    """The same subject, and at least half of the shorter claim's other content words in common, one in the object."""

    def words(claim: Label, *parts: str) -> set[str]:
        return set(index_terms(" ".join(claim[part] for part in parts))) - STOP_WORDS

    found_words, wanted_words = words(found, "predicate", "object"), words(wanted, "predicate", "object")
    return (
        entity_key(found["subject"]) == entity_key(wanted["subject"].replace("@author", AUTHOR))
        and bool(words(found, "object") & words(wanted, "object"))
        and 2 * len(found_words & wanted_words) >= min(len(found_words), len(wanted_words))
    )


def count(found: Sequence[Label], wanted: Sequence[Label], same: Callable[[Label, Label], bool]) -> Counter[str]:
    return Counter(
        found=len(found),
        right=sum(any(same(claim, other) for other in wanted) for claim in found),
        wanted=len(wanted),
        met=sum(any(same(claim, other) for claim in found) for other in wanted),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="The folder of public data")
    parser.add_argument("--labels", type=Path, default=Path(__file__).with_name("data") / "extraction.jsonl")
    parser.add_argument("--tagger", type=Path, help="Also score this ONNX file, alone and combined with the rules")
    parser.add_argument("--threshold", type=float, default=0.9, help="The probability that the tagger's names need")
    arguments = parser.parse_args()
    tagger = arguments.tagger and Tagger(arguments.tagger, arguments.threshold)
    totals: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    settings = {"embedder": {"provider": "none"}}
    with tempfile.TemporaryDirectory() as folder, Memory(Path(folder, "extraction.db"), config=settings) as memory:
        for label in map(json.loads, arguments.labels.read_text("utf-8").splitlines()):
            text = text_of(label, arguments.data)
            record = memory.get(memory.remember(text, type=TYPES.get(label["source"], "message"), author=AUTHOR))
            # The author comes from a field, not from the text, so finding it earns nothing.
            entities = [vars(entity) for entity in record.entities if entity.name != AUTHOR]
            counts = {
                "Entities, name and kind": count(entities, label["entities"], same_entity),
                "Entities, name alone": count(entities, label["entities"], same_name),
                "Claims": count([vars(claim) for claim in record.relationships], label["claims"], same_claim),
            }
            if tagger:
                tagged = tagger.entities(text)
                counts |= {
                    "Tagger, name and kind": count(tagged, label["entities"], same_entity),
                    "Tagger, name alone": count(tagged, label["entities"], same_name),
                    "Both, name and kind": count(combined(entities, tagged), label["entities"], same_entity),
                    "Both, name alone": count(combined(entities, tagged), label["entities"], same_name),
                }
            for what, counted in counts.items():
                totals[what, "all"] += counted
                totals[what, label["source"]] += counted
    print("| What | Source | Precision | Recall |\n|---|---|---|---|")
    for (what, source), n in sorted(totals.items()):
        precision, recall = n["right"] / max(n["found"], 1), n["met"] / max(n["wanted"], 1)
        print(f"| {what} | {source} | {precision:.2f} of {n['found']} | {recall:.2f} of {n['wanted']} |")


if __name__ == "__main__":
    main()
