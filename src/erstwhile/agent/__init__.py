"""The agent runtime: an agent is `async def run(ctx, input)`, and learns from its runs without any memory code."""

from erstwhile.agent.client import Client
from erstwhile.agent.context import Context
from erstwhile.agent.loading import Agent, tool
from erstwhile.agent.running import replay, replay_async, run, run_async
from erstwhile.agent.scaffolding import new
from erstwhile.model.runs import Replay, Run

__all__ = ["Agent", "Client", "Context", "Replay", "Run", "new", "replay", "replay_async", "run", "run_async", "tool"]
