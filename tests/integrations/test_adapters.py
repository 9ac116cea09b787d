"""Each adapter with its real library, judged by what reaches the model and what is stored."""

import asyncio
import json
import os
import runpy
import threading
from functools import partial
from pathlib import Path

import agents
import anthropic
import openai
import pydantic_ai
import pytest
from agents.extensions.handoff_filters import remove_all_tools
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain.agents.structured_output import ToolStrategy
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from pydantic import BaseModel

from erstwhile import InvalidError
from erstwhile.integrations.adapter import SHARED
from erstwhile.integrations.langchain import ErstwhileMiddleware
from erstwhile.integrations.model_clients import ClientWrapper
from erstwhile.integrations.openai_agents import ErstwhileRunner
from erstwhile.integrations.pydantic_ai import ErstwhileCapability
from erstwhile.types.traces import trace_of
from tests import templates
from tests.integrations.scripted_models import Script, halves, langchain_model, provider, pydantic_model
from tests.support import NO_MODEL, ROOT, contents, eventually, sqlite_only

pytestmark = sqlite_only

PROMPT = "You are a cook."
ALLERGY = "I am allergic to peanuts."
DINNER = "What should I cook tonight?"
STOCK = ("stock", {"item": "rice"})


def stock(item: str) -> str:
    """Counts an item."""
    return f"3 of {item}" if item.islower() else "Error: item names must be lowercase"


class Dish(BaseModel):
    name: str


@pytest.fixture(scope="module")
def served():
    script = Script()
    with provider(script) as options:
        yield script, options


@pytest.fixture
def script(served):
    served[0].__init__()
    return served[0]


@pytest.fixture
def options(served, script):
    return served[1]


@pytest.fixture
def client(options):
    with openai.OpenAI(**options) as client:
        yield client


@pytest.fixture
def memory(keywords_only):
    return keywords_only


async def awaited(result):
    return await result if hasattr(result, "__await__") else result


async def listed(stream):
    return [event async for event in stream] if hasattr(stream, "__aiter__") else list(stream)


# Each of these sets up an agent, as a function from a user, a text and the history to the new history.


def langchain(memory, script, options, mode):
    middleware = ErstwhileMiddleware(memory, scope=lambda runtime: runtime.context["user"], timeout=60)
    agent = create_agent(langchain_model(script), [stock], system_prompt=PROMPT, middleware=[middleware])
    return partial(invoke, agent, mode)


def langgraph(memory, script, options, mode):
    middleware = ErstwhileMiddleware(memory, scope=lambda runtime: runtime.context["user"], timeout=60)
    model = (lambda state: [("system", PROMPT), *state["messages"]]) | middleware.wrap(langchain_model(script))
    builder = StateGraph(MessagesState).add_node("model", model | (lambda reply: {"messages": [reply]}))
    builder.add_node("tools", ToolNode([stock])).add_edge(START, "model").add_edge("tools", "model")
    return partial(invoke, builder.add_conditional_edges("model", tools_condition).compile(), mode)


async def invoke(graph, mode, user, text, history):
    given = {"input": {"messages": [*history, ("user", text)]}, "context": {"user": user}}
    if "stream" not in mode:
        return (await awaited((graph.invoke if mode == "sync" else graph.ainvoke)(**given)))["messages"]
    events = await listed(
        (graph.stream if mode == "stream" else graph.astream)(**given, stream_mode=["messages", "values"])
    )
    messages = events[-1][1]["messages"]
    # The answer arrives once, in the model's own pieces.
    pieces = [event[0].text for kind, event in events if kind == "messages" and event[0].type != "tool"]
    assert tuple(filter(None, pieces)) == halves(messages[-1].text)
    return messages


def openai_agents(memory, script, options, mode):
    runner = ErstwhileRunner(memory, scope=lambda context: context["user"], timeout=60)
    model = agents.OpenAIResponsesModel("m", openai.AsyncOpenAI(**options))
    agent = agents.Agent(name="cook", instructions=PROMPT, model=model, tools=[agents.function_tool(stock)])

    async def say(user, text, history):
        run = runner.run_streamed if mode == "stream" else runner.run
        given = {"context": {"user": user}, "run_config": agents.RunConfig(tracing_disabled=True)}
        result = await awaited(run(agent, [*history, {"role": "user", "content": text}], **given))
        if mode == "stream":
            await listed(result.stream_events())
        return result.to_input_list()

    return say


def pydantic(memory, script, options, mode):
    capability = ErstwhileCapability(memory, scope=lambda ctx: ctx.deps, timeout=60)
    agent = pydantic_ai.Agent(pydantic_model(script), instructions=PROMPT, tools=[stock], capabilities=[capability])

    async def say(user, text, history):
        if mode == "async":
            return (await agent.run(text, deps=user, message_history=history)).all_messages()
        async with agent.run_stream(text, deps=user, message_history=history) as result:
            await result.get_output()
        return result.all_messages()

    return say


def wrapped(memory, options, mode, sync_class, async_class):
    wrapper = ClientWrapper(memory, scope=lambda request: request["metadata"]["user_id"], timeout=60)
    return wrapper.wrap((async_class if "async" in mode else sync_class)(**options)).with_options(timeout=60)


async def request(resource, mode, final, user, **body):
    body |= {"model": "m", "metadata": {"user_id": user}}
    if "stream" not in mode:
        return await awaited(resource.create(**body))
    if "async" in mode:
        async with resource.stream(**body) as stream:
            return await getattr(stream, final)()
    with resource.stream(**body) as stream:
        return getattr(stream, final)()


def chat_completions(memory, script, options, mode):
    resource = wrapped(memory, options, mode, openai.OpenAI, openai.AsyncOpenAI).chat.completions

    async def say(user, text, history):
        history = [*(history or [{"role": "system", "content": PROMPT}]), {"role": "user", "content": text}]
        while True:
            reply = (await request(resource, mode, "get_final_completion", user, messages=history)).choices[0].message
            history.append(reply)
            if not reply.tool_calls:
                return history
            for call in reply.tool_calls:
                result = stock(**json.loads(call.function.arguments))
                history.append({"role": "tool", "tool_call_id": call.id, "content": result})

    return say


def responses(memory, script, options, mode):
    resource = wrapped(memory, options, mode, openai.OpenAI, openai.AsyncOpenAI).responses

    async def say(user, text, history):
        history = [*history, {"role": "user", "content": text}]
        while True:
            (item,) = (
                await request(resource, mode, "get_final_response", user, input=history, instructions=PROMPT)
            ).output
            history.append(item)
            if item.type == "message":
                return history
            result = stock(**json.loads(item.arguments))
            history.append({"type": "function_call_output", "call_id": item.call_id, "output": result})

    return say


def anthropic_messages(memory, script, options, mode):
    resource = wrapped(memory, options, mode, anthropic.Anthropic, anthropic.AsyncAnthropic).messages

    async def say(user, text, history):
        history = [*history, {"role": "user", "content": text}]
        while True:
            reply = await request(
                resource, mode, "get_final_message", user, messages=history, system=PROMPT, max_tokens=9
            )
            history.append({"role": "assistant", "content": reply.content})
            if (block := reply.content[0]).type == "text":
                return history
            result = {"type": "tool_result", "tool_use_id": block.id, "content": stock(**block.input)}
            history.append({"role": "user", "content": [result]})

    return say


MODES = {
    langchain: ["sync", "async", "async stream"],
    langgraph: ["sync", "async", "stream"],
    openai_agents: ["async", "stream"],
    pydantic: ["async", "stream"],
    **dict.fromkeys([chat_completions, responses, anthropic_messages], ("sync", "async", "stream", "async stream")),
}


def stored(memory, scope="ada"):
    """A scope's messages, and its current traces."""
    episodes = [episode for episode in memory.list(all_scopes=True).episodes if episode.scope == scope]
    messages = [(episode.author, episode.content) for episode in episodes if episode.type == "message"]
    return messages, [trace for episode in episodes if not episode.replaced_by and (trace := trace_of(episode))]


@pytest.mark.parametrize(("set_up", "mode"), [(set_up, mode) for set_up, modes in MODES.items() for mode in modes])
def test_a_second_conversation_gets_what_its_user_said_in_the_first(memory, script, options, caplog, set_up, mode):
    async def scenario():
        say = set_up(memory, script, options, mode)
        await say("ada", ALLERGY, [])
        script.replies += [STOCK, "Rice.", "Enjoy."]
        history = await say("ada", "Thanks.", await say("ada", DINNER, []))
        assert not caplog.records
        await say("bob", DINNER, [])
        await say(None, "I live in Leeds.", [])
        return history

    history = asyncio.run(scenario())
    first, *adas, bobs, anonymous = script.prompts
    assert first == bobs == anonymous == PROMPT
    assert [(prompt.startswith(PROMPT), prompt.count(ALLERGY), DINNER in prompt) for prompt in adas] == [
        (True, 1, False)
    ] * 3
    assert "erstwhile-memory" not in str([history, script.sent])
    messages, (trace,) = stored(memory)
    assert [text for _, text in messages] == [ALLERGY, "Noted.", DINNER, "Rice.", "Thanks.", "Enjoy."]
    assert [author for author, _ in messages] == ["user", "assistant"] * 3
    assert (trace.goal, trace.outcome, len(trace.retrieval_ids)) == (DINNER, "success", 1)
    assert [(call.tool, call.args, call.result) for call in trace.tool_graph] == [(*STOCK, "3 of rice")]
    assert stored(memory, None) == ([], []) and "needs a user's id" in caplog.text


@pytest.mark.parametrize("path", sorted((ROOT / "examples" / "adapters").glob("*.py")), ids=lambda path: path.stem)
def test_an_example_remembers_its_user(path, script, options, new_address):
    Path(os.environ["ERSTWHILE_CONFIG"]).write_text(json.dumps(NO_MODEL | {"background": False}))
    templates.initialize(str(Path("memory.db").absolute()))
    model = {
        "langchain_agent": lambda: langchain_model(script),
        "langgraph_graph": lambda: langchain_model(script),
        "openai_agent": lambda: agents.OpenAIResponsesModel("m", openai.AsyncOpenAI(**options)),
        "pydantic_agent": lambda: pydantic_model(script),
        "openai_client": lambda: openai.OpenAI(**options),
        "anthropic_client": lambda: anthropic.Anthropic(**options),
    }[path.stem]()
    chat = runpy.run_path(str(path))["chat"]
    assert [chat(model, "ada", text) for text in (ALLERGY, DINNER)] == ["Noted."] * 2
    assert ALLERGY in script.prompts[1] and len(path.read_text().splitlines()) < 30


def ask(client, *texts, **options):
    roles = ("user", "assistant") * len(texts)
    messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]
    return client.chat.completions.create(model="m", messages=messages, **options)


def test_only_the_developer_can_choose_the_shared_memory(memory, client):
    for scope in (None, "", " "):
        with pytest.raises(InvalidError, match="SHARED"):
            ClientWrapper(memory, scope=scope)
    ask(ClientWrapper(memory, scope=SHARED).wrap(client), "Ours.")
    ask(ClientWrapper(memory, scope=0).wrap(ClientWrapper(memory, scope="ada").wrap(client)), "Mine.")
    ask(client, "Nobody's.")
    episodes = memory.list(all_scopes=True, author="user").episodes
    assert [(episode.scope, episode.content) for episode in episodes] == [(None, "Ours."), ("0", "Mine.")]


def test_the_agent_carries_on_when_memory_fails(memory, client, caplog):
    client = ClientWrapper(memory, scope="ada").wrap(client)
    memory.close()
    assert ask(client, ALLERGY).choices[0].message.content == "Noted."
    assert [(record.levelname, "closed" in record.message) for record in caplog.records] == [("WARNING", True)] * 2


def test_the_agent_does_not_wait_for_a_slow_memory_whose_write_still_completes(memory, client, caplog, monkeypatch):
    is_released = threading.Event()

    def held(method, *arguments, **options):
        is_released.wait()
        return method(*arguments, **options)

    for name in ("brief", "add_messages"):
        monkeypatch.setattr(memory, name, partial(held, getattr(memory, name)))
    try:
        reply = ask(ClientWrapper(memory, scope="ada", timeout=0.01).wrap(client), ALLERGY)
        assert reply.choices[0].message.content == "Noted." and caplog.text.count("is slow") == 2
    finally:
        is_released.set()
    eventually(lambda: len(stored(memory)[0]) == 2)


@pytest.mark.parametrize("uses_a_tool", [True, False])
def test_an_outcome_credits_what_was_injected(memory, script, uses_a_tool):
    memory.learn("Rinse the rice before you cook it.", when_to_use="Cooking rice")
    middleware = ErstwhileMiddleware(memory, scope="ada", timeout=60)
    script.replies += [STOCK] * uses_a_tool
    create_agent(langchain_model(script), [stock], middleware=[middleware]).invoke({"messages": "Cook the rice."})
    assert all("Rinse" in prompt for prompt in script.prompts)
    assert [(lesson.helpful, lesson.harmful) for lesson in memory.lessons()] == [(uses_a_tool, 0)]
    assert middleware.set_outcome("failure") and middleware.set_outcome("failure")
    assert [(lesson.helpful, lesson.harmful) for lesson in memory.lessons()] == [(0, 1)]
    assert [trace.outcome for trace in stored(memory)[1]] == ["failure"] * uses_a_tool
    assert not middleware.set_outcome("success", scope="bob")
    with pytest.raises(InvalidError, match='"success"'):
        middleware.set_outcome("sucess")


def test_an_outcome_stays_when_the_history_is_sent_again_and_a_forgotten_trace_stays_forgotten(memory):
    history = [
        {"role": "user", "content": DINNER},
        {"role": "assistant", "tool_calls": [{"id": "c", "name": "stock", "args": {}}]},
        {"role": "tool", "tool_call_id": "c", "content": "3"},
    ]
    for outcome in ("success", "failure", "success", None):
        memory.add_messages(history, "ada", outcome=outcome)
    memory.add_messages([*history, {"role": "user", "content": "Thanks."}], "ada", outcome="failure")
    assert [trace.outcome for trace in stored(memory)[1]] == ["success"]
    memory.forget(memory.list(scope="ada", type="event").episodes[-1].id, scope="ada")
    for outcome in (None, "partial"):
        memory.add_messages(history, "ada", outcome=outcome)
    assert stored(memory)[1] == []


def test_a_failed_call_brings_the_known_fix_and_is_no_success(memory, script):
    error = "item names must be lowercase"
    calls = [{"tool": "stock", "args": {"item": "Tea"}, "error": error}, {"tool": "stock", "args": {"item": "tea"}}]
    memory.record(goal="Count the tea.", tool_graph=calls, outcome="success", scope="ada")
    script.replies += [("stock", {"item": "Rice"})]
    asyncio.run(langchain(memory, script, None, "sync")("ada", DINNER, []))
    assert ["lowercase" in prompt for prompt in script.prompts] == [False, True]
    assert stored(memory)[1][-1].outcome == "unknown"


def test_a_trimmed_history_gets_back_what_it_lost_and_is_not_stored_twice(memory, script, client):
    client = ClientWrapper(memory, scope="ada", conversation="chat", timeout=60).wrap(client)
    script.replies += ["Noted.", "Rice.", "Yes."]
    ask(client, ALLERGY)
    ask(client, ALLERGY, "Noted.", DINNER)
    ask(client, DINNER, "Rice.", "With a satay sauce?")
    assert [ALLERGY in prompt for prompt in script.prompts] == [False, False, True]
    assert len(stored(memory)[0]) == 6


def test_a_history_that_the_provider_holds_keeps_its_brief_and_makes_one_trace(memory, script, client):
    memory.add_messages([("user", ALLERGY)], "ada")
    create = partial(ClientWrapper(memory, scope="ada", timeout=60).wrap(client).responses.create, model="m")
    script.replies.append(STOCK)
    first = create(input=[{"type": "item_reference", "id": "x"}, {"role": "user", "content": DINNER}])
    result = {"type": "function_call_output", "call_id": first.output[0].call_id, "output": "3"}
    create(input=[result], previous_response_id=first.id)
    assert script.prompts[0] == script.prompts[1] and ALLERGY in script.prompts[1]
    assert [(trace.goal, trace.outcome) for trace in stored(memory)[1]] == [(DINNER, "success")]


def test_a_stream_keeps_its_class_and_is_stored_if_the_caller_stops_at_its_end(memory, client):
    with ask(ClientWrapper(memory, scope="ada", timeout=60).wrap(client), ALLERGY, stream=True) as stream:
        assert isinstance(stream, openai.Stream) and any(chunk.choices[0].finish_reason for chunk in stream)
    assert stored(memory)[0] == [("user", ALLERGY), ("assistant", "Noted.")]


def test_a_stream_that_is_read_with_next_is_stored(memory, client, options):
    async def read(stream):
        async with await stream as events:
            while not (await anext(events)).choices[0].finish_reason:
                pass

    asyncio.run(
        read(
            ask(ClientWrapper(memory, scope="bob", timeout=60).wrap(openai.AsyncOpenAI(**options)), DINNER, stream=True)
        )
    )
    with ask(ClientWrapper(memory, scope="ada", timeout=60).wrap(client), DINNER, stream=True) as stream:
        while not next(stream).choices[0].finish_reason:
            pass
    assert stored(memory)[0] == stored(memory, "bob")[0] == [("user", DINNER), ("assistant", "Noted.")]


@pytest.mark.parametrize("input_filter", [None, remove_all_tools])
def test_a_handoff_keeps_the_brief_and_makes_one_trace(memory, script, options, caplog, input_filter):
    memory.add_messages([("user", ALLERGY)], "ada")
    model = agents.OpenAIResponsesModel("m", openai.AsyncOpenAI(**options))
    cook = agents.Agent(name="cook", instructions=PROMPT, model=model, tools=[agents.function_tool(stock)])
    handoffs = [agents.handoff(cook, input_filter=input_filter)]
    desk = agents.Agent(name="desk", instructions="Pass it on.", model=model, handoffs=handoffs)
    script.replies += [("transfer_to_cook", {}), STOCK, "Rice."]
    runner = ErstwhileRunner(memory, scope="ada", timeout=60)
    assert asyncio.run(runner.run(desk, DINNER, run_config={"tracing_disabled": True})).last_agent is cook
    assert [(prompt.startswith(PROMPT), prompt.count(ALLERGY)) for prompt in script.prompts] == [
        (False, 1),
        (True, 1),
        (True, 1),
    ]
    messages, (trace,) = stored(memory)
    assert messages[1:] == [("user", DINNER), ("assistant", "Rice.")] and not caplog.records
    assert (trace.tool_graph[-1].result, trace.outcome, len(trace.retrieval_ids)) == ("3 of rice", "success", 1)


def test_a_handoff_that_nests_its_history_does_not_store_the_summary(memory, script, options):
    model = agents.OpenAIResponsesModel("m", openai.AsyncOpenAI(**options))
    memory.add_messages([("user", ALLERGY)], "ada")
    desk = agents.Agent(name="desk", model=model, handoffs=[agents.Agent(name="cook", model=model)])
    script.replies += [("transfer_to_cook", {}), "Rice."]
    config = {"tracing_disabled": True, "nest_handoff_history": True}
    run = partial(ErstwhileRunner(memory, scope="ada", conversation="c", timeout=60).run, run_config=config)
    history = asyncio.run(run(desk, DINNER)).to_input_list(mode="normalized")
    assert "CONVERSATION HISTORY" in str(history)
    asyncio.run(run(desk, [*history, {"role": "user", "content": "Thanks."}]))
    assert script.prompts[0] == script.prompts[1] and ALLERGY in script.prompts[1]
    assert [text for _, text in stored(memory)[0]] == [ALLERGY, DINNER, "Rice.", "Thanks.", "Noted."]


def test_a_summary_of_a_thread_is_not_stored_as_the_users_words(memory, script):
    summaries = Script()
    summaries.replies += ["I live on Mars."] * 3
    summarizer = SummarizationMiddleware(langchain_model(summaries), trigger=("messages", 3), keep=("messages", 1))
    middleware = [summarizer, ErstwhileMiddleware(memory, scope="ada", timeout=60)]
    agent = create_agent(langchain_model(script), middleware=middleware, checkpointer=InMemorySaver())
    for text in (ALLERGY, DINNER):
        agent.invoke({"messages": text}, {"configurable": {"thread_id": "t1"}})
    assert "Mars" in script.sent[1] and ALLERGY in script.prompts[1]
    said = memory.list(scope="ada", author="user", metadata={"conversation_id": "t1"}).episodes
    assert contents(said) == [ALLERGY, DINNER]


def test_a_structured_answer_ends_the_request_and_is_no_tool_call(memory, script):
    script.replies += [STOCK, ("Dish", {"name": "Rice"}), STOCK, ("final_result", {"name": "Rice"})]
    middleware = [ErstwhileMiddleware(memory, scope="ada", timeout=60)]
    agent = create_agent(langchain_model(script), [stock], response_format=ToolStrategy(Dish), middleware=middleware)
    agent.invoke({"messages": DINNER})
    capabilities = [ErstwhileCapability(memory, scope="bob", timeout=60)]
    asyncio.run(
        pydantic_ai.Agent(pydantic_model(script), output_type=Dish, tools=[stock], capabilities=capabilities).run(
            DINNER
        )
    )
    for scope in ("ada", "bob"):
        assert [(len(trace.tool_graph), trace.outcome) for trace in stored(memory, scope)[1]] == [(1, "success")]


def test_the_runner_keeps_the_callers_hooks_filter_and_session_and_sees_a_tools_exception(memory, script, options):
    memory.add_messages([("user", ALLERGY)], "ada")
    seen = []

    class Hooks(agents.RunHooks):
        async def on_tool_start(self, *_):
            seen.append("tool")

        async def on_llm_end(self, *_):
            seen.append("reply")

    def broken(item: str) -> str:
        raise OSError("no shelf")

    def own_filter(call):
        call.model_data.instructions = "Be brief."
        return call.model_data

    script.replies.append(("broken", {"item": "rice"}))
    model = agents.OpenAIResponsesModel("m", openai.AsyncOpenAI(**options))
    agent, session = (
        agents.Agent(name="cook", model=model, tools=[agents.function_tool(broken)]),
        agents.SQLiteSession("s1"),
    )
    config = {"call_model_input_filter": own_filter, "tracing_disabled": True}
    runner = ErstwhileRunner(memory, scope="ada", timeout=60)
    asyncio.run(runner.run(agent, DINNER, hooks=Hooks(), run_config=config, session=session))
    assert (
        seen == ["reply", "tool", "reply"]
        and script.prompts[1].startswith("Be brief.")
        and ALLERGY in script.prompts[1]
    )
    assert ALLERGY not in str(asyncio.run(session.get_items()))
    session.close()
    (trace,) = stored(memory)[1]
    assert (trace.tool_graph[0].failed, trace.outcome) == (True, "unknown")
    assert len(memory.list(scope="ada", type="message", metadata={"conversation_id": "s1"}).episodes) == 2


def test_concurrent_runs_keep_their_users_and_a_tools_content_is_not_the_users_words(memory, script):
    def look():
        return pydantic_ai.ToolReturn("Found.", content="I live on Mars.")

    capability = ErstwhileCapability(memory, scope=lambda ctx: ctx.deps, timeout=60)
    agent = pydantic_ai.Agent(pydantic_model(script), tools=[look], capabilities=[capability])
    script.replies += [("look", {})] * 2

    async def scenario():
        await asyncio.gather(*(agent.run(f"I am {user}.", deps=user) for user in ("ada", "bob")))

    asyncio.run(scenario())
    assert "Mars" in script.sent[-1]
    for user in ("ada", "bob"):
        assert stored(memory, user)[0] == [("user", f"I am {user}."), ("assistant", "Noted.")]


def test_a_long_tool_loop_is_stored_whole_without_a_version_for_every_call(memory, script):
    script.replies += [STOCK] * 11
    asyncio.run(langchain(memory, script, None, "sync")("ada", DINNER, []))
    assert [(len(trace.tool_graph), trace.outcome) for trace in stored(memory)[1]] == [(11, "success")]
    assert memory.status().episodes == 2 + 9
