"""An OpenAI Agents SDK agent that remembers each user. Run it twice: python openai_agent.py USER MESSAGE"""

import sys

from agents import Agent

from erstwhile import Memory
from erstwhile.integrations.openai_agents import ErstwhileRunner


def chat(model, user_id: str, text: str) -> str:
    with Memory("memory.db") as memory:
        runner = ErstwhileRunner(memory, scope=lambda context: context["user_id"])
        agent = Agent(name="cook", instructions="You are a cook.", model=model)
        options = {"context": {"user_id": user_id}, "run_config": {"tracing_disabled": True}}
        return runner.run_sync(agent, text, **options).final_output


if __name__ == "__main__":
    print(chat("gpt-5-mini", *sys.argv[1:]))
