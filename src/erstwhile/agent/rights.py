"""What a run may call. A child has only what it and all its ancestors have."""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import Any

from erstwhile.agent.manifest import Manifest
from erstwhile.errors import InvalidError, quoted
from erstwhile.folder.bounds import Denial
from erstwhile.model.fields import JsonObject, from_json_text
from erstwhile.model.runs import RUN_ID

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
