"""agent.yaml: what an agent declares about itself."""

from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, AliasChoices, BeforeValidator, Field, model_validator

from erstwhile.agent import contracts
from erstwhile.config_files import expand, read_yaml
from erstwhile.errors import InvalidError, NotFoundError, quoted
from erstwhile.model.fields import Arguments, JsonObject, Name, OneOrMany, Tags, Text
from erstwhile.model.validation import parse
from erstwhile.text.decoding import decode

FILE_NAMES = ("agent.yaml", "agent.yml", "codeboltagent.yaml")
_EXPANDED = ("mcp_servers", "mcpServers", "default_model", "model")

Texts = Annotated[list[Text], OneOrMany]


def _without_variables(patterns: list[str]) -> list[str]:
    """A pattern with a variable in it would match nothing, and so restrict nothing."""
    if found := next((pattern for pattern in patterns if "${" in pattern), None):
        raise ValueError(f"holds {quoted(found)}, but variables are not expanded here; write the value itself")
    return patterns


def _path_pattern(pattern: str) -> str:
    """In .gitignore these forms silently match nothing."""
    sign, body = ("!", pattern[1:]) if pattern.startswith("!") else ("", pattern)
    if body.startswith("~/") or ".." in body.split("/"):
        raise ValueError(f"{quoted(pattern)} can never match; write it relative to the run's folder, as in .gitignore")
    if body in (".", "./"):
        return f"{sign}*"
    return sign + (body[1:] if body.startswith("./") else body)


PathPatterns = Annotated[
    list[Annotated[Text, AfterValidator(_path_pattern)]], OneOrMany, AfterValidator(_without_variables)
]


class ToolRights(Arguments):
    allow: Tags | None = None
    deny: Annotated[Tags, AfterValidator(_without_variables)] = Field(default_factory=list)


class Guardrails(Arguments):
    protected_paths: PathPatterns = Field(default_factory=list)
    hidden_paths: PathPatterns = Field(default_factory=list)
    exposed_paths: PathPatterns = Field(default_factory=list)


class RunLimits(Arguments):
    max_wall_time_seconds: float = Field(3600, gt=0, le=1e9)
    max_tool_calls: int = Field(1000, ge=0)
    max_tokens: int | None = Field(None, ge=0)
    max_children: int = Field(100, ge=0)
    max_concurrent_children: int = Field(8, ge=1)
    max_depth: int = Field(5, ge=0, le=50)
    max_cost_usd: Annotated[float, Field(allow_inf_nan=False)] | None = None


_Argument = Annotated[str, BeforeValidator(lambda value: "" if value is None else str(value))]


class McpServer(Arguments):
    command: Name | None = None
    args: list[_Argument] = Field(default_factory=list)
    env: dict[str, _Argument] = Field(default_factory=dict)
    url: Text | None = None
    headers: dict[str, str] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _has_one_address(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError("needs a command or a url")
        return self


def _each(field: str) -> BeforeValidator:
    return BeforeValidator(lambda value: value.get(field, value) if isinstance(value, dict) else value)


class _When(Arguments):
    task_contains: Texts


class _Then(Arguments):
    always_include: list[Annotated[Text, _each("path")]] = Field(default_factory=list)
    exclude: list[Annotated[Text, _each("path"), AfterValidator(_path_pattern)]] = Field(default_factory=list)
    boost: list[Annotated[Text, _each("kg_entity")]] = Field(default_factory=list)


class Rule(Arguments):
    name: Name | None = None
    text: Text | None = None
    when: _When | None = None
    then: _Then = Field(default_factory=_Then)

    def applies_to(self, task: str) -> bool:
        return self.when is None or any(words.casefold() in task.casefold() for words in self.when.task_contains)


def _by_name(agents: object) -> object:
    return {Path(str(path)).name: path for path in agents} if isinstance(agents, list) else agents


class Manifest(Arguments):
    name: Name = Field(validation_alias=AliasChoices("name", "unique_id", "title"))
    description: str = ""
    entrypoint: Name = "agent.py"
    default_model: Name | None = Field(None, validation_alias=AliasChoices("default_model", "model"))
    default_temperature: float | None = None
    default_max_tokens: int | None = Field(None, ge=1)
    inputs: Annotated[JsonObject, BeforeValidator(contracts.declared)] | None = None
    outputs: Annotated[JsonObject, BeforeValidator(contracts.declared)] | None = None
    tools: Annotated[
        ToolRights, BeforeValidator(lambda value: {"allow": value} if isinstance(value, list) else value)
    ] = Field(default_factory=ToolRights)
    guardrails: Guardrails = Field(default_factory=Guardrails)
    limits: RunLimits = Field(default_factory=RunLimits)
    mcp_servers: dict[Name, McpServer] = Field(
        default_factory=dict, validation_alias=AliasChoices("mcp_servers", "mcpServers")
    )
    agents: Annotated[dict[Name, Text], BeforeValidator(_by_name)] = Field(default_factory=dict)
    rules: list[
        Annotated[Rule, BeforeValidator(lambda value: {"text": value} if isinstance(value, str) else value)]
    ] = Field(default_factory=list)
    metadata: JsonObject = Field(default_factory=dict)


# These describe an agent, or are for the platform that the file was written for.
_PASSED_OVER = (
    "version",
    "author",
    "license",
    "tags",
    "framework",
    "runtime",
    "triggers",
    "processors",
    "initial_message",
)


def manifest_of(given: JsonObject, default_name: str = "agent", *, is_foreign: bool = False) -> Manifest:
    """In another platform's file, only a key that is close to one of ours is taken for a slip."""
    if "remix_of" in given:
        raise InvalidError("remix_of is not supported: an agent here has its own handler")
    name = next((given[key] for key in ("name", "unique_id", "title") if given.get(key)), default_name)
    ours = [*Manifest.model_fields, "model", "mcpServers"]
    # A limit or a guardrail at the top level would otherwise be taken for the other platform's, and be ignored.
    ours += [*RunLimits.model_fields.keys() - {"max_tokens"}, *Guardrails.model_fields]
    own = {key: value for key, value in given.items() if key not in (*_PASSED_OVER, "unique_id", "title")}
    kept = {key: value for key, value in own.items() if not is_foreign or _is_close(str(key), ours)}
    return parse(Manifest, kept | {"name": name})


def _is_close(key: str, known: list[str]) -> bool:
    return key.lower() in known or bool(get_close_matches(key, known, 1, 0.8))


def _refuse_tags(path: Path) -> None:
    """The reader takes a value with an unknown tag for null, which would lift a limit without a word."""
    import yaml

    for event in yaml.parse(decode(path.read_bytes())):
        if (tag := getattr(event, "tag", None) or "").startswith("!"):
            raise InvalidError(f"the tag {quoted(tag)} is not supported; write the value itself, or put it in quotes")


def read_manifest(folder: Path) -> Manifest:
    path = next((folder / name for name in FILE_NAMES if (folder / name).is_file()), None)
    if path is None:
        raise NotFoundError(f"{folder} holds no agent.yaml; `erstwhile new` makes an agent")
    given = read_yaml(path)
    try:
        _refuse_tags(path)
        expanded = expand({key: given[key] for key in _EXPANDED if key in given})
        return manifest_of(given | expanded, folder.name, is_foreign=path.name == FILE_NAMES[-1])
    except InvalidError as error:
        raise InvalidError(f"{path}: {error}") from None
