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
_TURNS_PER_SESSION = 20
_CHANNELS = 50
# This share of the turns names an id, so that the vocabulary keeps growing, as a real one does.
_ID_SHARE = 0.2


class Corpus:
    def __init__(self, path: Path) -> None:
        conversations = locomo.load(path)
        self._speakers = [sorted({turn["author"] for turn in conversation.turns}) for conversation in conversations]
        self._questions = [question.text for conversation in conversations for question in conversation.questions]
        self._next: defaultdict[str, list[str]] = defaultdict(list)
        for turn in (turn for conversation in conversations for turn in conversation.turns):
            for word, following in pairwise(["", *turn["content"].split(), ""]):
                self._next[word].append(following)

    def questions(self, number: int) -> list[str]:
        """Distinct questions, the same in every run."""
        return random.Random(1).sample(sorted(set(self._questions)), number)

    def turns(self, seed: int = 1) -> Iterator[dict[str, Any]]:
        """Messages a minute apart, in sessions of two speakers."""
        rng = random.Random(seed)
        for session in count():
            speakers, channel = rng.choice(self._speakers), f"channel-{session % _CHANNELS}"
            for turn in range(_TURNS_PER_SESSION):
                at = START + timedelta(minutes=session * _TURNS_PER_SESSION + turn)
                who = speakers[turn % len(speakers)]
                yield {"content": self._walk(rng), "author": who, "channel": channel, "timestamp": at.isoformat()}

    def _walk(self, rng: random.Random) -> str:
        words: list[str] = []
        while len(words) < 4:
            word = ""
            while word := rng.choice(self._next[word]):
                words.append(word)
        return " ".join(words[:80]) + (f" See REF-{rng.randrange(10**6)}." if rng.random() < _ID_SHARE else "")


@contextmanager
def kept(path: Path) -> Iterator[tuple[Path, Path | None]]:
    """A store that later runs use again, and where to fill it if it isn't there yet."""
    if path.exists():
        yield path, None
        return
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        yield path, Path(folder, path.name)
        Path(folder, path.name).rename(path)
