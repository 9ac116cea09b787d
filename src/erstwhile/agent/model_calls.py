"""A run's calls to its language model, and the contexts that it assembles for them."""

import asyncio
import json
import threading
from contextlib import closing, suppress
from typing import Any

from pydantic import ConfigDict, Field

from erstwhile.agent import telemetry
from erstwhile.agent.files import RunFiles
from erstwhile.agent.manifest import find_denial
from erstwhile.agent.members import OnDelta
from erstwhile.agent.run_state import LiveRun, in_thread
from erstwhile.agent.tools import ToolRegistry
from erstwhile.config import Price
from erstwhile.errors import DeniedError, ErstwhileError, InvalidError, UnavailableError, quoted
from erstwhile.filesystem.code_map import codemap
from erstwhile.filesystem.files import Files
from erstwhile.filesystem.ignore_rules import Patterns
from erstwhile.filesystem.permissions import Denial
from erstwhile.providers.llm import Llm
from erstwhile.text.terms import estimate_tokens
from erstwhile.types.base import Arguments, JsonObject, Text
from erstwhile.types.runs import ChatReply

_MAX_SYMBOLS_PER_FILE = 25


class Chat(Arguments):
    """Extra fields are passed to the model unchanged."""

    model_config = ConfigDict(extra="allow")

    messages: list[JsonObject] = Field(min_length=1)


class Assemble(Arguments):
    task: Text
    history: list[JsonObject] = Field(default_factory=list)
    budget: Any = None


class Streamed:
    """The text of a streamed reply so far."""

    def __init__(self, on_delta: OnDelta | None) -> None:
        self._loop = asyncio.get_running_loop()
        self._on_delta = on_delta
        self._pieces: list[str] = []
        self.abandoned = threading.Event()

    def recorded(self) -> JsonObject:
        return {"content": "".join(self._pieces), "chunks": list(map(len, self._pieces))}

    def _deliver(self, piece: str) -> None:
        self._pieces.append(piece)
        if self._on_delta and not self.abandoned.is_set():
            self._on_delta(piece)

    def read(self, llm: Llm, messages: list[JsonObject], options: JsonObject) -> ChatReply:
        """Blocks. An abandoned stream gives what was read, so that its tokens are counted."""
        content, reasoning = [], []
        with closing(llm.stream(messages, **options)) as events:
            for event in events:
                if isinstance(event, ChatReply):
                    return event
                content.append(event.content)
                reasoning.append(event.reasoning)
                if self.abandoned.is_set():
                    break
                if event.content:
                    self._loop.call_soon_threadsafe(self._deliver, event.content)
        return ChatReply(content="".join(content), reasoning="".join(reasoning))


async def chat(run: LiveRun, request: Chat, streamed: Streamed | None = None) -> JsonObject:
    llm, manifest = run.host.llm, run.agent.manifest
    if llm is None:
        raise UnavailableError("ctx.llm.chat needs a language model: set llm.base_url and llm.model in the config")
    defaults = {
        "model": manifest.default_model,
        "temperature": manifest.default_temperature,
        "max_tokens": manifest.default_max_tokens,
    }
    # Endpoints reject an empty list of tools.
    options: JsonObject = {
        name: value for name, value in (defaults | (request.model_extra or {})).items() if value not in (None, [])
    }
    input_estimate = estimate_tokens(json.dumps([request.messages, options.get("tools", [])], ensure_ascii=False))
    price = _price(run, options.get("model", run.setting["model"]))
    # Reserved first, so that concurrent and failed calls count against the limits too. The estimate is high, so only
    # a quarter of it is reserved, and a call is rejected only if it far exceeds the remaining budget.
    reserved = _usage(max(input_estimate // 4, 1), 0, price)
    run.reserve(model_calls=1, **reserved)

    def complete() -> ChatReply:
        # The cost is counted in this thread, because a cancelled call is still billed.
        reply = streamed.read(llm, request.messages, options) if streamed else llm.chat(request.messages, **options)
        run.notify("llm.completed", usage=reply.usage.model_dump())
        used = _usage(*_tokens_used(reply, input_estimate, options), price)
        run.record_usage(**{name: amount - reserved[name] for name, amount in used.items()})
        return reply

    with telemetry.chat_span(llm.provider, {"model": llm.name} | options, request.messages) as span:
        reply = await in_thread(complete)
        telemetry.record_chat_reply(span, reply)
    chunks = {"chunks": streamed.recorded()["chunks"]} if streamed else {}
    return reply.model_dump(mode="json", exclude={"message_fields"}) | {"message": reply.message} | chunks


def _price(run: LiveRun, model: object) -> Price | None:
    """The model's price. A missing price is an error under a cost limit, which could not be enforced."""
    settings = run.host.config.llm
    price = settings.prices.get(model) if settings and isinstance(model, str) else None
    capped = next((manifest for manifest in run.lineage if manifest.limits.max_cost_usd is not None), None)
    if price is None and capped:
        config = "the server's config" if run.host.is_served else "the config"
        remedy = (
            f"add the input and output prices of {quoted(model)} to llm.prices in {config} (0 if it is free)"
            if settings
            else f"add an llm section with prices to {config}"
        )
        raise DeniedError(
            f"the model was not called: {quoted(capped.name)} sets limits.max_cost_usd, which can't be enforced "
            f"without the model's price; {remedy}, or use limits.max_tokens instead"
        )
    return price


def _tokens_used(reply: ChatReply, input_estimate: int, options: JsonObject) -> tuple[int, int]:
    """The input and output tokens. A figure that the reply lacks is estimated."""
    usage = reply.usage
    input_tokens = usage.input_tokens if usage.input_tokens > 0 else input_estimate
    if usage.output_tokens > 0:
        return input_tokens, usage.output_tokens
    output_estimate = estimate_tokens(reply.reasoning + reply.content + json.dumps(reply.tool_calls))
    limit, choices = options.get("max_completion_tokens", options.get("max_tokens")), options.get("n")
    # A reply that was cut off used its whole allowance, perhaps on reasoning that it doesn't show.
    if reply.is_truncated and isinstance(limit, int):
        output_estimate = max(output_estimate, limit)
    return input_tokens, output_estimate * (max(choices, 1) if isinstance(choices, int) else 1)


def _usage(input_tokens: int, output_tokens: int, price: Price | None) -> dict[str, float]:
    cost = {"cost_usd": price.of(input_tokens, output_tokens)} if price else {}
    return {"tokens": input_tokens + output_tokens, **cost}


class ContextAssembler:
    def __init__(self, run: LiveRun, registry: ToolRegistry, run_files: RunFiles) -> None:
        self._run = run
        self._tools = registry
        self._files = run_files
        self._codemap: dict[str, str] | None = None

    def rules(self) -> list[JsonObject]:
        return [rule.model_dump(exclude_defaults=True) for rule in self._run.agent.manifest.rules]

    async def assemble(self, request: Assemble) -> JsonObject:
        run = self._run
        rules = [rule for rule in run.agent.manifest.rules if rule.applies_to(request.task)]
        excluded = Patterns([path for rule in rules for path in rule.then.exclude])
        included_paths = [
            path for rule in rules for path in rule.then.always_include if not excluded.covers(path, False)
        ]
        files, lines = await in_thread(lambda: self._read_workspace(included_paths))
        arguments = vars(request) | {
            "rules": [rule.text for rule in rules if rule.text and not rule.when],
            "task_rules": [rule.text for rule in rules if rule.text and rule.when],
            "boost": [name for rule in rules for name in rule.then.boost],
            "tools": [tool.schema() for tool in self._tools.offered()],
            "files": files,
            "codemap": [line for path, line in lines.items() if not excluded.covers(path, False)],
            "scope": run.scope,
        }
        reply = await run.host.call_memory("context_assemble", arguments)
        if file := next((part for part in reply["dropped"] if part["kind"] == "file"), None):
            raise InvalidError(
                f"a rule's always_include names {quoted(file['id'], 200)}, which takes {file['tokens']:,} tokens and "
                f"doesn't fit ({file['reason']}); raise the budget or shorten the file"
            )
        del reply["llmContent"]
        return reply

    def _read_included_file(self, path: str) -> str:
        """Any failure is raised, because a model that silently lacked the file would act without the rule."""
        try:
            if denial := find_denial("files_read", self._run.lineage[:-1], as_member=True):
                raise denial
            # A separate reader, because including a file must not count as the read that a later write requires.
            return Files(self._files.policy, self._run.host.config.limits.content_bytes).read(path)
        except (Denial, ErstwhileError) as error:
            kind = DeniedError if isinstance(error, Denial) else type(error)
            raise kind(f"a rule's always_include can't be met: {error}; fix that, or correct the rule") from None

    def _read_workspace(self, included_paths: list[str]) -> tuple[dict[str, str], dict[str, str]]:
        files = {path: self._read_included_file(path) for path in included_paths}
        # Built once per run, so that the prefix of its prompts stays the same.
        if self._codemap is None:
            self._codemap = {}
            with suppress(Denial):
                may_read = any(tool.name in ("files_read", "files_codemap") for tool in self._tools.available())
                entries = codemap(self._files.policy)["files"] if may_read else []
                self._codemap = {
                    file["path"]: _codemap_line(file)
                    for file in sorted(entries, key=lambda file: (not file["symbols"], file["path"].count("/")))
                }
        return files, self._codemap


def _codemap_line(file: JsonObject) -> str:
    names = [symbol["name"] for symbol in file["symbols"] if not symbol.get("parent")]
    if len(names) > _MAX_SYMBOLS_PER_FILE:
        names = [*names[:_MAX_SYMBOLS_PER_FILE], "…"]
    line = f"{file['path']}: {', '.join(names)}".removesuffix(": ")
    return "".join(character if character.isprintable() else " " for character in line)
