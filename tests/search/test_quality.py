"""A floor on retrieval quality with the real embedding model, and proof that a damaged ranker falls below it."""

from pathlib import Path
from statistics import mean

import pytest
import yaml

from erstwhile.search import ranking
from erstwhile.search.recall import Search
from tests.support import sqlite_only

pytestmark = sqlite_only

CORPUS = yaml.safe_load(Path(__file__).with_name("quality.yaml").read_text("utf-8"))
# Recall@3 and mean reciprocal rank. Each kind of question has a floor, so that one kind can't hide another's loss.
FLOORS = {"paraphrased": (0.85, 0.68), "dated": (0.85, 0.9), "by author": (0.85, 0.9), "keyword": (0.9, 0.9)}


@pytest.fixture
def meets_floor(real):
    records = [
        {"timestamp": day.isoformat(), "author": author, "content": text}
        for day, author, text in CORPUS["records"].values()
    ]
    ids = dict(zip(CORPUS["records"], real.remember(records), strict=True))
    assert real.flush().pending == 0

    def reciprocal_rank(question, answer):
        hits = real.recall(question, k=10)
        return next((1 / rank for rank, hit in enumerate(hits, 1) if hit.id == ids[answer]), 0)

    def check(kind):
        ranks = {question: reciprocal_rank(question, answer) for question, answer in CORPUS["questions"][kind].items()}
        recall, mrr = mean(rank >= 1 / 3 for rank in ranks.values()), mean(ranks.values())
        missed = [question for question, rank in ranks.items() if rank < 1]
        print(f"{kind}: recall@3 {recall:.2f}, MRR {mrr:.2f}, not first: {missed}")
        return recall >= FLOORS[kind][0] and mrr >= FLOORS[kind][1]

    return check


def test_each_kind_of_question_meets_its_floor(meets_floor):
    assert [kind for kind in FLOORS if not meets_floor(kind)] == []


def test_a_damaged_ranker_falls_below_the_floor(meets_floor, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Search, "_embed", lambda *_: (None, None))
        assert not meets_floor("paraphrased")
    for kind, features in {
        "paraphrased": ("cosine",),
        "dated": ("time.",),
        "by author": ("author.",),
        "keyword": ("keywords.", "terms"),
    }.items():
        with monkeypatch.context() as patch:
            for name in ranking.WEIGHTS:
                if any(part in name for part in features):
                    patch.setitem(ranking.WEIGHTS, name, 0)
            assert not meets_floor(kind), f"zeroing {features} went unnoticed"
