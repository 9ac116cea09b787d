"""The compact tool list, and the bound on every reply."""

import json
import re

import anyio
import pytest
from mcp import Client

from erstwhile.mcp import server_for
from erstwhile.text.terms import estimate_tokens
from tests.mcp.test_stdio import with_client
from tests.support import sample_arguments, sqlite_only

pytestmark = [pytest.mark.usefixtures("shell"), sqlite_only]

CURSOR = re.compile(r'\nMore follow: repeat the call with cursor "(.+)"\.$')


def size(result):
    """What a client would count if it gave the model both the text and the fields."""
    return estimate_tokens(result.content[0].text + json.dumps(result.structured_content, ensure_ascii=False))


def in_process(memory, scenario, tools):
    server = server_for(memory, [tools])

    async def main():
        async with Client(server) as client:
            return await scenario(client)

    return anyio.run(main)


async def pages(client, tool, **arguments):
    results = [await client.call_tool(tool, arguments)]
    while cursor := CURSOR.search(results[-1].content[0].text):
        results.append(await client.call_tool(tool, arguments | {"cursor": cursor[1]}))
    assert not any(result.is_error for result in results)
    return results


def test_the_compact_list_is_small_and_each_of_its_tools_replies_with_text_alone(keywords_only):
    id = keywords_only.remember("kiln")
    samples = sample_arguments(keywords_only.create_stream("Kiln").id, id)
    samples["experience_feedback"] = {"id": id, "helpful": True}

    async def scenario(client):
        listed = await client.list_tools()
        names = [name for name in samples if name in {tool.name for tool in listed.tools}]
        results = [await client.call_tool(name, samples[name]) for name in names]
        return listed, results, await client.call_tool("memory_remember", {"content": "x", "type": "decison"})

    listed, results, invalid = with_client(scenario, "--tools", "compact")
    assert len(json.dumps(listed.model_dump(mode="json", by_alias=True, exclude_none=True))) <= 8000
    assert len(results) == len(listed.tools) and not any(tool.output_schema for tool in listed.tools)
    assert [result for result in results if result.structured_content is not None or result.is_error] == []
    assert invalid.is_error and invalid.structured_content is None and '"decision"' in invalid.content[0].text


@pytest.mark.parametrize(("tools", "limit"), [("compact", 6000), ("memory", 25_000)])
def test_a_long_listing_and_a_long_record_are_read_whole_through_cursors(keywords_only, tools, limit):
    texts = [" ".join(f"Firing {number}-{line} reached cone 6." for line in range(250)) for number in range(30)]
    ids = [keywords_only.remember(text, type="document") for text in texts]
    manual = "".join(f'窯 {line}: "cone"\n' for line in range(2500))
    manual_id = keywords_only.remember(manual, type="code")

    async def scenario(client):
        return [
            await pages(client, "memory_list", type="document"),
            await pages(client, "memory_get", id=manual_id),
            await pages(client, "memory_list", type="code"),
            await pages(client, "memory_recall", query="firing", k=30),
            [await client.call_tool("memory_get", {"id": manual_id, "cursor": "next"})],
        ]

    listing, record, _, recalled, [bad_cursor] = replies = in_process(keywords_only, scenario, tools)
    assert max(size(result) for results in replies for result in results) < limit
    assert [line.split()[0] for page in listing for line in CURSOR.sub("", page.content[0].text).splitlines()] == ids
    assert json.loads("".join(CURSOR.sub("", page.content[0].text) for page in record))["content"] == manual
    assert all(id in "".join(page.content[0].text for page in recalled) for id in ids)
    assert bad_cursor.is_error and "cursor" in bad_cursor.content[0].text
    if tools == "memory":
        assert [episode["content"] for page in listing for episode in page.structured_content["episodes"]] == texts
        assert (record[0].structured_content["id"], record[0].structured_content["cut_fields"]) == (
            manual_id,
            ["content"],
        )


def test_a_write_keeps_its_id_a_huge_item_keeps_its_cursor_and_an_export_is_never_partial(keywords_only):
    text = "The kiln is electric. " * 4000
    id = keywords_only.remember(text)
    for key in ("a", "b"):
        keywords_only.call("kv_set", {"key": key, "value": text})

    async def scenario(client):
        pinned, first = await client.call_tool("memory_pin", {"id": id}), await client.call_tool("memory_export", {})
        exported = await client.call_tool("memory_export", {"cursor": first.structured_content["nextCursor"]})
        return pinned, exported, await pages(client, "kv_list")

    pinned, exported, values = in_process(keywords_only, scenario, "all")
    assert pinned.structured_content["id"] == id and pinned.structured_content["pinned"]
    assert exported.is_error and "erstwhile export" in exported.content[0].text
    assert len(values) == 2 and max(map(size, [pinned, *values])) < 25_000
