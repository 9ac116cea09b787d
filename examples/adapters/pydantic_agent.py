"""A Pydantic AI agent that remembers each user. Run it twice: python pydantic_agent.py USER MESSAGE"""

import sys

from pydantic_ai import Agent

from erstwhile import Memory
from erstwhile.integrations.pydantic_ai import ErstwhileCapability


def chat(model, user_id: str, text: str) -> str:
    with Memory("memory.db") as memory:
        capability = ErstwhileCapability(memory, scope=lambda ctx: ctx.deps)
        agent = Agent(model, deps_type=str, instructions="You are a cook.", capabilities=[capability])
        return agent.run_sync(text, deps=user_id).output


if __name__ == "__main__":
    print(chat("openai:gpt-5-mini", *sys.argv[1:]))
