"""agent.yaml: what an agent declares about itself, its input and output, its tools and its limits."""

from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from erstwhile.agent.schemas import parse_fields
from erstwhile.config_files import expand, read_yaml
from erstwhile.errors import InvalidError, NotFoundError, quoted
from erstwhile.text.decoding import decode
from erstwhile.types.base import Arguments, JsonObject, Name, OneOrMany, Tags, Text, parse

FILE_NAMES = ("agent.yaml", "agent.yml", "codeboltagent.yaml")
_KEYS_WITH_VARIABLES = ("mcp_servers", "default_model")
# These keys only describe an agent, or belong to the platform that the file was written for.
_IGNORED_KEYS = (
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

Texts = Annotated[list[Text], OneOrMany]


def _reject_variables(patterns: list[str]) -> list[str]:
    """Rejects a pattern that contains a variable, since it would match nothing and so restrict nothing."""
    if invalid := next((pattern for pattern in patterns if "${" in pattern), None):
        raise ValueError(f"holds {quoted(invalid)}, but variables are not expanded here; write the value itself")
    return patterns


def _path_pattern(pattern: str) -> str:
    """Rewrites or rejects the forms that silently match nothing in .gitignore syntax."""
    negation, body = ("!", pattern[1:]) if pattern.startswith("!") else ("", pattern)
    if body.startswith("~/") or ".." in body.split("/"):
        raise ValueError(f"{quoted(pattern)} can never match; write it relative to the run's folder, as in .gitignore")
    if body in (".", "./"):
        return f"{negation}*"
    return negation + (body[1:] if body.startswith("./") else body)


PathPatterns = Annotated[
    list[Annotated[Text, AfterValidator(_path_pattern)]], OneOrMany, AfterValidator(_reject_variables)
]


class ToolPermissions(Arguments):
    allow: Tags | None = None
    deny: Annotated[Tags, AfterValidator(_reject_variables)] = Field(default_factory=list)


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


def _unwrap(field: str) -> BeforeValidator:
    """Accepts `{field: value}` in place of the value."""
    return BeforeValidator(lambda value: value.get(field, value) if isinstance(value, dict) else value)


class _When(Arguments):
    task_contains: Texts


class _Then(Arguments):
    always_include: list[Annotated[Text, _unwrap("path")]] = Field(default_factory=list)
    exclude: list[Annotated[Text, _unwrap("path"), AfterValidator(_path_pattern)]] = Field(default_factory=list)
    boost: list[Annotated[Text, _unwrap("kg_entity")]] = Field(default_factory=list)


class Rule(Arguments):
    name: Name | None = None
    text: Text | None = None
    when: _When | None = None
    then: _Then = Field(default_factory=_Then)

    def applies_to(self, task: str) -> bool:
        return self.when is None or any(words.casefold() in task.casefold() for words in self.when.task_contains)


def _agents_by_name(agents: object) -> object:
    return {Path(str(path)).name: path for path in agents} if isinstance(agents, list) else agents


class Manifest(Arguments):
    name: Name
    description: str = ""
    entrypoint: Name = "agent.py"
    default_model: Name | None = None
    default_temperature: float | None = None
    default_max_tokens: int | None = Field(None, ge=1)
    inputs: Annotated[JsonObject, BeforeValidator(parse_fields)] | None = None
    outputs: Annotated[JsonObject, BeforeValidator(parse_fields)] | None = None
    tools: Annotated[
        ToolPermissions, BeforeValidator(lambda value: {"allow": value} if isinstance(value, list) else value)
    ] = Field(default_factory=ToolPermissions)
    guardrails: Guardrails = Field(default_factory=Guardrails)
    limits: RunLimits = Field(default_factory=RunLimits)
    mcp_servers: dict[Name, McpServer] = Field(default_factory=dict)
    agents: Annotated[dict[Name, Text], BeforeValidator(_agents_by_name)] = Field(default_factory=dict)
    rules: list[
        Annotated[Rule, BeforeValidator(lambda value: {"text": value} if isinstance(value, str) else value)]
    ] = Field(default_factory=list)
    metadata: JsonObject = Field(default_factory=dict)


def parse_manifest(fields: JsonObject, default_name: str = "agent", *, is_foreign: bool = False) -> Manifest:
    """In another platform's file an unknown key is ignored, unless it looks like a misspelling of a known key."""
    if "remix_of" in fields:
        raise InvalidError("remix_of is not supported: each agent needs its own handler")
    name_keys = ("name", "unique_id", "title") if is_foreign else ("name",)
    name = next((fields[key] for key in name_keys if fields.get(key)), default_name)
    fields = {key: value for key, value in fields.items() if key not in _IGNORED_KEYS}
    if is_foreign:
        # Limits and guardrails count as known, so that one misplaced at the top level is reported, not ignored.
        known = [*Manifest.model_fields, *RunLimits.model_fields.keys() - {"max_tokens"}, *Guardrails.model_fields]
        fields = {key: value for key, value in fields.items() if _is_close(str(key), known)}
    return parse(Manifest, fields | {"name": name})


def _is_close(key: str, known: list[str]) -> bool:
    return key.lower() in known or bool(get_close_matches(key, known, 1, 0.8))


def _reject_tags(path: Path) -> None:
    """The YAML reader treats a value with an unknown tag as null, which would silently remove a limit."""
    import yaml

    for event in yaml.parse(decode(path.read_bytes())):
        if (tag := getattr(event, "tag", None) or "").startswith("!"):
            raise InvalidError(f"the tag {quoted(tag)} is not supported; write the value itself, or put it in quotes")


def read_manifest(folder: Path) -> Manifest:
    path = next((folder / name for name in FILE_NAMES if (folder / name).is_file()), None)
    if path is None:
        raise NotFoundError(f"{folder} holds no agent.yaml; `erstwhile new` creates an agent")
    fields = read_yaml(path)
    try:
        _reject_tags(path)
        expanded = expand({key: fields[key] for key in _KEYS_WITH_VARIABLES if key in fields})
        return parse_manifest(fields | expanded, folder.name, is_foreign=path.name == FILE_NAMES[-1])
    except InvalidError as error:
        raise InvalidError(f"{path}: {error}") from None
