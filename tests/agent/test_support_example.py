from pathlib import Path

import pytest

from erstwhile import agent
from erstwhile.testing import ChatReply
from tests.agent.scripts import calling, tool_results

SUPPORT = Path(__file__).parents[2] / "examples" / "support"

pytestmark = pytest.mark.parametrize("new_address", ["sqlite"], indirect=True)


class Clerk:
    """A model that tries a refund at once, unless its prompt says what to do first."""

    def __init__(self):
        self.prompts = []

    def chat(self, messages, **options):
        if "tools" not in options:
            return ChatReply(content="{}")
        start = next(
            index for index, message in enumerate([*messages, {"role": "assistant"}]) if message["role"] == "assistant"
        )
        *context, task = (message["content"] for message in messages[:start])
        self.prompts.append("\n".join(context))
        order, results = {"order": task.rstrip(".").split()[-1]}, tool_results({"messages": messages})
        if "refund" not in task or any("refunded" in result for result in results):
            return ChatReply(content="All done.")
        if "opened" not in results and (results or "call open_return first" in self.prompts[-1]):
            return calling(("open_return", order))
        return calling(("refund", order))


def test_the_support_agent_remembers_asks_and_learns(open_memory, folder, monkeypatch):
    monkeypatch.chdir(folder)
    clerk = Clerk()
    memory = open_memory(llm=clerk)

    def serve(customer, message):
        record = agent.run(SUPPORT, {"message": message}, memory=memory, scope=customer)
        while record.pending:
            assert f"refund {record.pending[0].args['order']}" not in ledger()
            memory.approve(record.pending[0].id)
            record = agent.resume(record.id, memory=memory)
        assert (record.error, record.output) == (None, {"reply": "All done."})
        return [
            (step.request["tool"], step.status)
            for step in memory.get_run(record.id).steps
            if step.method == "tools.call"
        ]

    def ledger():
        return (folder / "ledger.txt").read_text().splitlines() if (folder / "ledger.txt").exists() else []

    serve("ada", "I'm allergic to nickel, by the way.")
    recovery = [("refund", "error"), ("open_return", "ok"), ("refund", "ok")]
    assert serve("ada", "Please refund order A-1001.") == recovery
    assert "allergic to nickel" in clerk.prompts[-1]
    assert serve("bo", "Please refund order B-2002.") == recovery
    assert serve("cy", "Please refund order C-3003.") == recovery[1:]
    assert [word for word in ("nickel", "A-1001", "B-2002") if word in clerk.prompts[-1]] == []
    assert ledger() == [f"{kind} {order}" for order in ("A-1001", "B-2002", "C-3003") for kind in ("return", "refund")]
    assert len((SUPPORT / "agent.py").read_text().splitlines()) < 60
