"""Over MCP, a Toolkit and ctx, a model erases by id only and never covers all scopes."""

import json
import os

import anyio
import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from erstwhile import agent
from erstwhile.integrations.toolkit import Toolkit
from tests.serving import bearer, in_thread
from tests.support import ERSTWHILE, contents, sqlite_only

DENIED = [
    ("memory_forget", {"since": "1970-01-01", "confirm": True}),
    ("memory_forget", {"scope": "a", "confirm": True}),
    ("memory_forget", {"id": None, "type": "message", "confirm": "true"}),
    ("memory_recall", {"query": "note", "all_scopes": True}),
    ("memory_list", {"all_scopes": "true"}),
    ("experience_clear", {"confirm": True, "all_scopes": 1}),
]


async def over_mcp(client, calls):
    schemas = {tool.name: tool.input_schema for tool in (await client.list_tools()).tools}
    return schemas, [(await client.call_tool(*call)).content[0].text for call in calls]


def by_stdio(memory, address, calls):
    async def main():
        server = StdioServerParameters(command=ERSTWHILE[0], args=[*ERSTWHILE[1:], "mcp"], env=dict(os.environ))
        async with Client(server) as client:
            return await over_mcp(client, calls)

    return anyio.run(main)


def by_http(memory, address, calls):
    async def main(server):
        async with (
            httpx2.AsyncClient(headers=bearer(server.key("default"))) as http,
            Client(streamable_http_client(f"{server.url}/mcp", http_client=http)) as client,
        ):
            return await over_mcp(client, calls)

    with in_thread(address) as server:
        return anyio.run(main, server)


def by_toolkit(memory, address, calls):
    kit = Toolkit(memory)
    answers = [
        kit.answer({"type": "tool_use", "id": "t", "name": name, "input": arguments}) for name, arguments in calls
    ]
    return {tool["name"]: tool["input_schema"] for tool in kit.anthropic()}, [answer["content"] for answer in answers]


def by_ctx(memory, address, calls):
    names = sorted({name for name, _ in calls})

    async def handler(ctx, input):
        schemas = {name: (await ctx.tools.schema(name))["function"]["parameters"] for name in names}
        return [schemas, [json.dumps(await ctx.tools.call(*call)) for call in calls]]

    return agent.run(agent.Agent.of(handler, tools={"allow": names}), memory=memory).output


@pytest.mark.parametrize("interface", [by_stdio, by_http, by_toolkit, by_ctx])
@sqlite_only
def test_a_model_erases_by_id_only(interface, shell, keywords_only, address):
    memory = keywords_only
    wrong, _ = memory.remember(["A wrong note.", "A shared note."])
    memory.remember("A private note.", scope="a")
    for scope in (None, "a"):
        memory.learn("Check the oven.", scope=scope)
    allowed = [("memory_forget", {"id": wrong}), ("experience_clear", {"confirm": True})]
    schemas, answers = interface(memory, address, [*DENIED, *allowed])
    assert ["denied" in answer for answer in answers] == [True] * len(DENIED) + [False, False]
    assert contents(memory.list(type="message", all_scopes=True).episodes) == ["A shared note.", "A private note."]
    assert [lesson.scope for lesson in memory.lessons(all_scopes=True) if "oven" in lesson.content] == ["a"]
    assert "all_scopes" not in json.dumps(schemas)
    assert set(schemas["memory_forget"]["properties"]) == {"id", "scope", "request_id"}


def test_a_scoped_toolkit_keeps_streams_to_its_scope(memory):
    theirs = memory.create_stream("Their diary", scope="b").id
    kit = Toolkit(memory, scope="a")

    def answer(name, **arguments):
        return kit.answer({"type": "tool_use", "id": "t", "name": name, "input": arguments})["content"]

    assert 'scope="a"' in answer("episodic_create_memory", title="My diary")
    assert "Their" not in answer("episodic_list_memories") + answer("episodic_get_memory", memoryId=theirs)
    assert "not_found" in answer("episodic_archive_memory", memoryId=theirs, scope="b")
