"""A support agent that remembers each customer, asks a person before a refund, and learns from its errors.

erstwhile run examples/support --scope ada --input '{"message": "Please refund order A-1001."}'
erstwhile runs approve APPROVAL_ID
"""

from pathlib import Path
from typing import Any

from erstwhile.agent import Context, tool

# These stand in for the shop's own systems. The ledger is a file, because it must outlast a suspended run.
ORDERS = {"A-1001": ("kettle", 35), "B-2002": ("teapot", 20), "C-3003": ("grinder", 60)}
LEDGER = Path("ledger.txt")


def entries() -> list[str]:
    return LEDGER.read_text().splitlines() if LEDGER.exists() else []


def record(entry: str) -> None:
    with LEDGER.open("a") as ledger:
        print(entry, file=ledger)


@tool
def find_order(order: str) -> dict[str, Any]:
    """Get an order's item and price."""
    if order not in ORDERS:
        raise LookupError("there is no such order")
    return dict(zip(("item", "euros"), ORDERS[order], strict=True))


@tool
def open_return(order: str) -> str:
    """Open a return for an order."""
    record(f"return {order}")
    return "opened"


@tool(requires_approval=True)
def refund(order: str) -> str:
    """Pay the price of an order back to the customer."""
    if f"return {order}" not in entries():
        raise ValueError("the order has no open return")
    if f"refund {order}" in entries():
        raise ValueError("the order has already been refunded")
    record(f"refund {order}")
    return f"refunded {ORDERS[order][1]} euros"


async def run(ctx: Context, input: dict[str, Any]) -> dict[str, str]:
    # The run's scope is the customer. The loop gives the model their brief, and stores what they say.
    result = await ctx.loop(input["message"], max_steps=8)
    return {"reply": result.content}
