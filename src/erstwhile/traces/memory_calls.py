"""Leaving calls to Erstwhile's own tools out of what is learned. They are about the run, not part of its work."""

from bisect import bisect_left

from erstwhile.traces.results import word_list
from erstwhile.types.traces import Call, Edge, Trace

# Tools with general names, such as `kv_get`, may be an application's own, so they count only under our server's name.
_MEMORY_TOOLS = word_list("memory_tools")
_SERVER_PREFIXES = ("mcp__erstwhile__", "mcp_erstwhile_", "erstwhile_", "erstwhile/", "erstwhile-")


def is_memory_tool(tool: str) -> bool:
    name = tool.replace(".", "_")
    return name.rpartition("__")[2] in _MEMORY_TOOLS or name.startswith(_SERVER_PREFIXES)


def without_memory_calls(trace: Trace) -> Trace:
    """The trace as if those calls had not been made. A call that waited for one waits for what that one did."""
    indexes = [index for index, call in enumerate(trace.tool_graph) if not is_memory_tool(call.tool)]
    if len(indexes) == len(trace.tool_graph):
        return trace
    kept = {trace.tool_graph[index].id for index in indexes}
    parents: dict[str, list[str]] = {}
    calls: list[Call] = []
    for call in trace.tool_graph:
        direct = [id for id in call.depends_on if id in kept]
        inherited = [id for parent in call.depends_on if parent not in kept for id in parents.get(parent, ())]
        # Parallel calls in a conversation all waited for the same calls, so the ones that stay imply the rest.
        parents[call.id] = direct if direct and not trace.stated_graph else list(dict.fromkeys(direct + inherited))
        if call.id in kept:
            calls.append(call.model_copy(update={"depends_on": parents[call.id]}))
    control = [Edge(source=parent, target=call.id, kind="control") for call in calls for parent in call.depends_on]
    data = [edge for edge in trace.edges if edge.kind == "data" and {edge.source, edge.target} <= kept]
    dialogue = [turn.model_copy(update={"after": bisect_left(indexes, turn.after)}) for turn in trace.dialogue]
    return trace.model_copy(update={"tool_graph": calls, "edges": control + data, "dialogue": dialogue})
