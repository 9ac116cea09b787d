"""Any amount of varied chat: walks of a word chain that is learned from LoCoMo's turns."""

import random
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from itertools import count, pairwise
from pathlib import Path
from typing import Any

from benchmarks import locomo

START = datetime(2022, 1, 1, tzinfo=UTC)
_TURNS_A_SITTING = 20
_CHANNELS = 50
# This share of the turns names an id, so that the vocabulary keeps growing, as a real one does.
_WITH_AN_ID = 0.2


class Corpus:
    def __init__(self, path: Path) -> None:
        conversations = locomo.load(path)
        self._speakers = [sorted({turn["author"] for turn in one.turns}) for one in conversations]
        self._questions = [question.text for one in conversations for question in one.questions]
        self._next: defaultdict[str, list[str]] = defaultdict(list)
        for turn in (turn for one in conversations for turn in one.turns):
            for word, following in pairwise(["", *turn["content"].split(), ""]):
                self._next[word].append(following)

    def questions(self, number: int) -> list[str]:
        """Distinct questions, the same in every run."""
        return random.Random(1).sample(sorted(set(self._questions)), number)

    def turns(self, seed: int = 1) -> Iterator[dict[str, Any]]:
        """Messages a minute apart, in sittings of two speakers."""
        chance = random.Random(seed)
        for sitting in count():
            speakers, channel = chance.choice(self._speakers), f"channel-{sitting % _CHANNELS}"
            for turn in range(_TURNS_A_SITTING):
                at = START + timedelta(minutes=sitting * _TURNS_A_SITTING + turn)
                who = speakers[turn % len(speakers)]
                yield {"content": self._walk(chance), "author": who, "channel": channel, "timestamp": at.isoformat()}

    def _walk(self, chance: random.Random) -> str:
        words: list[str] = []
        while len(words) < 4:
            word = ""
            while word := chance.choice(self._next[word]):
                words.append(word)
        return " ".join(words[:80]) + (f" See REF-{chance.randrange(10**6)}." if chance.random() < _WITH_AN_ID else "")


@contextmanager
def kept(path: Path) -> Iterator[tuple[Path, Path | None]]:
    """A store that later runs use again, and where to fill it if it isn't there yet."""
    if path.exists():
        yield path, None
        return
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        yield path, Path(folder, path.name)
        Path(folder, path.name).rename(path)
