"""A run's calls to its language model, and the contexts that it assembles for them."""

import json
import logging
from contextlib import suppress
from typing import Any

from pydantic import ConfigDict, Field

from erstwhile.agent.host import in_thread
from erstwhile.agent.live import LiveRun
from erstwhile.agent.toolbox import Toolbox
from erstwhile.agent.workbench import Workbench
from erstwhile.config import Price
from erstwhile.errors import ErstwhileError, UnavailableError, quoted
from erstwhile.folder.bounds import Denial
from erstwhile.folder.codemap import codemap
from erstwhile.folder.files import Files
from erstwhile.folder.patterns import Patterns
from erstwhile.model.fields import Arguments, JsonObject, Text
from erstwhile.text.tokens import estimate_tokens

logger = logging.getLogger("erstwhile.agent")

_SYMBOLS_A_FILE = 25


class Chat(Arguments):
    """Any other field goes to the model as it is."""

    model_config = ConfigDict(extra="allow")

    messages: list[JsonObject] = Field(min_length=1)


class Assemble(Arguments):
    task: Text
    history: list[JsonObject] = Field(default_factory=list)
    budget: Any = None


async def chat(run: LiveRun, request: Chat) -> JsonObject:
    llm, manifest = run.host.llm, run.agent.manifest
    if llm is None:
        raise UnavailableError("ctx.llm.chat needs a language model: set llm.base_url and llm.model in the config")
    defaults = {
        "model": manifest.default_model,
        "temperature": manifest.default_temperature,
        "max_tokens": manifest.default_max_tokens,
    }
    # Endpoints refuse an empty list of tools.
    options = {
        name: value for name, value in (defaults | (request.model_extra or {})).items() if value not in (None, [])
    }
    asked = estimate_tokens(json.dumps([request.messages, options.get("tools", [])], ensure_ascii=False))
    price = _price(run, str(options.get("model", run.setting["model"])))
    # The estimate errs high, so a call is refused beforehand only if it is far past what is left.
    run.afford(**_amounts(max(asked // 4, 1), 0, price))
    run.spend(model_calls=1)
    reply = await in_thread(lambda: llm.chat(request.messages, **options))
    run.tell("llm.completed", usage=reply.usage.model_dump())
    if reply.usage.input_tokens or reply.usage.output_tokens:
        run.spent(**_amounts(reply.usage.input_tokens, reply.usage.output_tokens, price))
    else:
        run.spent(**_amounts(asked, estimate_tokens(reply.content + json.dumps(reply.tool_calls)), price))
    message = {"role": "assistant", "content": reply.content} | (
        {"tool_calls": reply.tool_calls} if reply.tool_calls else {}
    )
    return reply.model_dump(mode="json") | {"message": message}


def _price(run: LiveRun, model: str) -> Price | None:
    settings = run.host.config.llm
    price = settings.prices.get(model) if settings else None
    if price is None and model not in run.unpriced and any(one.limits.max_cost_usd is not None for one in run.lineage):
        run.unpriced.add(model)
        logger.warning(
            "limits.max_cost_usd is not enforced for the model %s, which is not in llm.prices.", quoted(model)
        )
    return price


def _amounts(input_tokens: int, output_tokens: int, price: Price | None) -> dict[str, float]:
    cost = {"cost_usd": price.of(input_tokens, output_tokens)} if price else {}
    return {"tokens": input_tokens + output_tokens, **cost}


class Assembler:
    def __init__(self, run: LiveRun, toolbox: Toolbox, workbench: Workbench) -> None:
        self._run = run
        self._toolbox = toolbox
        self._workbench = workbench
        self._codemap: dict[str, str] | None = None

    def rules(self) -> list[JsonObject]:
        return [rule.model_dump(exclude_defaults=True) for rule in self._run.agent.manifest.rules]

    async def assemble(self, request: Assemble) -> JsonObject:
        run = self._run
        rules = [rule for rule in run.agent.manifest.rules if rule.applies_to(request.task)]
        excluded = Patterns([path for rule in rules for path in rule.then.exclude])
        wanted = [path for rule in rules for path in rule.then.always_include if not excluded.cover(path, False)]
        notices: list[str] = []
        files, lines = await in_thread(lambda: self._from_the_folder(wanted, notices))
        arguments = vars(request) | {
            "rules": [rule.text for rule in rules if rule.text and not rule.when],
            "task_rules": [rule.text for rule in rules if rule.text and rule.when],
            "boost": [name for rule in rules for name in rule.then.boost],
            "tools": [tool.schema() for tool in self._toolbox.offered()],
            "files": files,
            "codemap": [line for path, line in lines.items() if not excluded.cover(path, False)],
            "scope": run.scope,
        }
        reply = await run.host.call("context_assemble", arguments)
        run.journal.assembled(request.task, [part["id"] for part in reply["included"] if part["kind"] == "lesson"])
        del reply["llmContent"]
        return reply | {"notices": [*reply["notices"], *notices]}

    def _from_the_folder(self, wanted: list[str], notices: list[str]) -> tuple[dict[str, str], dict[str, str]]:
        files = {}
        for path in wanted:
            try:
                # Not through the run's own reader: showing a file is not the read that a write is checked against.
                files[path] = Files(self._workbench.bounds, self._run.host.config.limits.content_bytes).read(path)
            except (Denial, ErstwhileError) as error:
                notices.append(f"A rule's file was left out: {error}.")
        # Made once for a run, so that the start of its prompts stays the same.
        if self._codemap is None:
            self._codemap = {}
            with suppress(Denial):
                may_read = any(tool.name in ("files_read", "files_codemap") for tool in self._toolbox.available())
                listed = codemap(self._workbench.bounds)["files"] if may_read else []
                self._codemap = {
                    one["path"]: _line(one)
                    for one in sorted(listed, key=lambda one: (not one["symbols"], one["path"].count("/")))
                }
        return files, self._codemap


def _line(file: JsonObject) -> str:
    names = [one["name"] for one in file["symbols"] if not one.get("parent")]
    line = f"{file['path']}: {', '.join(names[:_SYMBOLS_A_FILE])}{', …' * (len(names) > _SYMBOLS_A_FILE)}".removesuffix(
        ": "
    )
    return "".join(character if character.isprintable() else " " for character in line)
