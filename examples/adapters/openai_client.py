"""OpenAI's client, remembering each user. Run it twice: python openai_client.py USER MESSAGE"""

import sys

from openai import OpenAI

from erstwhile import Memory
from erstwhile.integrations.model_clients import ClientWrapper


def chat(client: OpenAI, user_id: str, text: str) -> str:
    with Memory("memory.db") as memory:
        client = ClientWrapper(memory, scope=user_id).wrap(client)
        return client.responses.create(model="gpt-5-mini", instructions="You are a cook.", input=text).output_text


if __name__ == "__main__":
    print(chat(OpenAI(), *sys.argv[1:]))
