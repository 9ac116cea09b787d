"""Anthropic's client, remembering each user. Run it twice: python anthropic_client.py USER MESSAGE"""

import sys

from anthropic import Anthropic

from erstwhile import Memory
from erstwhile.integrations.model_clients import ClientWrapper


def chat(client: Anthropic, user_id: str, text: str) -> str:
    with Memory("memory.db") as memory:
        client = ClientWrapper(memory, scope=user_id).wrap(client)
        request = {"system": "You are a cook.", "messages": [{"role": "user", "content": text}]}
        with client.messages.stream(model="claude-haiku-4-5", max_tokens=1000, **request) as stream:
            return "".join(stream.text_stream)


if __name__ == "__main__":
    print(chat(Anthropic(), *sys.argv[1:]))
