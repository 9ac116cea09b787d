"""The members of ctx other than `memory`. Each method is a typed wrapper around a dispatcher call."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from os import PathLike
from typing import Any, Protocol

from erstwhile.agent.values import Reply, as_json, status_of
from erstwhile.text.json_text import compact_json
from erstwhile.types.base import JsonObject

Request = Mapping[str, Any]


class Channel(Protocol):
    """The destination of calls: a local dispatcher, a server's dispatcher, or the recording of an earlier run."""

    async def call(self, method: str, params: JsonObject) -> Any: ...

    def log(self, params: JsonObject) -> None: ...


class Member:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    async def _call(self, method: str, /, **params: Any) -> Any:
        request = as_json(
            {name: value for name, value in params.items() if value is not None}, f"an argument of {method}"
        )
        return self._wrap(await self._channel.call(method, request))

    @staticmethod
    def _wrap(reply: Any) -> Any:
        if isinstance(reply, list):
            return [Reply(item) if isinstance(item, dict) else item for item in reply]
        return Reply(reply) if isinstance(reply, dict) else reply


class Llm(Member):
    async def chat(self, messages: str | Sequence[Request] | Request | None = None, **options: Any) -> Any:
        """Returns `content`, `tool_calls`, `usage`, and the `message` for a history. Also accepts a whole request."""
        request = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
        if isinstance(request, Reply) and "included" in request:
            request = {"messages": request["messages"], "tools": request["tools"]}
        return await self._call(
            "llm.chat", **(dict(request) if isinstance(request, Mapping) else {"messages": request}) | options
        )

    async def embed(self, text: str) -> Any:
        """Returns the text's unit vector, as a list."""
        return await self._call("llm.embed", text=text)

    async def count(self, text: str) -> Any:
        """Returns the token estimate that budgets use, which tends to be high."""
        return await self._call("llm.count", text=text)


class Tools(Member):
    async def call(self, tool: str | Request, args: Request | str | None = None, **named: Any) -> Any:
        """Calls a tool by name, by `{"tool", "args"}` or by a model's tool call. A denial or failure is returned."""
        if isinstance(tool, Mapping):
            function = tool.get("function", tool)
            return await self._call(
                "tools.call",
                tool=function.get("tool", function.get("name")),
                args=function.get("args", function.get("arguments")),
            )
        if named and not isinstance(args, Mapping | None):
            # The tool itself has a parameter called `args`.
            args = named | {"args": args}
        elif not isinstance(args, str):
            args = {**(args or {}), **named}
        return await self._call("tools.call", tool=tool, args=args)

    async def answer(self, tool_call: Request) -> JsonObject:
        """Executes one of a model's `tool_calls`, and returns the tool message with its result."""
        result = await self.call(tool_call)
        is_text = isinstance(result, dict) and "llmContent" in result
        text = result["llmContent"] if is_text else result if isinstance(result, str) else compact_json(result)
        return {"role": "tool", "tool_call_id": tool_call.get("id"), "content": text}

    async def report(
        self,
        tool: str,
        args: Request | None = None,
        result: Any = None,
        *,
        error: str | None = None,
        changed: Sequence[str | PathLike[str]] | None = None,
    ) -> None:
        """Records a call that you made yourself, so that the run learns from it.

        `changed` names the files or folders that the call changed, so that a rollback can undo that.
        """
        await self._call("tools.report", tool=tool, args=args, result=result, error=error, changed=changed)

    async def available(self) -> Any:
        """The names of the tools that this run may call."""
        return await self._call("tools.available")

    async def schema(self, name: str) -> Any:
        """Returns the tool's definition in the format of OpenAI's chat completions."""
        return await self._call("tools.schema", tool=name)


class Contexts(Member):
    async def assemble(
        self, task: str | Request, history: Sequence[Request] | None = None, budget: int | Request | None = None
    ) -> Any:
        """Returns `messages` and `tools` within the budget, and what was `included` and `dropped`."""
        request = dict(task) if isinstance(task, Mapping) else {"task": task}
        return await self._call("context.assemble", **{"history": history, "budget": budget} | request)

    async def rules(self) -> Any:
        return await self._call("context.rules")


class State:
    """Working values of any type, lost when the run ends."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}

    def get(self, key: str, default: Any = None) -> Any:
        return self._values.get(key, default)

    def set(self, key: str, value: Any) -> None:
        self._values[key] = value

    def delete(self, key: str) -> None:
        self._values.pop(key, None)

    def all(self) -> dict[str, Any]:
        return dict(self._values)


class Files(Member):
    async def read(self, path: str | PathLike[str]) -> Any:
        return await self._call("files.read", path=path)

    async def write(self, path: str | PathLike[str], content: str) -> Any:
        """Writes atomically. `status` is ok, denied, or conflict if the file changed after this run read it."""
        return await self._call("files.write", path=path, content=content)

    async def search(
        self, query: str, *, regex: bool | None = None, glob: str | None = None, limit: int | None = None
    ) -> Any:
        """Returns `matches`, each with `path`, `line` and `text`, and whether they were `truncated`."""
        return await self._call("files.search", query=query, regex=regex, glob=glob, limit=limit)

    async def codemap(self, path: str | None = None) -> Any:
        """Returns `files`, each with its `symbols`."""
        return await self._call("files.codemap", path=path)


class Git(Member):
    async def status(self) -> Any:
        return await self._call("git.status")

    async def diff(self, ref: str | None = None) -> Any:
        return await self._call("git.diff", ref=ref)


class ShadowGit(Member):
    """Checkpoints of the files only, in a repository separate from the user's."""

    async def checkpoint(self, label: str | None = None) -> Any:
        return await self._call("shadow_git.checkpoint", label=label)

    async def checkpoints(self, limit: int | None = None, before: str | None = None) -> Any:
        return await self._call("shadow_git.checkpoints", limit=limit, before=before)

    async def diff(self, id: str, other: str | None = None) -> Any:
        return await self._call("shadow_git.diff", id=id, other=other)

    async def read_file(self, id: str, path: str) -> Any:
        return await self._call("shadow_git.read_file", id=id, path=path)

    async def restore(self, id: str, path: str | None = None) -> Any:
        return await self._call("shadow_git.restore", id=id, path=path)


class Checkpoints(Member):
    """Checkpoints of the files and `ctx.state`. State copies stay in this process, since they need not be JSON."""

    def __init__(self, channel: Channel, state: State) -> None:
        super().__init__(channel)
        self._state = state
        self._snapshots: dict[str, dict[str, Any]] = {}

    async def create(self, label: str | None = None, *, reason: str | None = None) -> Any:
        state = _copy_state(self._state.all())
        id = await self._call("checkpoint.create", label=label or reason)
        if isinstance(id, str):
            self._snapshots[id] = state
        return id

    async def rollback(self, id: str) -> Any:
        """Undoes this run's changes, and returns what was `restored`, `removed` and `skipped`.

        Rolling back to `replaced` undoes the rollback.
        """
        result = await self._call("checkpoint.rollback", id=id)
        if status_of(result) == "ok":
            self._snapshots[result["replaced"]] = _copy_state(self._state.all())
            self._state._values = _copy_state(self._snapshots.get(id, self._state.all()))
            del result["state"]
        return result


def _copy_state(values: dict[str, Any]) -> dict[str, Any]:
    """A value that can't be copied, such as an open file, is shared."""
    copies = dict(values)
    for key, value in values.items():
        with suppress(TypeError, copy.Error):
            copies[key] = copy.deepcopy(value)
    return copies


class Children(Member):
    async def start(
        self, agent: str | PathLike[str] | Request, input: Request | None = None, *, wait: bool | None = None
    ) -> Any:
        """Returns the child's run id at once, or with `wait` after the child ends. Also accepts a whole request."""
        request = dict(agent) if isinstance(agent, Mapping) else {"agent": agent}
        return await self._call("children.start", **{"input": input, "wait": wait} | request)

    async def wait(self, run_id: str) -> Any:
        """The child's output; a failure if it has none; or the denial that `start` returned."""
        return run_id if status_of(run_id) != "ok" else await self._call("children.wait", run_id=run_id)

    async def cancel(self, run_id: str) -> Any:
        return await self._call("children.cancel", run_id=run_id)

    async def list(self) -> Any:
        return await self._call("children.list")


class Events(Member):
    async def emit(self, type: str, payload: Any = None) -> Any:
        return await self._call("events.emit", type=type, payload=payload)


class Log:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def _write(self, level: str, parts: Sequence[object], data: JsonObject) -> None:
        message = " ".join(map(str, parts))[:10_000].encode(errors="replace").decode()
        fields = {name: as_json(value, "a log line", or_repr=True) for name, value in data.items()}
        self._channel.log({"level": level, "message": message} | ({"data": fields} if fields else {}))

    def debug(self, *message: object, **data: Any) -> None:
        self._write("debug", message, data)

    def info(self, *message: object, **data: Any) -> None:
        self._write("info", message, data)

    def warn(self, *message: object, **data: Any) -> None:
        self._write("warn", message, data)

    def error(self, *message: object, **data: Any) -> None:
        self._write("error", message, data)

    warning = warn
