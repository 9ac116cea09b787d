"""agent.yaml: what an agent declares about itself, its input and output, and what its runs may call.

A child has only what it and all its ancestors have.
"""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, AliasChoices, BeforeValidator, Field, model_validator

from erstwhile.config_files import expand, read_yaml
from erstwhile.errors import InvalidError, NotFoundError, quoted, suggestion
from erstwhile.filesystem.permissions import Denial
from erstwhile.text.decoding import decode
from erstwhile.types.base import Arguments, JsonObject, Name, OneOrMany, Tags, Text, from_json_text, parse
from erstwhile.types.runs import RUN_ID

_USUAL = ("type", "required", "default", "description", "items", "enum", "properties")
_TYPES = ("string", "number", "integer", "boolean", "array", "object", "null")


def declared(fields: object) -> JsonObject:
    """Each field's schema. A bare type stands for one."""
    from jsonschema import Draft202012Validator, SchemaError

    if not isinstance(fields, dict):
        raise ValueError("must map each field's name to its type")
    if fields.get("type") == "object" and isinstance(fields.get("properties"), dict):
        # A whole schema says by itself which fields are required.
        needed = fields.get("required") or []
        fields = {
            name: _plain(one) | {"required": name in needed} if isinstance(one, dict | str) else one
            for name, one in fields["properties"].items()
        }
    checked = {}
    for name, given in fields.items():
        field = {"type": given} if isinstance(given, str) else given or {}
        if not isinstance(field, dict) or not isinstance(name, str):
            raise ValueError(f"{quoted(name)} must have a type, as in {{type: string}}")
        if isinstance(type := field.get("type"), str) and type not in _TYPES:
            raise ValueError(f"{name}.type {quoted(type)} is unknown; {suggestion(type, _TYPES)}")
        if slips := [
            key
            for key in field
            if key not in _USUAL
            and get_close_matches(str(key), _USUAL, 1, 0.8)
            and key not in Draft202012Validator.VALIDATORS
        ]:
            raise ValueError(f"{name}.{slips[0]} is unknown; {suggestion(slips[0], _USUAL)}")
        try:
            Draft202012Validator.check_schema(_plain(field))
        except SchemaError as error:
            raise ValueError(f"{name} is no valid schema: {error.message}") from None
        checked[name] = field
    return checked


def _plain(field: Any) -> Any:
    """`required: true` on a field becomes its name in its parent's list."""
    if isinstance(field, str):
        return {"type": field}
    if not isinstance(field, dict):
        return field
    own = {key: value for key, value in field.items() if key != "required" or not isinstance(value, bool)}
    if isinstance(inner := own.get("properties"), dict):
        flagged = [name for name, one in inner.items() if isinstance(one, dict) and one.get("required") is True]
        own |= {"properties": {name: _plain(one) for name, one in inner.items()}} | (
            {"required": flagged} if flagged else {}
        )
    return own | ({"items": _plain(own["items"])} if "items" in own else {})


def schema(fields: JsonObject | None, *, required_by_default: bool = False) -> JsonObject:
    own = fields or {}
    required = [
        name
        for name, one in own.items()
        if one.get("required", required_by_default) not in (False, None)
        and "default" not in one
        and (required_by_default or one["required"] is True)
    ]
    return {"type": "object", "properties": {name: _plain(one) for name, one in own.items()}, "required": required}


def check(value: Any, against: JsonObject, what: str) -> None:
    """Raises, naming the first field that is wrong."""
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    if not isinstance(value, dict):
        fields = f" with {', '.join(against['properties'])}" if against.get("properties") else ""
        raise InvalidError(f"{what} must be an object{fields}, not {type(value).__name__}")
    if missing := [name for name in against.get("required", ()) if name not in value]:
        raise InvalidError(f"{what}.{missing[0]} is required; it has {', '.join(list(value)[:20]) or 'no fields'}")
    try:
        # With an empty registry, a reference is never fetched.
        error = best_match(Draft202012Validator(against, registry=Registry()).iter_errors(value))
    except Unresolvable as problem:
        raise InvalidError(f"the schema of {what} has a reference that leads nowhere: {problem}") from None
    if error:
        place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in error.absolute_path)
        is_type = error.validator == "type"
        said = (
            f"must be of the type {error.validator_value}, not {quoted(repr(error.instance))[1:-1]}"
            if is_type
            else f"is wrong: {error.message[:300]}"
        )
        raise InvalidError(f"{what}{place} {said}")


def checked_input(given: Any, fields: JsonObject | None) -> JsonObject:
    """With its defaults filled in."""
    unknown = [name for name in given if name not in fields] if fields is not None and isinstance(given, dict) else []
    if unknown:
        raise InvalidError(f"input {quoted(unknown[0])} is unknown; {suggestion(unknown[0], fields or ())}")
    defaults = {name: one["default"] for name, one in (fields or {}).items() if "default" in one}
    check(
        {name: value for name, value in defaults.items() if value is not None} | given
        if isinstance(given, dict)
        else given,
        schema(fields),
        "input",
    )
    return defaults | dict(given)


def check_output(output: Any, fields: JsonObject | None) -> None:
    """An output is required unless it says otherwise, so that a misspelt one is caught."""
    if fields:
        check(output, schema(fields, required_by_default=True), "output")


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
    inputs: Annotated[JsonObject, BeforeValidator(declared)] | None = None
    outputs: Annotated[JsonObject, BeforeValidator(declared)] | None = None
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


_NAMING_A_STREAM = ("memoryId", "memory_id", "stream")


def plain_name(tool: str) -> str:
    """`family.tool` and `family_tool` are one name. Models' endpoints take only the second."""
    return tool.replace(".", "_")


def _matches(tool: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(tool, plain_name(pattern)) for pattern in patterns)


def refusal(
    tool: str, lineage: Sequence[Manifest], *, destructive: bool = False, as_member: bool = False
) -> Denial | None:
    """A member of ctx needs no place on the allow list, but is no way round the deny list."""
    for manifest in lineage:
        whose = "" if manifest is lineage[-1] else f" of the parent {quoted(manifest.name)}"
        allowed = manifest.tools.allow
        if _matches(tool, manifest.tools.deny):
            return Denial(f"{quoted(tool)} is in tools.deny{whose}", "tools.deny")
        if as_member:
            continue
        if destructive and tool not in map(plain_name, allowed or ()):
            return Denial(f"{quoted(tool)} destroys data, and tools.allow{whose} doesn't name it", "destructive")
        if allowed is not None and not _matches(tool, allowed):
            return Denial(f"{quoted(tool)} is not in tools.allow{whose}", "tools.allow")
    return None


def idle_patterns(manifest: Manifest, tools: Sequence[str]) -> list[str]:
    """Those that match no tool, and so are most likely misspelt."""
    return [
        one
        for one in [*(manifest.tools.allow or ()), *manifest.tools.deny]
        if not any(_matches(tool, [one]) for tool in tools)
    ]


def check_deny_list(manifest: Manifest, tools: Sequence[str]) -> None:
    """A misspelt entry would deny nothing. One that is unlike every tool here may name a child's tool."""
    for pattern in manifest.tools.deny:
        near = get_close_matches(plain_name(pattern).lower(), tools, 1, 0.9)
        if near and not any(_matches(tool, [pattern]) for tool in tools):
            raise InvalidError(f"tools.deny names {quoted(pattern)}, which is no tool; did you mean {quoted(near[0])}?")


def confined(arguments: JsonObject, run_id: str, scope: str | None, takes_scope: bool) -> JsonObject:
    """The arguments of one of our operations, kept to the run's own stream and scope."""
    for fields in _levels(arguments):
        for name in _NAMING_A_STREAM:
            if isinstance(stream := fields.get(name), str) and RUN_ID.fullmatch(stream) and stream != run_id:
                raise Denial(f"the stream {quoted(stream)} belongs to another run", "other_run")
        if isinstance(id := fields.get("id"), str) and RUN_ID.fullmatch(id):
            raise Denial("the record of a run is not open to tools", "other_run")
        if scope is not None and fields.get("scope") not in (None, scope):
            raise Denial(f"this run is kept to the scope {quoted(scope)}", "scope")
    return arguments | {"scope": scope} if takes_scope and scope is not None else arguments


def _levels(arguments: JsonObject) -> Iterator[JsonObject]:
    yield arguments
    batch: Any = from_json_text(arguments.get("episodes"))
    yield from (one for one in (batch if isinstance(batch, list) else ()) if isinstance(one, dict))
