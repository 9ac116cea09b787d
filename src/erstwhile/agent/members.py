"""The members of ctx other than `memory`. Each method is a typed wrapper around a dispatcher call."""

import asyncio
import builtins
import copy
import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing, suppress
from os import PathLike
from typing import Any, Protocol, TypeVar, cast

from erstwhile.agent import results
from erstwhile.agent.results import Assembled, ChatResult, Failure, Restored, ToolMessage, typed
from erstwhile.agent.values import as_json, status_of
from erstwhile.errors import InvalidError
from erstwhile.providers.structured import Model, RefusalError, TruncatedReplyError, parse_reply
from erstwhile.text.json_text import compact_json
from erstwhile.types.base import JsonObject
from erstwhile.types.runs import ChatReply

Request = Mapping[str, Any]
Prompt = str | Sequence[Request] | Request
OnDelta = Callable[[str], None]
Value = TypeVar("Value")


class Channel(Protocol):
    """The destination of calls: a local dispatcher, a server's dispatcher, or the recording of an earlier run."""

    async def call(self, method: str, params: JsonObject, on_delta: OnDelta | None = None) -> Any:
        """`on_delta` gets each piece of a streamed text, on the event loop, before the call returns."""

    def log(self, params: JsonObject) -> None: ...


def _request(method: str, params: Request) -> JsonObject:
    given = {name: value for name, value in params.items() if value is not None}
    return cast(JsonObject, as_json(given, f"an argument of {method}"))


class Member:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    async def _call(self, kind: type[Value], method: str, /, **params: object) -> Value:
        return cast(Value, typed(kind, await self._channel.call(method, _request(method, params))))


def _chat_request(prompt: Prompt | None, options: Request) -> JsonObject:
    if isinstance(prompt, str):
        return {"messages": [{"role": "user", "content": prompt}], **options}
    if isinstance(prompt, Assembled):
        return {"messages": prompt.messages, "tools": prompt.tools, **options}
    return {**(prompt if isinstance(prompt, Mapping) else {"messages": prompt}), **options}


class Stream:
    """A model's reply, whose text arrives in pieces with `async for`. Leaving that loop early stops the model."""

    def __init__(self, channel: Channel, request: JsonObject) -> None:
        self._channel = channel
        self._request = request
        self._has_started = False
        self._reply: ChatResult | None = None

    @property
    def reply(self) -> ChatResult:
        """The whole reply, with its tool calls and usage."""
        if self._reply is None:
            raise InvalidError("a stream has its reply only after `async for` has read it to the end")
        return self._reply

    async def __aiter__(self) -> AsyncGenerator[str, None]:
        if self._has_started:
            raise InvalidError("a stream can be read only once; call ctx.llm.stream again")
        self._has_started = True
        pieces: asyncio.Queue[str | None] = asyncio.Queue()
        call = asyncio.create_task(self._channel.call("llm.stream", self._request, pieces.put_nowait))
        call.add_done_callback(lambda _: pieces.put_nowait(None))
        try:
            while (piece := await pieces.get()) is not None:
                yield piece
        finally:
            call.cancel()
        self._reply = typed(ChatResult, {name: value for name, value in call.result().items() if name != "chunks"})


class Llm(Member):
    async def chat(
        self,
        messages: Prompt | None = None,
        *,
        on_text: Callable[[str], Awaitable[object] | object] | None = None,
        **options: object,
    ) -> ChatResult:
        """Calls the model with a text, messages, an assembled context or a whole request.

        With `on_text`, the reply is streamed, and that function gets each piece of its text.
        """
        if on_text is None:
            return await self._call(ChatResult, "llm.chat", **_chat_request(messages, options))
        stream = self.stream(messages, **options)
        async with aclosing(aiter(stream)) as pieces:
            async for piece in pieces:
                if inspect.isawaitable(result := on_text(piece)):
                    await result
        return stream.reply

    def stream(self, messages: Prompt | None = None, **options: object) -> Stream:
        """Like `chat`, for use with `async for`."""
        return Stream(self._channel, _request("llm.stream", _chat_request(messages, options)))

    async def structured(self, messages: Prompt, output: type[Model], *, retries: int = 1, **options: object) -> Model:
        """Returns the answer as an instance of a pydantic model.

        An invalid answer is sent back with its error up to `retries` times, and then raises InvalidError.
        """
        if not hasattr(output, "model_json_schema"):
            raise InvalidError(f"output must be a pydantic model, not {output!r}")
        request = _chat_request(messages, options) | {"schema": output.model_json_schema()}
        while True:
            reply = await self._call(ChatResult, "llm.chat", **request)
            try:
                return parse_reply(ChatReply.model_validate(reply), output)
            except InvalidError as error:
                if retries <= 0 or isinstance(error, RefusalError | TruncatedReplyError):
                    raise
                # Some servers ignore the schema, so the model may not have seen it.
                correction = f"Invalid: {error}. Answer with JSON for this schema: {compact_json(request['schema'])}"
            retries -= 1
            answer = {"role": "assistant", "content": reply.content or "(no text)"}
            request["messages"] = [*request["messages"], answer, {"role": "user", "content": correction}]

    async def embed(self, text: str) -> list[float]:
        """Returns the text's unit vector."""
        return await self._call(list[float], "llm.embed", text=text)

    async def count(self, text: str) -> int:
        """Returns the token estimate that budgets use, which tends to be high."""
        return await self._call(int, "llm.count", text=text)


def tool_message(tool_call: Request, result: object) -> ToolMessage:
    text = result["llmContent"] if isinstance(result, dict) and "llmContent" in result else result
    content = text if isinstance(text, str) else compact_json(text)
    return ToolMessage(role="tool", tool_call_id=tool_call.get("id"), content=content)


class Tools(Member):
    async def call(self, tool: str | Request, args: Request | str | None = None, **named: object) -> Any:
        """Calls a tool by name, by `{"tool", "args"}` or by a model's tool call. A denial or failure is returned."""
        if isinstance(tool, Mapping):
            function = tool.get("function", tool)
            return await self._call(
                object,
                "tools.call",
                tool=function.get("tool", function.get("name")),
                args=function.get("args", function.get("arguments")),
            )
        if named and not isinstance(args, Mapping | None):
            # The tool itself has a parameter called `args`.
            args = named | {"args": args}
        elif not isinstance(args, str):
            args = {**(args or {}), **named}
        return await self._call(object, "tools.call", tool=tool, args=args)

    async def answer(self, tool_call: Request) -> ToolMessage:
        """Executes one of a model's `tool_calls`, and returns the tool message with its result."""
        return tool_message(tool_call, await self.call(tool_call))

    async def report(
        self,
        tool: str,
        args: Request | None = None,
        result: object = None,
        *,
        error: str | None = None,
        changed: Sequence[str | PathLike[str]] | None = None,
    ) -> None:
        """Records a call that you made yourself, so that the run learns from it.

        `changed` names the files or folders that the call changed, so that a rollback can undo that.
        """
        await self._call(object, "tools.report", tool=tool, args=args, result=result, error=error, changed=changed)

    async def available(self) -> list[str]:
        """The names of the tools that this run may call."""
        return await self._call(list[str], "tools.available")

    async def schema(self, name: str) -> results.ToolSchema:
        """Returns the tool's definition in the format of OpenAI's chat completions."""
        return await self._call(results.ToolSchema, "tools.schema", tool=name)


class Contexts(Member):
    async def assemble(
        self, task: str | Request, history: Sequence[Request] | None = None, budget: int | Request | None = None
    ) -> Assembled:
        """Returns `messages` and `tools` within the budget, and what was `included` and `dropped`."""
        request = dict(task) if isinstance(task, Mapping) else {"task": task}
        return await self._call(Assembled, "context.assemble", **{"history": history, "budget": budget} | request)

    async def rules(self) -> list[results.Rule]:
        return await self._call(list[results.Rule], "context.rules")


class State:
    """Working values of any type, lost when the run ends."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}

    def get(self, key: str, default: Any = None) -> Any:
        return self._values.get(key, default)

    def set(self, key: str, value: object) -> None:
        self._values[key] = value

    def delete(self, key: str) -> None:
        self._values.pop(key, None)

    def all(self) -> dict[str, Any]:
        return dict(self._values)


class Files(Member):
    async def read(self, path: str | PathLike[str]) -> str | Failure:
        return await self._call(str, "files.read", path=path)

    async def write(self, path: str | PathLike[str], content: str) -> results.Written:
        """Writes atomically. `status` is ok, denied, or conflict if the file changed after this run read it."""
        return await self._call(results.Written, "files.write", path=path, content=content)

    async def search(
        self, query: str, *, regex: bool | None = None, glob: str | None = None, limit: int | None = None
    ) -> results.Lines:
        """Returns `matches`, each with `path`, `line` and `text`, and whether they were `truncated`."""
        return await self._call(results.Lines, "files.search", query=query, regex=regex, glob=glob, limit=limit)

    async def codemap(self, path: str | None = None) -> results.Codemap:
        """Returns `files`, each with its `symbols`."""
        return await self._call(results.Codemap, "files.codemap", path=path)


class Git(Member):
    async def status(self) -> results.GitStatus:
        return await self._call(results.GitStatus, "git.status")

    async def diff(self, ref: str | None = None) -> str:
        return await self._call(str, "git.diff", ref=ref)


class ShadowGit(Member):
    """Checkpoints of the files only, in a repository separate from the user's."""

    async def checkpoint(self, label: str | None = None) -> str:
        return await self._call(str, "shadow_git.checkpoint", label=label)

    async def checkpoints(self, limit: int | None = None, before: str | None = None) -> list[results.Checkpoint]:
        return await self._call(list[results.Checkpoint], "shadow_git.checkpoints", limit=limit, before=before)

    async def diff(self, id: str, other: str | None = None) -> str:
        return await self._call(str, "shadow_git.diff", id=id, other=other)

    async def read_file(self, id: str, path: str) -> str | Failure:
        return await self._call(str, "shadow_git.read_file", id=id, path=path)

    async def restore(self, id: str, path: str | None = None) -> Restored:
        return await self._call(Restored, "shadow_git.restore", id=id, path=path)


class Checkpoints(Member):
    """Checkpoints of the files and `ctx.state`. State copies stay in this process, since they need not be JSON."""

    def __init__(self, channel: Channel, state: State) -> None:
        super().__init__(channel)
        self._state = state
        self._snapshots: dict[str, dict[str, Any]] = {}

    async def create(self, label: str | None = None, *, reason: str | None = None) -> str:
        state = _copy_state(self._state.all())
        id = await self._call(str, "checkpoint.create", label=label or reason)
        if isinstance(id, str):
            self._snapshots[id] = state
        return id

    async def rollback(self, id: str) -> Restored:
        """Undoes this run's changes, and returns what was `restored`, `removed` and `skipped`.

        Rolling back to `replaced` undoes the rollback.
        """
        result = await self._call(Restored, "checkpoint.rollback", id=id)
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
    ) -> str | Failure:
        """Returns the child's run id at once, or with `wait` after the child ends. Also accepts a whole request."""
        request = dict(agent) if isinstance(agent, Mapping) else {"agent": agent}
        return await self._call(str, "children.start", **{"input": input, "wait": wait} | request)

    async def wait(self, run_id: str | Failure) -> Any:
        """The child's output; a failure if it has none; or the denial that `start` returned."""
        return run_id if status_of(run_id) != "ok" else await self._call(object, "children.wait", run_id=run_id)

    async def cancel(self, run_id: str) -> str:
        return await self._call(str, "children.cancel", run_id=run_id)

    async def list(self) -> builtins.list[results.Child]:
        return await self._call(list[results.Child], "children.list")


class Events(Member):
    async def emit(self, type: str, payload: object = None) -> str:
        return await self._call(str, "events.emit", type=type, payload=payload)


class Log:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def _write(self, level: str, parts: Sequence[object], data: JsonObject) -> None:
        message = " ".join(map(str, parts))[:10_000].encode(errors="replace").decode()
        fields = {name: as_json(value, "a log line", or_repr=True) for name, value in data.items()}
        self._channel.log({"level": level, "message": message} | ({"data": fields} if fields else {}))

    def debug(self, *message: object, **data: object) -> None:
        self._write("debug", message, data)

    def info(self, *message: object, **data: object) -> None:
        self._write("info", message, data)

    def warn(self, *message: object, **data: object) -> None:
        self._write("warn", message, data)

    def error(self, *message: object, **data: object) -> None:
        self._write("error", message, data)

    warning = warn
