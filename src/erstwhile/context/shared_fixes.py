"""The items of a brief that come from other scopes' runs: how they got past a tool's error."""

from collections.abc import Callable, Sequence

from erstwhile.context.brief import Item
from erstwhile.extraction.readings import key_terms
from erstwhile.text.hashing import digest
from erstwhile.traces.results import tool_label
from erstwhile.traces.shared_tools import SharedError

_MAX_ITEMS = 3
_MAX_FIXES = 2
_MAX_COMPARED = 30
_MIN_SIMILARITY = 0.3


def shared_fix_item(error: SharedError, why: str) -> Item:
    """Its id is no record's, because nothing is stored for it."""
    most = error.remedies[0][1]
    fixes = [remedy.description(error.tool) for remedy, scopes in error.remedies[:_MAX_FIXES] if 2 * scopes >= most]
    text = f'If {error.tool} fails with "{error.wording}", {"; or ".join(fixes)}.'
    return Item(f"pitfall_{digest(error.tool, error.wording)[:23]}", "lesson", why, error.last_seen, "lesson", text)


def shared_fix_items(
    errors: Sequence[SharedError], task: str, similarities: Callable[[list[str]], list[float] | None]
) -> list[Item]:
    """Those about a tool that the task may need. That is judged by the tool's name, never by another scope's goals."""
    terms, errors = set(key_terms(task)), errors[:_MAX_COMPARED]
    labels = list(dict.fromkeys(tool_label(error.tool) for error in errors))
    scores = {label: len(terms.intersection(key_terms(label))) / max(len(key_terms(label)), 1) for label in labels}
    if labels and not any(scores.values()):
        close = zip(labels, similarities(labels) or (), strict=False)
        scores |= {label: similarity for label, similarity in close if similarity >= _MIN_SIMILARITY}
    matching = [error for error in errors if scores[tool_label(error.tool)]]
    matching.sort(key=lambda error: -scores[tool_label(error.tool)])
    return [shared_fix_item(error, "fix that other scopes' runs found") for error in matching[:_MAX_ITEMS]]
