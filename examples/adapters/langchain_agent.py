"""A LangChain agent that remembers each user. Run it twice: python langchain_agent.py USER MESSAGE"""

import sys
from dataclasses import dataclass

from langchain.agents import create_agent

from erstwhile import Memory
from erstwhile.integrations.langchain import ErstwhileMiddleware


@dataclass
class Context:
    user_id: str


def chat(model, user_id: str, text: str) -> str:
    with Memory("memory.db") as memory:
        middleware = ErstwhileMiddleware(memory, scope=lambda runtime: runtime.context.user_id)
        agent = create_agent(model, system_prompt="You are a cook.", middleware=[middleware], context_schema=Context)
        return agent.invoke({"messages": [("user", text)]}, context=Context(user_id))["messages"][-1].text


if __name__ == "__main__":
    print(chat("openai:gpt-5-mini", *sys.argv[1:]))  # needs langchain-openai
