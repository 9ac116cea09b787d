"""Fits the two classifiers of questions about ticket status on model-written examples, and writes their weights."""

import json
from datetime import UTC, datetime

from benchmarks.train_profile import DATA, WEIGHTS, Example, fit
from erstwhile.extraction.classifier import Features
from erstwhile.search.questions import statuses
from erstwhile.search.questions.wording import read
from erstwhile.text.dates import find_dates

NOW = datetime(2026, 1, 1, tzinfo=UTC)


def labelled() -> list[tuple[str, Features]]:
    rows = [line.split("\t") for line in (DATA / "status_questions_training.txt").read_text("utf-8").splitlines()]
    wordings = ((label, read(text, find_dates(text, NOW), NOW)) for label, text in rows)
    return [(label, statuses.features(statuses.marked(wording))) for label, wording in wordings if wording]


def examples(questions: list[tuple[str, Features]]) -> dict[str, list[Example]]:
    return {
        "asks_status": [(features, label != "none") for label, features in questions],
        "which_status": [
            (statuses.for_status(status, features), status == label)
            for label, features in questions
            if label != "none"
            for status in statuses.STATUSES
        ],
    }


if __name__ == "__main__":
    for name, training in examples(labelled()).items():
        weights = fit(training)
        (WEIGHTS / f"{name}.json").write_text(json.dumps(weights, indent=0) + "\n", "utf-8")
        print(f"{name}: {len(training):,} examples, {len(weights):,} weights")
