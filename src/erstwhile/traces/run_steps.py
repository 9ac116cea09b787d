"""Building a run's trace from its recorded steps: the work that stands at its end, and how that went."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from posixpath import normpath
from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json

from erstwhile.records.retrievals import retrieval_id
from erstwhile.text.json_text import compact_json
from erstwhile.traces.results import detect_error, is_read_only
from erstwhile.types.base import JsonObject, from_json_text
from erstwhile.types.runs import Assembled, Run, RunStatus, Step
from erstwhile.types.traces import Outcome

_MAX_CALLS = 2000
_MAX_ARGUMENTS = 20
_MAX_VALUE_CHARACTERS = 6000
_MAX_GOAL_CHARACTERS = 4000
_LESSONS_PER_RETRIEVAL = 40
_GOAL_FIELDS = ("task", "goal", "prompt", "query", "question", "message")
_DELEGATION = "agent_"
_FAILED = ("error", "denied", "conflict", "raised")


@dataclass(eq=False)
class _Action:
    tool: str
    args: Any
    started_ms: float
    ended_ms: float
    result: Any = None
    error: str | None = None
    # The child run that did the work.
    child: Run | None = None
    is_abandoned: bool = False


class RunTrace:
    """Reads a run's steps in their order. They were masked before they were stored."""

    def __init__(self, run: Run, children: Sequence[Run], is_memory_tool: Callable[[str], bool]) -> None:
        self._run = run
        self._children = {child.id: child for child in children}
        self._is_memory_tool = is_memory_tool
        # The actions that no rollback has undone, now and at each checkpoint.
        self._actions: list[_Action] = []
        self._checkpoints: dict[str, list[_Action]] = {}
        self._delegations: dict[str, _Action] = {}
        self._count = 0
        self._has_just_rolled_back = False
        self._lessons: dict[str, None] = {}
        self._tasks: dict[str, str] = {}
        self._elapsed_ms = 0.0

    def read(self, step: Step) -> None:
        request, reply = _request(step), step.reply if step.status == "ok" else None
        self._elapsed_ms = max(self._elapsed_ms, step.started_ms + step.duration_ms)
        match step.method:
            case "tools.call" | "tools.report" | "memory.call":
                self._read_call(step, request)
            case "context.assemble":
                self._read_memory("context_assemble", request, reply)
            case "children.start":
                self._read_delegation(step, request)
            case "children.wait" | "children.cancel" if action := self._delegations.get(str(request.get("run_id"))):
                action.ended_ms = min(action.ended_ms, step.started_ms + step.duration_ms)
            case "checkpoint.create" | "shadow_git.checkpoint" if isinstance(reply, str):
                self._checkpoints[reply] = list(self._actions)
            case "checkpoint.rollback" | "shadow_git.restore" if isinstance(reply, dict):
                self._roll_back(request, reply)
            case method if method.startswith(("files.", "git.")):
                self._add(step, method, request)

    def _read_call(self, step: Step, request: JsonObject) -> None:
        if not isinstance(tool := request.get("tool"), str) or not tool.strip():
            return
        tool, args = tool.replace(".", "_"), from_json_text(request.get("args") or {})
        if step.method == "tools.report":
            action = self._add(step, tool, args)
            action.result = _shortened(request.get("result"))
            action.error = action.error or detect_error(request.get("result"), error=_text(request.get("error")))
        elif step.method == "memory.call" or self._is_memory_tool(tool):
            self._read_memory(tool, args, step.reply)
        elif tool == "agent_start" and isinstance(args, dict) and isinstance(args.get("agent"), str):
            self._add(step, _DELEGATION + args["agent"], args.get("input") or {})
        else:
            self._add(step, tool, args)

    def _read_memory(self, tool: str, args: Any, reply: Any) -> None:
        """A call to memory is no action, but shows the run's task and the lessons that the run was given."""
        listings = {"context_assemble": "included", "memory_brief": "items", "experience_retrieve": "retrieved_memory"}
        if tool not in listings:
            return
        if isinstance(args, dict) and (task := _text(args.get("task"))):
            self._tasks.setdefault(tool, task)
        listed = reply.get(listings[tool]) if isinstance(reply, dict) else None
        ids = (item.get("id") for item in (listed if isinstance(listed, list) else ()) if isinstance(item, dict))
        self._lessons |= dict.fromkeys(id for id in ids if isinstance(id, str) and id.startswith("lesson_"))

    def _read_delegation(self, step: Step, request: JsonObject) -> None:
        action = self._add(step, f"{_DELEGATION}{request.get('agent', 'start')}", request.get("input") or {})
        if child := self._children.get(str(step.reply)):
            self._delegations[child.id] = action
            action.child, action.result = child, _shortened(child.output)
            # Until the run waits for a child, the child works in parallel with it.
            action.ended_ms = action.ended_ms if request.get("wait") else inf
            if child.status != "completed":
                action.error = f"the run of {child.agent} ended as {child.status}: {child.error}"
            elif child.outcome == "failure":
                action.error = f"the run of {child.agent} did not reach its goal"

    def _add(self, step: Step, tool: str, args: Any) -> _Action:
        if isinstance(args, dict):
            args = {name: _shortened(value) for name, value in list(args.items())[:_MAX_ARGUMENTS]}
        else:
            args = _shortened(args)
        action = _Action(tool.replace(".", "_")[:500], args, step.started_ms, step.started_ms + step.duration_ms)
        action.is_abandoned = step.status == "unfinished"
        action.result = _shortened(step.reply)
        action.error = detect_error(step.reply, "error" if step.status in _FAILED else None, _reason(step))
        self._count += 1
        # Looking at the restored files is no new attempt.
        self._has_just_rolled_back &= is_read_only(action.tool)
        # Past the limit, only the latest action is kept, for the outcome.
        self._actions[_MAX_CALLS:] = []
        self._actions.append(action)
        return action

    def _roll_back(self, request: JsonObject, reply: JsonObject) -> None:
        before = self._checkpoints[str(reply.get("replaced"))] = self._actions
        kept = self._checkpoints.get(str(request.get("id")))
        if kept is not None and request.get("path") is None:
            self._actions = list(kept)
        else:
            # One path was restored, or the checkpoint is another run's. Only the writes to those files are undone.
            paths = [path for name in ("restored", "removed") for path in reply.get(name) or ()]
            earlier = set(kept or ())
            self._actions = [action for action in before if action in earlier or _written_path(action) not in paths]
        if before and before[-1] not in self._actions:
            self._has_just_rolled_back = True
        elif self._actions != before:
            self._has_just_rolled_back = False

    def undone_children(self) -> list[Run]:
        """The children whose work was rolled back."""
        standing = set(self._actions)
        undone = [action.child for action in self._delegations.values() if action.child and action not in standing]
        return undone if self._count <= _MAX_CALLS else []

    def outcome(self, status: RunStatus) -> Outcome:
        """The outcome that was set, or else the one that the run's end shows. A run that broke off is no success."""
        stated = self._run.outcome
        if stated and (status == "completed" or stated != "success"):
            return stated
        if status != "completed":
            return "unknown" if status == "cancelled" else "failure"
        if self._has_just_rolled_back:
            return "unknown"
        # Calls that ran in parallel are all the last, whichever happened to finish first.
        latest_start = max((action.started_ms for action in self._actions), default=0)
        last = [
            action for action in self._actions if action.ended_ms > latest_start or action.started_ms == latest_start
        ]
        return "success" if all(map(self._has_succeeded, last)) else "unknown"

    def _has_succeeded(self, action: _Action) -> bool:
        # The step of a child that was called as a tool doesn't name its run, so the agent's latest one stands for it.
        namesakes = (child for child in reversed(self._children.values()) if _DELEGATION + child.agent == action.tool)
        child = action.child or next(namesakes, None)
        return not (action.error or action.is_abandoned) and (child is None or child.outcome in ("success", None))

    def arguments(self) -> JsonObject | None:
        """Those of `experience_record`, less the outcome. None if there is nothing to learn from or to credit."""
        actions = [action for action in self._actions[:_MAX_CALLS] if not action.is_abandoned]
        lessons = list(self._lessons)
        if not (actions or lessons):
            return None
        starts = range(0, len(lessons), _LESSONS_PER_RETRIEVAL)
        return ({"messages": self._messages(actions)} if actions else {"tool_graph": []}) | {
            "goal": self._goal()[:_MAX_GOAL_CHARACTERS],
            "duration_ms": self._elapsed_ms,
            # However often a lesson was given, the run credits it once.
            "retrieval_ids": [retrieval_id(lessons[start : start + _LESSONS_PER_RETRIEVAL]) for start in starts],
        }

    def _goal(self) -> str:
        input = self._run.input
        goals = [
            self._tasks.get("context_assemble"),
            *(_text(input.get(name)) for name in _GOAL_FIELDS),
            self._tasks.get("memory_brief"),
            compact_json(input) if input else None,
        ]
        return next(filter(None, goals), self._run.agent)

    def _messages(self, actions: Sequence[_Action]) -> list[JsonObject]:
        """The calls as a conversation, whose order shows which of them were parallel."""
        events: list[tuple[float, int, JsonObject]] = []
        for number, action in enumerate(actions, 1):
            call = {"id": f"call_{number}", "function": {"name": action.tool, "arguments": action.args}}
            result = {
                "role": "tool",
                "tool_call_id": call["id"],
                "content": _shortened(action.error) if action.error else action.result,
                "is_error": bool(action.error),
                "duration_ms": max(min(action.ended_ms, self._elapsed_ms) - action.started_ms, 0),
            }
            events.append((action.started_ms, number, {"role": "assistant", "tool_calls": [call]}))
            events.append((action.ended_ms, number, result))
        return [message for _, _, message in sorted(events, key=lambda event: event[:2])]


def context_of(step: Step) -> Assembled | None:
    """The context that a call assembled."""
    try:
        return Assembled.model_validate(step.reply) if step.method == "context.assemble" else None
    except ValidationError:
        return None


def was_rejected(step: Step) -> bool:
    """Whether a person rejected the call."""
    return step.status == "denied" and isinstance(step.reply, dict) and step.reply.get("rule") == "rejected"


def failure_of(step: Step) -> str | None:
    """Why a call failed, or None. A tool may report its failure in an ordinary result. A rejection is no failure."""
    if was_rejected(step):
        return None
    if step.status in _FAILED:
        return _reason(step) or step.status
    if step.method == "tools.report":
        request = _request(step)
        return detect_error(request.get("result"), error=_text(request.get("error")))
    return detect_error(step.reply) if step.method == "tools.call" else None


def _request(step: Step) -> JsonObject:
    """A step's request, or as much as was kept of one that was too large."""
    request = step.request
    if isinstance(request, dict) and request.keys() == {"cut"}:
        with suppress(ValueError, TypeError):
            request = from_json(request["cut"], allow_partial="trailing-strings")
    return request if isinstance(request, dict) else {}


def _reason(step: Step) -> str | None:
    if step.status in _FAILED and isinstance(step.reply, dict):
        return _text(step.reply.get("reason") or step.reply.get("message"))
    return None


def _text(value: object) -> str | None:
    return value if isinstance(value, str) and value.strip() else None


def _shortened(value: Any) -> Any:
    text = value if isinstance(value, str) else compact_json(value)
    return value if len(text) <= _MAX_VALUE_CHARACTERS else text[:_MAX_VALUE_CHARACTERS]


def _written_path(action: _Action) -> str | None:
    path = action.args.get("path") if action.tool == "files_write" and isinstance(action.args, dict) else None
    return normpath(path) if isinstance(path, str) else None
