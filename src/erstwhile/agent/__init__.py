"""The agent runtime: an agent is `async def run(ctx, input)`, and learns from its runs without any memory code."""

from erstwhile.agent.client import Client
from erstwhile.agent.context import Context
from erstwhile.agent.definition import Agent, new, tool
from erstwhile.agent.loop import LoopResult
from erstwhile.agent.results import Failure
from erstwhile.agent.runner import replay, replay_async, resume, resume_async, run, run_async
from erstwhile.types.runs import Replay, Run

__all__ = [
    "Agent",
    "Client",
    "Context",
    "Failure",
    "LoopResult",
    "Replay",
    "Run",
    "new",
    "replay",
    "replay_async",
    "resume",
    "resume_async",
    "run",
    "run_async",
    "tool",
]
