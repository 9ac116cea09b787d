"""`erstwhile mcp --scope`, on a store and on a server."""

import json

import anyio
import pytest
from mcp import Client

from erstwhile.mcp import server_for
from tests.mcp.test_stdio import with_client
from tests.serving import in_thread
from tests.support import invoke, sqlite_only

pytestmark = [pytest.mark.usefixtures("shell"), sqlite_only]


def keeps_to_ada(memory):
    bobs = memory.remember("Bob's kiln is red.", scope="bob")
    memory.remember("Every kiln is hot.")

    async def scenario(client):
        async def call(name, **arguments):
            return (await client.call_tool(name, arguments)).content[0].text

        tools = (await client.list_tools()).tools
        assert '"scope":' not in json.dumps([tool.input_schema for tool in tools])
        assert "memory_export" not in [tool.name for tool in tools]
        await call("memory_remember", episodes=[{"content": "Ada's kiln is blue."}])
        found = await call("memory_recall", query="kiln")
        assert ("blue" in found, "hot" in found, "Bob" in found) == (True, True, False)
        assert "not_found" in await call("memory_get", id=bobs)
        assert "not_found" in await call("memory_forget", id=bobs)
        for arguments in ({"scope": "bob"}, {"all_scopes": True}):
            assert "denied" in await call("memory_recall", query="kiln", **arguments)
        assert "denied" in await call("memory_remember", episodes=[{"content": "Planted.", "scope": "bob"}])
        assert [episode.scope for episode in memory.list(all_scopes=True).episodes] == ["bob", None, "ada"]

    return scenario


def test_the_command_fixes_the_scope(keywords_only):
    with_client(keeps_to_ada(keywords_only), "--scope", "ada", "--tools", "memory,memory_export")


def test_the_scope_is_fixed_on_a_server_whose_key_has_none(address):
    async def main(memory):
        async with Client(server_for(memory, ["memory", "memory_export"], "ada")) as client:
            await keeps_to_ada(memory)(client)

    with in_thread(address) as server, server.memory() as memory:
        anyio.run(main, memory)
        assert memory.call("memory_export", fixed_scope="ada")["error"]["code"] == "denied"


def test_an_empty_scope_is_an_error():
    assert "scope" in invoke("mcp", "--scope", "", code=2).output
