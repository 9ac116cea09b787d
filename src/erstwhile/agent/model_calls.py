"""A run's calls to its language model, and the contexts that it assembles for them."""

import json
from contextlib import suppress
from typing import Any

from pydantic import ConfigDict, Field

from erstwhile.agent import manifest
from erstwhile.agent.files import Workbench
from erstwhile.agent.run_state import LiveRun, in_thread
from erstwhile.agent.tools import Toolbox
from erstwhile.config import Price
from erstwhile.errors import DeniedError, ErstwhileError, InvalidError, UnavailableError, quoted
from erstwhile.filesystem.code_map import codemap
from erstwhile.filesystem.files import Files
from erstwhile.filesystem.ignore_rules import Patterns
from erstwhile.filesystem.permissions import Denial
from erstwhile.text.terms import estimate_tokens
from erstwhile.types.base import Arguments, JsonObject, Text
from erstwhile.types.runs import ChatReply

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
    price = _price(run, options.get("model", run.setting["model"]))
    # Counted beforehand, so that concurrent and failed calls weigh on the limits too. The estimate errs high, so only
    # a part of it is counted, and a call is refused only if it is far past what is left.
    advance = _amounts(max(asked // 4, 1), 0, price)
    run.spend(model_calls=1, **advance)

    def ask() -> ChatReply:
        # The cost is counted in this thread, since a call that its caller gave up is paid for all the same.
        reply = llm.chat(request.messages, **options)
        run.tell("llm.completed", usage=reply.usage.model_dump())
        used = _amounts(*_tokens_used(reply, asked, options), price)
        run.spent(**{what: amount - advance[what] for what, amount in used.items()})
        return reply

    reply = await in_thread(ask)
    message = {"role": "assistant", "content": reply.content} | (
        {"tool_calls": reply.tool_calls} if reply.tool_calls else {}
    )
    return reply.model_dump(mode="json") | {"message": message}


def _price(run: LiveRun, model: object) -> Price | None:
    """Without a price, a cost cap couldn't be enforced, so under a cap that is an error."""
    settings = run.host.config.llm
    price = settings.prices.get(model) if settings and isinstance(model, str) else None
    capped = next((manifest for manifest in run.lineage if manifest.limits.max_cost_usd is not None), None)
    if price is None and capped:
        config = "the server's config" if run.host.is_served else "the config"
        remedy = (
            f"add the input and output prices of {quoted(model)} to llm.prices in {config} (0 if it is free)"
            if settings
            else f"add an llm section with base_url, model and prices to {config}"
        )
        raise DeniedError(
            f"the model was not called: {quoted(capped.name)} sets limits.max_cost_usd, which can't be enforced "
            f"without the model's price; {remedy}, or use limits.max_tokens instead"
        )
    return price


def _tokens_used(reply: ChatReply, asked: int, options: JsonObject) -> tuple[int, int]:
    """The input and output tokens. An estimate stands in for each figure that the reply lacks."""
    usage = reply.usage
    input_tokens = usage.input_tokens if usage.input_tokens > 0 else asked
    if usage.output_tokens > 0:
        return input_tokens, usage.output_tokens
    answered = estimate_tokens(reply.content + json.dumps(reply.tool_calls))
    limit, choices = options.get("max_completion_tokens", options.get("max_tokens")), options.get("n")
    # A reply that was cut off used its whole allowance, perhaps on reasoning that it doesn't show.
    if reply.finish_reason == "length" and isinstance(limit, int):
        answered = max(answered, limit)
    return input_tokens, answered * (max(choices, 1) if isinstance(choices, int) else 1)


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
        wanted = [path for rule in rules for path in rule.then.always_include if not excluded.covers(path, False)]
        files, lines = await in_thread(lambda: self._from_the_folder(wanted))
        arguments = vars(request) | {
            "rules": [rule.text for rule in rules if rule.text and not rule.when],
            "task_rules": [rule.text for rule in rules if rule.text and rule.when],
            "boost": [name for rule in rules for name in rule.then.boost],
            "tools": [tool.schema() for tool in self._toolbox.offered()],
            "files": files,
            "codemap": [line for path, line in lines.items() if not excluded.covers(path, False)],
            "scope": run.scope,
        }
        reply = await run.host.call("context_assemble", arguments)
        if file := next((part for part in reply["dropped"] if part["kind"] == "file"), None):
            raise InvalidError(
                f"a rule's always_include names {quoted(file['id'], 200)}, which takes {file['tokens']:,} tokens and "
                f"doesn't fit ({file['reason']}); raise the budget or shorten the file"
            )
        run.journal.assembled(request.task, [part["id"] for part in reply["included"] if part["kind"] == "lesson"])
        del reply["llmContent"]
        return reply

    def _included_file(self, path: str) -> str:
        """A model that silently lacked the file would act without the rule, so any failure is raised."""
        try:
            if denial := manifest.refusal("files_read", self._run.lineage[:-1], as_member=True):
                raise denial
            # Not through the run's own reader: showing a file is not the read that a write is checked against.
            return Files(self._workbench.bounds, self._run.host.config.limits.content_bytes).read(path)
        except (Denial, ErstwhileError) as error:
            kind = DeniedError if isinstance(error, Denial) else type(error)
            raise kind(f"a rule's always_include can't be met: {error}; fix that, or correct the rule") from None

    def _from_the_folder(self, wanted: list[str]) -> tuple[dict[str, str], dict[str, str]]:
        files = {path: self._included_file(path) for path in wanted}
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
