"""Fitting instructions, memory and a conversation into a model's token budget."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from erstwhile.context.brief import CLOSING, OPENING
from erstwhile.errors import InvalidError, quoted
from erstwhile.text.terms import estimate_tokens
from erstwhile.types.base import JsonObject
from erstwhile.types.runs import Assembled, Part, PartKind

_TRUNCATION_MARK = "… [cut to fit]"
_MIN_TRUNCATED_LENGTH = 20
MEMORY_KINDS: tuple[PartKind, ...] = ("lesson", "plan", "fact", "episode", "approval")
MEMORY_SHARE = 0.45
# Fixed shares, so that what comes first doesn't change as the history grows, and stays in a provider's cache.
_SHARES: dict[str, float] = {"tool": 0.5, "file": 0.2, "memory": MEMORY_SHARE, "codemap": 0.1}
_HISTORY_SHARE = 0.3


@dataclass
class Exchange:
    """One message, or a message's tool calls with all their results."""

    first: int
    messages: list[JsonObject]
    # Why a model's API would reject the exchange.
    problem: str | None = None

    @property
    def label(self) -> str:
        return f"{self.first}-{self.first + len(self.messages) - 1}" if len(self.messages) > 1 else str(self.first)


def _blocks(message: JsonObject, type: str) -> list[JsonObject]:
    content = message.get("content")
    if not isinstance(content, list):
        return []
    return [block for block in content if isinstance(block, dict) and block.get("type") == type]


def _call_ids(message: JsonObject) -> list[Any]:
    calls = message.get("tool_calls")
    return [
        call.get("id")
        for call in [*(calls if isinstance(calls, list) else []), *_blocks(message, "tool_use")]
        if isinstance(call, dict)
    ]


def _result_ids(message: JsonObject) -> list[Any]:
    ids = [message.get("tool_call_id")] if message.get("role") == "tool" else []
    return [*ids, *(block.get("tool_use_id") for block in _blocks(message, "tool_result"))]


def _split_exchanges(history: Sequence[JsonObject]) -> Iterator[Exchange]:
    index = 0
    while index < len(history):
        exchange, pending = Exchange(index, [history[index]]), _call_ids(history[index])
        index += 1
        while (
            pending
            and index < len(history)
            and (result_ids := _result_ids(history[index]))
            and all(id in pending for id in result_ids)
        ):
            for id in result_ids:
                if id in pending:
                    pending.remove(id)
            exchange.messages.append(history[index])
            index += 1
        if pending:
            exchange.problem = "a tool call in it has no result"
        elif _result_ids(exchange.messages[0]):
            exchange.problem = "it is the result of a tool call that isn't there"
        yield exchange


def _truncate(value: Any, max_length: int, is_text: bool = False) -> Any:
    """Cuts each text in the messages to `max_length` characters. Ids and call arguments are unchanged."""
    if isinstance(value, dict):
        return {
            name: _truncate(item, max_length, True) if name in ("content", "text") else item
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [_truncate(item, max_length) for item in value]
    if is_text and isinstance(value, str) and len(value) > max_length + len(_TRUNCATION_MARK):
        return value[:max_length] + _TRUNCATION_MARK
    return value


@dataclass(frozen=True)
class Candidate:
    """A line of text, or a tool's schema, that may be included."""

    kind: PartKind
    id: str
    value: Any
    # Whether it would be the same for any task.
    is_stable: bool = False
    # The ids of earlier candidates without which this one would mislead.
    requires: tuple[str, ...] = ()

    @property
    def share(self) -> str:
        return "memory" if self.kind in MEMORY_KINDS else self.kind


def _cost(value: Any) -> int:
    """The tokens of a value as JSON, with the comma after it."""
    return estimate_tokens(json.dumps(value, ensure_ascii=False)) + 1


def _total_cost(messages: Sequence[JsonObject]) -> int:
    return sum(map(_cost, messages))


@dataclass
class _Allocation:
    budget: int
    spent: int
    included: list[Part] = field(default_factory=list)
    dropped: list[Part] = field(default_factory=list)

    def include(self, kind: PartKind, id: str, tokens: int, *, reserve: int = 0, reason: str | None = None) -> bool:
        """Includes a part if it fits with `reserve` tokens to spare, and otherwise drops it."""
        if self.spent + tokens + reserve > self.budget:
            self.drop(kind, id, tokens, "no room in the budget")
            return False
        self.spent += tokens
        self.included.append(Part(kind=kind, id=id, tokens=tokens, reason=reason))
        return True

    def drop(self, kind: PartKind, id: str, tokens: int, reason: str) -> None:
        self.dropped.append(Part(kind=kind, id=id, tokens=tokens, reason=reason))


def assemble(task: str, history: Sequence[JsonObject], candidates: Sequence[Candidate], budget: int) -> Assembled:
    """Fits the task, history and candidates into `budget`. Candidates of each kind must be ordered best first."""
    allocation, exchanges = _Allocation(budget, spent=_cost([[], []])), list(_split_exchanges(history))
    request = {"role": "user", "content": task}
    # The history already contains the task if the caller keeps the whole conversation.
    task_exchange = next((exchange for exchange in reversed(exchanges) if exchange.messages == [request]), None)
    selected = _select_rules(allocation, [candidate for candidate in candidates if candidate.kind == "rule"])
    task_messages, note = _truncate_to_fit([request], budget - allocation.spent)
    if not (task_messages and allocation.include("task", "task", _total_cost(task_messages), reason=note)):
        needed = f"the rules, which take {allocation.spent:,}, and " if selected else ""
        raise InvalidError(
            f"a budget of {budget:,} tokens has no room for {needed}the start of the task; raise the budget"
        )
    others = [exchange for exchange in exchanges if exchange is not task_exchange]
    usable = [exchange for exchange in others if not exchange.problem]
    for exchange in others:
        if exchange.problem:
            allocation.drop("history", exchange.label, _total_cost(exchange.messages), exchange.problem)
    reserved = min(sum(_total_cost(exchange.messages) for exchange in usable), int(_HISTORY_SHARE * budget))
    selected += _select(allocation, candidates, reserved, {_slot(candidate) for candidate in selected})
    recent = _select_history(allocation, usable)
    if task_exchange is None:
        # A history that starts with the model's turn follows the task. Any other history precedes it.
        roles = (exchange.messages[0].get("role") for exchange in exchanges)
        is_underway = next((role for role in roles if role != "system"), None) != "user"
        task_exchange = Exchange(-1 if is_underway else len(history), task_messages)
    turns = sorted([*recent, Exchange(task_exchange.first, task_messages)], key=lambda exchange: exchange.first)
    messages = [*_leading_messages(selected), *(message for exchange in turns for message in exchange.messages)]
    tools = [candidate.value for candidate in selected if candidate.kind == "tool"]
    return Assembled(
        messages=messages,
        tools=tools,
        tokens=allocation.spent,
        budget=budget,
        included=allocation.included,
        dropped=allocation.dropped,
    )


def _select_rules(allocation: _Allocation, rules: list[Candidate]) -> list[Candidate]:
    """Rules have top priority. A rule that doesn't fit is an error, since a model could otherwise break it."""
    used_slots: set[str] = set()
    for number, rule in enumerate(rules, 1):
        tokens = _candidate_cost(rule, used_slots)
        if not allocation.include("rule", rule.id, tokens):
            raise InvalidError(
                f"rule {number} of {len(rules)}, {quoted(rule.value, 40)}, takes {tokens:,} tokens and doesn't fit "
                f"the budget of {allocation.budget:,}; raise the budget or shorten the rules"
            )
        used_slots.add(_slot(rule))
    return rules


def _candidate_cost(candidate: Candidate, used_slots: set[str]) -> int:
    """Includes the cost of the enclosing message, if the candidate is the first in its slot."""
    slot = _slot(candidate)
    overhead = 0 if slot in used_slots or slot == "tools" else _cost(_message(slot, [])) + 4
    return _cost(candidate.value) + overhead


def _select(
    allocation: _Allocation, candidates: Sequence[Candidate], reserved: int, used_slots: set[str]
) -> list[Candidate]:
    selected: list[Candidate] = []
    for name, share in _SHARES.items():
        available = int(share * allocation.budget)
        for candidate in [item for item in candidates if item.share == name]:
            kind, tokens = candidate.kind, _candidate_cost(candidate, used_slots)
            if tokens > available:
                reason = f"over the {share:.0%} of the budget that is allowed for {name} parts"
                allocation.drop(kind, candidate.id, tokens, reason)
            elif candidate.requires and not {item.id for item in selected}.issuperset(candidate.requires):
                allocation.drop(kind, candidate.id, tokens, "a later statement that may change it had no room")
            elif allocation.include(kind, candidate.id, tokens, reserve=0 if kind == "tool" else reserved):
                available -= tokens
                used_slots.add(_slot(candidate))
                selected.append(candidate)
    return selected


def _slot(candidate: Candidate) -> str:
    if candidate.kind == "tool":
        return "tools"
    if candidate.is_stable:
        return "stable"
    return "rules" if candidate.kind == "rule" else "memory"


def _message(slot: str, lines: list[str]) -> JsonObject:
    if slot == "memory":
        return {"role": "user", "content": "\n".join([OPENING, *lines, CLOSING])}
    return {"role": "system", "content": "\n".join(lines)}


def _leading_messages(selected: Sequence[Candidate]) -> list[JsonObject]:
    """There is only one system message, as many chat templates require. Task-specific rules are at its end."""
    system = [candidate.value for slot in ("stable", "rules") for candidate in selected if _slot(candidate) == slot]
    memory = [candidate.value for candidate in selected if _slot(candidate) == "memory"]
    return [_message(slot, lines) for slot, lines in (("stable", system), ("memory", memory)) if lines]


def _select_history(allocation: _Allocation, exchanges: Sequence[Exchange]) -> list[Exchange]:
    """The newest consecutive exchanges that fit. The newest of all is truncated instead of dropped."""
    recent: list[Exchange] = []
    is_full = False
    for exchange in reversed(exchanges):
        messages, note = exchange.messages, None
        if not (recent or is_full):
            messages, note = _truncate_to_fit(messages, allocation.budget - allocation.spent)
        tokens = _total_cost(messages or exchange.messages)
        if is_full:
            allocation.drop("history", exchange.label, tokens, "older than a part that had no room")
        elif allocation.include("history", exchange.label, tokens, reason=note):
            recent.append(Exchange(exchange.first, messages))
        else:
            is_full = True
    return recent


def _truncate_to_fit(messages: list[JsonObject], available: int) -> tuple[list[JsonObject], str | None]:
    """The messages, truncated as little as possible, and a note if they were. Empty if they can't fit."""
    if _total_cost(messages) <= available:
        return messages, None
    low, high, best = _MIN_TRUNCATED_LENGTH, 8 * available, []
    while low <= high:
        length = (low + high) // 2
        if _total_cost(cut := _truncate(messages, length)) <= available:
            best, low = cut, length + 1
        else:
            high = length - 1
    return best, "cut to fit"
