import pytest

from tests.promises.interface import breaks, promises, recorded


def test_nothing_public_was_removed_or_narrowed():
    assert breaks(recorded(), promises()) == []


def test_everything_public_is_recorded():
    assert sorted(promises() - recorded()) == [], "run: python -m tests.promises.interface"


OLD = {"tool t in takes object", "tool t in.k takes integer", "tool t in.k maximum 10", "tool t in requires k"}


@pytest.mark.parametrize(
    ("removed", "added", "is_break"),
    [
        ("tool t in.k takes integer", None, True),
        (None, "tool t in requires query", True),
        (None, "tool t in.k minimum 1", True),
        ("tool t in.k maximum 10", "tool t in.k maximum 5", True),
        ("tool t in.k maximum 10", "tool t in.k maximum 50", False),
        ("tool t in requires k", None, False),
        (None, "tool t in.new maximum 3", False),
    ],
)
def test_the_check_tells_narrowing_from_widening(removed, added, is_break):
    assert bool(breaks(OLD, (OLD | {added}) - {removed, None})) == is_break
