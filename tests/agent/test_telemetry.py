"""OpenTelemetry spans."""

import asyncio
import json

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from erstwhile import agent
from tests.agent.scripts import calling

pytestmark = pytest.mark.parametrize("new_address", ["sqlite"], indirect=True)


@pytest.fixture
def exporter(monkeypatch):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    # The global provider can be set only once in a process.
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    return exporter


def weigh(parcel: str) -> str:
    with trace.get_tracer("app").start_as_current_span("scales"):
        pass
    raise LookupError(f"{parcel} is lost")


@pytest.fixture
def traced_run(run, scripted, model):
    async def shipper(ctx, input):
        await ctx.memory.kv.set("zinnia", "zinnia")
        await ctx.loop("Weigh the zinnia. DB_PASSWORD=hunter2hunter2")
        raise ValueError("zinnia")

    model.replies += [calling(("weigh", {"parcel": "zinnia"}), ("zinnia", {})), "The zinnia is lost."]
    return lambda: run(
        shipper, {"name": "zinnia"}, memory=scripted, functions=[weigh], scope="zinnia", default_model="m"
    )


def test_spans_follow_the_conventions_and_hold_no_content(exporter, traced_run):
    record = traced_run()
    spans = exporter.get_finished_spans()
    by_name, names = {span.name: span for span in spans}, {span.context.span_id: span.name for span in spans}
    assert {span.name: span.parent and names[span.parent.span_id] for span in spans} == {
        "invoke_agent shipper": None,
        "scales": "execute_tool weigh",
        **dict.fromkeys(
            ["chat m", "execute_tool weigh", "execute_tool unknown", "search_memory", "upsert_memory", "create_memory"],
            "invoke_agent shipper",
        ),
    }
    assert dict(by_name["invoke_agent shipper"].attributes) == {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": "shipper",
        "erstwhile.run.id": record.id,
        "erstwhile.run.status": "failed",
        "error.type": "failed",
    }
    chat, tool = by_name["chat m"], by_name["execute_tool weigh"]
    assert (chat.kind, chat.attributes["gen_ai.provider.name"]) == (trace.SpanKind.CLIENT, "custom")
    assert (chat.attributes["gen_ai.request.model"], chat.attributes["gen_ai.usage.input_tokens"] > 0) == ("m", True)
    assert (tool.status.status_code, tool.attributes["error.type"]) == (trace.StatusCode.ERROR, "tool_failed")
    assert not any("zinnia" in span.to_json() for span in spans)


def test_content_is_recorded_on_request_with_credentials_masked(exporter, traced_run, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    traced_run()
    spans = {span.name: span for span in exporter.get_finished_spans()}
    assert json.loads(spans["execute_tool weigh"].attributes["gen_ai.tool.call.arguments"]) == {"parcel": "zinnia"}
    messages = json.loads(spans["chat m"].attributes["gen_ai.input.messages"])
    assert {part["type"] for each in messages for part in each["parts"]} == {"text", "tool_call", "tool_call_response"}
    assert not any("hunter2" in span.to_json() for span in spans.values())


def test_a_clients_calls_are_inside_its_runs_span(exporter, memory, folder):
    async def own_loop():
        async with agent.Client(memory, folder=folder) as ctx:
            await ctx.memory.persistent.remember("A note.")

    asyncio.run(own_loop())
    write, run = exporter.get_finished_spans()
    assert (write.name, write.parent.span_id) == ("create_memory", run.context.span_id)
    assert write.attributes["gen_ai.memory.record.count"] == 1


def test_nothing_is_recorded_without_a_provider(output):
    async def handler(ctx, input):
        return trace.get_current_span().is_recording()

    assert output(handler) is False
