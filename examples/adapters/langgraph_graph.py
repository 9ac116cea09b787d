"""A LangGraph graph that remembers each user. Run it twice: python langgraph_graph.py USER MESSAGE"""

import sys

from langchain.chat_models import init_chat_model
from langgraph.graph import START, MessagesState, StateGraph

from erstwhile import Memory
from erstwhile.integrations.langchain import ErstwhileMiddleware


def chat(model, user_id: str, text: str) -> str:
    with Memory("memory.db") as memory:
        model = ErstwhileMiddleware(memory, scope=lambda runtime: runtime.context["user_id"]).wrap(model)
        builder = StateGraph(MessagesState, context_schema=dict)
        builder.add_node("answer", lambda state: {"messages": [model.invoke(state["messages"])]})
        graph = builder.add_edge(START, "answer").compile()
        return graph.invoke({"messages": [("user", text)]}, context={"user_id": user_id})["messages"][-1].text


if __name__ == "__main__":
    print(chat(init_chat_model("openai:gpt-5-mini"), *sys.argv[1:]))  # needs langchain-openai
