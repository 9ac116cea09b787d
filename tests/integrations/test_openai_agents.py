import asyncio
import json
import threading

import pytest
from agents import Agent, RunConfig, Runner, SessionSettings, SQLiteSession, function_tool
from agents.testing import ScriptedModel, assistant_message, function_call

from erstwhile.integrations.openai_agents import ErstwhileSession
from tests.support import sqlite_only


def messages(*texts):
    return [{"role": "user", "content": text} for text in texts]


@function_tool
def stock(item: str) -> str:
    return f"3 of {item}"


async def converse(open_session):
    """What the model was sent, and what the session then holds."""
    steps = [function_call("stock", {"item": "thé"}, call_id="c1"), assistant_message("3."), assistant_message("Yes.")]
    model = ScriptedModel([[step] for step in steps])
    agent = Agent(name="shop", model=model, tools=[stock])
    for prompt in ("How much tea?", "Sure?"):
        await Runner.run(agent, prompt, session=open_session(), run_config=RunConfig(tracing_disabled=True))
    return [call.input for call in model.calls], await open_session().get_items()


@sqlite_only
def test_the_runner_sees_the_same_history_on_a_server_as_with_the_sdks_own_session(server):
    theirs = SQLiteSession("chat")
    with server.memory() as memory:
        sent, held = asyncio.run(converse(lambda: ErstwhileSession("chat", memory)))
    assert (sent, held) == asyncio.run(converse(lambda: theirs)) and len(held) == 6
    theirs.close()


@sqlite_only
def test_private_text_is_left_out_of_a_session_that_is_stored_in_pieces(open_memory):
    session = ErstwhileSession("chat", open_memory(config={"limits": {"content_bytes": 300}}))
    texts = ["A <private> tag", "ends at </private>.", "x" * 200, f"PIN <private>{'4' * 200}</private>", "Next."]
    asyncio.run(session.add_items(messages(*texts)))
    assert asyncio.run(session.get_items()) == messages(*texts[:3], "PIN [private]", "Next.")


def test_items_come_back_exactly_whatever_their_size(memory):
    items = [*messages("\0\ud800 é\\", '"' * 700_000), {"z": None, "a": [1.0, 2**70, {}], "password": "hunter2"}]
    session = ErstwhileSession("chat", memory)
    asyncio.run(session.add_items(items))
    assert json.dumps(asyncio.run(session.get_items())) == json.dumps(items)


def test_limits_pops_and_clearing_reach_one_session_alone(memory):
    async def scenario():
        session = ErstwhileSession("chat", memory)
        others = [ErstwhileSession("chat2", memory), ErstwhileSession("chat", memory, scope="ada")]
        for each_session in (session, *others):
            for batch in ("ab", "", "cde"):
                await each_session.add_items(messages(*batch))
        for limit, texts in ((0, ""), (2, "de"), (4, "bcde"), (9, "abcde")):
            assert await session.get_items(limit) == messages(*texts)
        assert await ErstwhileSession(
            "chat", memory, session_settings=SessionSettings(limit=1)
        ).get_items() == messages("e")
        assert [await session.pop_item() for _ in range(4)] == messages(*"edcb")
        await session.clear_session()
        assert (await session.get_items(), await session.pop_item()) == ([], None)
        assert [await each_session.get_items() for each_session in others] == [messages(*"abcde")] * 2
        await others[0].clear_session()

    asyncio.run(scenario())
    assert [item["value"] for item in memory.call("kv_list", {"namespace": "openai-agents"})["items"]] == [[], []]


def test_writers_at_once_lose_nothing_and_never_interleave(open_memory):
    async def scenario():
        sessions = [ErstwhileSession("chat", open_memory()) for _ in range(4)]
        await asyncio.gather(*(each_session.add_items(messages(n, n)) for n, each_session in enumerate(sessions)))
        held = [item["content"] for item in await sessions[0].get_items()]
        assert held[::2] == held[1::2] and sorted(held[::2]) == [0, 1, 2, 3]
        popped = await asyncio.gather(*(each_session.pop_item() for each_session in sessions * 2))
        assert sorted(item["content"] for item in popped) == sorted(held)

    asyncio.run(scenario())


@sqlite_only
def test_settings_may_be_a_mapping(memory):
    session = ErstwhileSession("chat", memory, session_settings={"limit": 2})
    asyncio.run(session.add_items(messages(*"abc")))
    assert asyncio.run(session.get_items()) == messages(*"bc")


@sqlite_only
@pytest.mark.parametrize("awaits_the_write", [False, True])
def test_a_cancelled_write_does_not_come_back_after_clearing(memory, monkeypatch, awaits_the_write):
    call, has_begun, is_cleared = memory.call, threading.Event(), threading.Event()

    def slow_first_call(*arguments):
        if not has_begun.is_set():
            has_begun.set()
            is_cleared.wait(0.2)
        return call(*arguments)

    async def scenario():
        session = ErstwhileSession("chat", memory)
        write = asyncio.create_task(session.add_items(messages("late")))
        await asyncio.to_thread(has_begun.wait)
        write.cancel()
        if awaits_the_write:
            await asyncio.wait([write])
        await (ErstwhileSession("chat", memory) if awaits_the_write else session).clear_session()
        is_cleared.set()
        await asyncio.sleep(0.1)
        await asyncio.wait([write])
        return write.cancelled(), await session.get_items()

    monkeypatch.setattr(memory, "call", slow_first_call)
    assert asyncio.run(scenario()) == (True, [])
