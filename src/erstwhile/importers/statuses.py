"""Reading a decision's status from its wording, and reporting the statuses that are inferred or unknown."""

import re
from collections.abc import Mapping
from dataclasses import replace

from erstwhile.errors import quoted
from erstwhile.importers.base import Item, Source
from erstwhile.importers.settled import status_metadata
from erstwhile.types.conventions import TASK_STATUSES, task_status

# The statuses of a decision, from the first stage of its life to the last.
_STAGES = (
    ("draft", "proposed", "pending", "open", "in review", "under review", "in progress", "on hold", "deferred"),
    ("accepted", "approved", "adopted", "agreed", "decided", "active", "implemented", "final", "done", "amended"),
    ("partly superseded",),
    ("rejected", "withdrawn"),
    ("deprecated", "obsolete", "reverted"),
    ("superseded", "replaced"),
)
_STAGE = {status: stage for stage, statuses in enumerate(_STAGES) for status in statuses}
_ACCEPTED = "|".join(
    [*_STAGES[1], "valid", "current", "relevant", "applicable", "applies", "used", "in use", "in force"]
)
_SUPERSEDED = "super[sc]eded"
_PARTLY = "(?:partly|partially|in part)"
# The first that fits wins.
_WORDINGS = {
    rf"not yet (?:{_ACCEPTED})|not (?:{_ACCEPTED}) yet|(?:awaiting|needs|pending) \w+|to be \w+ed": "proposed",
    "undecided|not (?:decided|final)": "proposed",
    rf"no longer (?:{_ACCEPTED})|not (?:{_ACCEPTED}) any ?more": "deprecated",
    "retired|outdated|revoked|rescinded|inactive": "deprecated",
    r"(?:not|never) (?:accepted|approved|adopted|agreed)|un(?:accept|approv)ed|declined|denied|refused": "rejected",
    r"w(?:on['’]?t|ill not) (?:do|fix|implement)|turned down": "rejected",
    r"abandoned|cancell?ed|dropped": "withdrawn",
    rf"{_PARTLY} {_SUPERSEDED}|{_SUPERSEDED}\W{{1,3}}{_PARTLY}": "partly superseded",
    _SUPERSEDED: "superseded",
    **{status: status for status in _STAGE},
}
_STATUS = re.compile("|".join(rf"\b({pattern})\b" for pattern in _WORDINGS))
_MEANINGS = list(_WORDINGS.values())

_STRUCK_OUT = re.compile(r"(?s)~~.*?~~|~[a-z ]+~|<(del|s|strike)>.*?</\1>|<!--.*?-->|\[ \][^\n\[]*")
_MARKUP = re.compile(r"\]\([^()]*\)|</?\w+[^<>]*>|\[x\]|:[a-z_]+:|[*_`]")
_CLAUSE_BREAK = re.compile(r"[\n,;|(→⇒]|[-=]+>|\. | [-–—/] | (?:and|but|then) ")
_LEAD_IN = re.compile(r"(?:[\W\d]|\b(?:now|then|later|since|subsequently|finally|update|status)\b)*")
# After "Rejected" in "Rejected alternatives are below" comes none of these.
_FOLLOWS_STATUS = re.compile(r"\s*(?:$|[^\w\s]|\d|(?:by|on|in|as of|since|after|at|with|see|because|due)\b)")
_NOT_THE_PRESENT = re.compile(r"\b(?:not|never|was|previously|formerly|be|if|until|unless)\W+$")
_MAX_WORDING_LENGTH = 100


def decision_status(text: str) -> tuple[str, str | None]:
    """The status that a text gives, and the text's wording if the status had to be inferred from it."""
    plain = _MARKUP.sub(" ", _STRUCK_OUT.sub(" ", text[:2000].lower())).replace("  ", " ")
    wording = " ".join(text.split())[:_MAX_WORDING_LENGTH].strip()
    first_line = next((line for line in plain.split("\n") if re.search(r"[^\W\d]", line)), "")
    stated = next(
        (match for match in _STATUS.finditer(first_line) if not _NOT_THE_PRESENT.search(first_line, 0, match.start())),
        None,
    )
    if stated is None:
        words = re.findall(r"[^\W\d_]+", _CLAUSE_BREAK.split(first_line.strip())[0])
        return " ".join(words[:3]), wording or None
    # A record may list its history, in either order. "Superseded in part" beside another status is only a link.
    clauses = (clause[lead_in.end() :] for clause in _CLAUSE_BREAK.split(plain) if (lead_in := _LEAD_IN.match(clause)))
    matches = (match for clause in clauses if (match := _STATUS.match(clause)))
    others = [_meaning(match) for match in matches if _FOLLOWS_STATUS.match(match.string, match.end())]
    if _meaning(stated) == "partly superseded" or "partly superseded" in others:
        others = []
    status = max([_meaning(stated), *others], key=_STAGE.__getitem__)
    return status, None if status == stated[0] else wording


def _meaning(match: re.Match[str]) -> str:
    return _MEANINGS[(match.lastindex or 1) - 1]


class StatusWords:
    """Applies the meanings that the user gave to the statuses of tasks and decisions."""

    def __init__(self, meanings: Mapping[str, str]) -> None:
        self._meanings = {_key(wording): status for wording, status in meanings.items()}

    def settle(self, item: Item, source: Source) -> Item:
        kind, metadata = item.fields.get("type"), item.fields.get("metadata")
        if kind not in ("task", "decision") or not isinstance(metadata, dict):
            return item
        name = next((name for name in metadata if name.strip().lower() == "status"), "status")
        if not isinstance(written := metadata.get(name, ""), str) or not (written or item.status_wording):
            return item
        status, inferred_from = written, item.status_wording
        if kind == "decision" and not item.file:
            status, inferred_from = decision_status(written)
            status = status if inferred_from and status in _STAGE else written
        wording = inferred_from or written
        given = self._meanings.get(_key(wording)) or self._meanings.get(_key(status))
        if not given and source.settled:
            given = source.settled.status(item.fields, _key(wording), is_document=item.file is not None)
        if given:
            has_key = "key" in item.fields
            metadata = metadata | {"status": given} | (status_metadata(_key(wording)) if has_key else {})
            # A document is corrected in place. Anything else with a key gets a new version.
            is_changed = has_key and not item.file and (name, given) != ("status", written)
            identity = (*item.identity, given) if is_changed else item.identity
            return replace(item, fields=item.fields | {"metadata": metadata}, identity=identity)
        if not (task_status(status) in TASK_STATUSES if kind == "task" else inferred_from is None or status in _STAGE):
            source.notify(
                f"the status {quoted(wording)} is unknown; to say what it means, give --status WORDING=STATUS"
            )
        elif inferred_from:
            source.notify(
                f"the status {quoted(wording)} was read as {status}; to change that, give --status WORDING=STATUS"
            )
        if not status or (name, status) == ("status", written):
            return item
        return replace(item, fields=item.fields | {"metadata": metadata | {"status": status}})


def _key(wording: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", wording.casefold()))
