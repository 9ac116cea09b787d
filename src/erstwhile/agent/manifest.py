"""agent.yaml: what an agent declares about itself, and what that allows its runs to call.

A child has only the permissions that its ancestors have.
"""

from collections.abc import Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from erstwhile.agent.values import parse_fields
from erstwhile.config_files import decode_yaml, expand, read_yaml
from erstwhile.errors import InvalidError, NotFoundError, quoted, suggestion
from erstwhile.filesystem.permissions import Denial
from erstwhile.types.base import Arguments, JsonObject, Name, OneOrMany, Tags, Text, from_json_text, parse
from erstwhile.types.runs import RUN_ID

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
    require_approval: Annotated[Tags, AfterValidator(_reject_variables)] = Field(default_factory=list)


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

    for event in yaml.parse(decode_yaml(path.read_bytes())):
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


STREAM_ARGUMENTS = ("memoryId", "memory_id", "stream")


def canonical_name(tool: str) -> str:
    """`family.tool` and `family_tool` name the same tool. Model endpoints accept only the second form."""
    return tool.replace(".", "_")


def _matches(tool: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(tool, canonical_name(pattern)) for pattern in patterns)


def _matches_any(pattern: str, tools: Sequence[str]) -> bool:
    return any(_matches(tool, [pattern]) for tool in tools)


def find_denial(
    tool: str, lineage: Sequence[Manifest], *, destructive: bool = False, as_member: bool = False
) -> Denial | None:
    """A member of ctx need not be on the allow list, but the deny list still applies."""
    for manifest in lineage:
        owner = "" if manifest is lineage[-1] else f" of the parent {quoted(manifest.name)}"
        allowed = manifest.tools.allow
        if _matches(tool, manifest.tools.deny):
            return Denial(f"{quoted(tool)} is in tools.deny{owner}", "tools.deny")
        if as_member:
            continue
        if destructive and tool not in map(canonical_name, allowed or ()):
            return Denial(f"{quoted(tool)} destroys data, and tools.allow{owner} doesn't name it", "destructive")
        if allowed is not None and not _matches(tool, allowed):
            return Denial(f"{quoted(tool)} is not in tools.allow{owner}", "tools.allow")
    return None


def requires_approval(tool: str, lineage: Sequence[Manifest]) -> bool:
    return any(_matches(tool, manifest.tools.require_approval) for manifest in lineage)


def check_approval_list(manifest: Manifest, tools: Sequence[str]) -> None:
    """Rejects a misspelt entry, which would let its tool run unchecked. A parent may also name a child's tool."""
    for pattern in manifest.tools.require_approval:
        is_similar = get_close_matches(canonical_name(pattern).lower(), tools, 1, 0.9)
        if not _matches_any(pattern, tools) and (is_similar or not manifest.agents):
            raise InvalidError(
                f"tools.require_approval names {quoted(pattern)}, which is not a tool; {suggestion(pattern, tools)}"
            )


def unmatched_patterns(manifest: Manifest, tools: Sequence[str]) -> list[str]:
    """The allow and deny patterns that match no tool, and so are probably misspelt."""
    patterns = [*(manifest.tools.allow or ()), *manifest.tools.deny]
    return [pattern for pattern in patterns if not _matches_any(pattern, tools)]


def check_deny_list(manifest: Manifest, tools: Sequence[str]) -> None:
    """Rejects a misspelt entry, which would deny nothing. An entry unlike every tool may name a child's tool."""
    for pattern in manifest.tools.deny:
        similar = get_close_matches(canonical_name(pattern).lower(), tools, 1, 0.9)
        if similar and not _matches_any(pattern, tools):
            raise InvalidError(
                f"tools.deny names {quoted(pattern)}, which is not a tool; did you mean {quoted(similar[0])}?"
            )


def restrict_arguments(arguments: JsonObject, run_id: str, scope: str | None, takes_scope: bool) -> JsonObject:
    """Restricts the arguments of a memory operation to the run's stream and scope."""
    batch = from_json_text(arguments.get("episodes"))
    episodes = [episode for episode in batch if isinstance(episode, dict)] if isinstance(batch, list) else []
    for fields in (arguments, *episodes):
        for name in STREAM_ARGUMENTS:
            if isinstance(stream := fields.get(name), str) and RUN_ID.fullmatch(stream) and stream != run_id:
                raise Denial(f"the stream {quoted(stream)} belongs to another run", "other_run")
        if isinstance(id := fields.get("id"), str) and RUN_ID.fullmatch(id):
            raise Denial("tools can't access the record of a run", "other_run")
        if scope is not None and fields.get("scope") not in (None, scope):
            raise Denial(f"this run is restricted to the scope {quoted(scope)}", "scope")
    return arguments | {"scope": scope} if takes_scope and scope is not None else arguments
