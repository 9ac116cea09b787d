import pytest

from tests.promises.interface import breaks, offered, promises, recorded


def test_nothing_public_was_removed_or_narrowed():
    assert breaks(recorded(), offered()) == []


def test_everything_documented_is_recorded():
    assert sorted(promises() - recorded()) == [], "run: python -m tests.promises.interface"


OLD = {"tool t in takes object", "tool t in.k takes integer", "tool t in requires k"}


@pytest.mark.parametrize(
    ("removed", "added", "is_break"),
    [
        ("tool t in.k takes integer", None, True),
        (None, "tool t in requires query", True),
        (None, "tool t in.k takes string", False),
        ("tool t in requires k", None, False),
        (None, "tool t in.new requires name", False),
    ],
)
def test_the_check_tells_narrowing_from_widening(removed, added, is_break):
    assert bool(breaks(OLD, (OLD | {added}) - {removed, None})) == is_break
