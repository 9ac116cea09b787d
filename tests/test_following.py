import threading

import anyio
import pytest

from erstwhile import AsyncMemory, InvalidError, Memory, NotFoundError
from tests.support import WordEmbedder


def note(memory, payload, swarm_id="s", **fields):
    return memory.append(swarm_id=swarm_id, event_type="e", emitting_agent_id="a", payload=payload, **fields)


def payloads(follower):
    return [event.payload for event in follower]


def test_following_starts_at_the_call(memory):
    note(memory, "before")
    by_swarm, tagged = memory.follow(swarm_id="s", idle_timeout=0), memory.follow(tags=["t"], idle_timeout=0)
    everything, not_yet = memory.follow(idle_timeout=0), memory.follow(swarm_id="new", idle_timeout=0)
    note(memory, "after")
    note(memory, "elsewhere", "new", tags=["t"])
    assert payloads(by_swarm) == ["after"]
    assert payloads(tagged) == payloads(not_yet) == ["elsewhere"]
    assert payloads(everything) == ["after", "elsewhere"]


def test_a_follower_can_reach_back_and_resume(memory):
    for number in range(4):
        note(memory, number)
    follower = memory.follow(swarm_id="s", last_count=2, idle_timeout=0)
    assert next(follower).payload == 2
    resume = follower.cursor
    for number in range(4, 8):
        note(memory, number)
    assert payloads(follower) == payloads(memory.follow(swarm_id="s", cursor=resume, idle_timeout=0)) == [3, 4, 5, 6, 7]
    assert payloads(memory.follow(swarm_id="s", cursor="0", idle_timeout=0)) == list(range(8))


def test_a_slow_follower_of_the_last_minutes_misses_nothing(memory, clock):
    follower = memory.follow(swarm_id="s", last_minutes=5, idle_timeout=0)
    note(memory, 1)
    clock.advance(hours=1)
    assert payloads(follower) == [1]


def test_following_an_unknown_stream_fails_at_once(memory):
    with pytest.raises(NotFoundError):
        memory.follow("mem_unknown")


def test_closing_the_memory_ends_a_waiting_follower(memory):
    follower = memory.follow()
    threading.Timer(0.2, memory.close).start()
    assert list(follower) == []


def test_async_memory_has_every_method():
    assert {name for name in vars(Memory) if name[0] != "_"} <= vars(AsyncMemory).keys()


def test_async_memory_works_off_the_event_loop(address):
    threads = set()

    class Watched(WordEmbedder):
        def embed(self, texts):
            threads.add(threading.current_thread())
            return super().embed(texts)

    async def scenario():
        async with AsyncMemory(address, embedder=Watched()) as memory:
            following = memory.follow(idle_timeout=0.2)
            async with anyio.create_task_group() as group:
                for number in range(5):
                    group.start_soon(memory.remember, f"kiln {number}")
            await memory.flush()
            assert len(await memory.recall("kiln")) == 5
            assert len([event async for event in following]) == 5
            assert sum([record["record"] == "episode" async for record in memory.export()]) == 5
            with pytest.raises(InvalidError):
                await memory.remember(" ")

    anyio.run(scenario)
    assert threads
    assert threading.current_thread() not in threads
