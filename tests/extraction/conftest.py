from datetime import UTC, datetime

import pytest

from erstwhile.extraction.rules import extract
from erstwhile.types.episodes import Episode

WEDNESDAY = datetime(2024, 7, 17, 9, tzinfo=UTC)


@pytest.fixture(scope="session")
def extracted():
    def run(content, **fields):
        defaults = {"id": "ep_1", "type": "message", "stream": "default", "timestamp": WEDNESDAY}
        return extract(Episode(content=content, recorded_at=WEDNESDAY, **defaults | fields))

    return run
