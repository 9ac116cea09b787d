"""Which tools a run may call, and with which arguments. A child has only the permissions that its ancestors have."""

from collections.abc import Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase

from erstwhile.agent.manifest import Manifest
from erstwhile.errors import InvalidError, quoted
from erstwhile.filesystem.permissions import Denial
from erstwhile.types.base import JsonObject, from_json_text
from erstwhile.types.runs import RUN_ID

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
