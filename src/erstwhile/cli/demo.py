"""The `demo` command: a tour of the features on a temporary store."""

import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from erstwhile.cli.app import PANEL_OF, app
from erstwhile.cli.output import echo, show_record, wait_for_enrichment
from erstwhile.errors import counted

if TYPE_CHECKING:
    from erstwhile.memory import Memory

_SWARM = "release-4.2"


@app.command("demo", rich_help_panel=PANEL_OF["demo"])
def demo() -> None:
    """Show what Erstwhile does, on a temporary store. Needs no API key."""
    from erstwhile.memory import Memory

    with tempfile.TemporaryDirectory(prefix="erstwhile-demo-") as folder:
        store = Path(folder, "demo.db")
        with Memory(store, "demo", config={"background": False}) as memory:
            _first_run(memory)
        with Memory(store, "demo", config={"background": False}) as memory:
            _later_run(memory)
    echo("\nThe temporary store has been deleted. To create your own, run this in a git repository: erstwhile init")


def _heading(text: str) -> None:
    echo(f"\n== {text}")


def _show_recall(memory: "Memory", question: str, k: int = 1, **filters: Any) -> None:
    echo(f"\n? {question}")
    hits = memory.recall(question, k, **filters)
    for hit in hits:
        show_record(hit, f"  {hit.score:.2f}  ")
    if not hits:
        echo("  No matches.")


def _first_run(memory: "Memory") -> None:
    _heading("An agent remembers its week")
    week_ago = datetime.now(UTC) - timedelta(days=7)
    notes: list[dict[str, Any]] = [
        {
            "type": "decision",
            "content": "Moved invoice exports from cron to a job queue, because overlapping runs billed people twice.",
        },
        {
            "type": "task",
            "content": "Retry failed webhooks with backoff.",
            "metadata": {"ticket_id": "BILL-482", "status": "in_progress"},
        },
        {
            "type": "code",
            "content": "Round tax per line item instead of per invoice.",
            "metadata": {"files_changed": ["billing/tax_rules.py"]},
        },
        {"type": "event", "source": "pager", "content": "The billing service is a cent off on some totals."},
        {
            "type": "task",
            "content": "Webhook retries wait for a sandbox account from the vendor.",
            "metadata": {"ticket_id": "BILL-482", "status": "On Hold"},
        },
        {"content": "Why did we stop using cron?", "author": "review-agent"},
        {"content": "The staging database is wiped every Sunday night.", "author": "ops-agent"},
        {"content": "Deploys go out on Tuesdays.", "key": "deploy-day"},
        {"content": "Deploys go out on Thursdays.", "key": "deploy-day"},
        {"content": "Wants invoices in German.", "scope": "customer-17"},
    ]
    memory.remember([note | {"timestamp": week_ago + timedelta(hours=12 * step)} for step, note in enumerate(notes)])
    echo(f"Stored {len(notes)} episodes in one SQLite file. The first use fetches a 23 MB embedding model.")

    _heading("A swarm shares one log")
    for agent, event_type, payload in [
        ("planner", "task_assigned", {"task": "ship 4.2", "to": "builder"}),
        ("builder", "error", {"message": "upload refused: the signing certificate has expired"}),
        ("builder", "task_completed", "Renewed the certificate and shipped 4.2."),
    ]:
        memory.append(swarm_id=_SWARM, event_type=event_type, emitting_agent_id=agent, payload=payload)
    for event in memory.events(swarm_id=_SWARM).events:
        echo(f"  {event.emitting_agent_id:8} {event.event_type:15} {event.payload}")
    wait_for_enrichment(memory)


def _show_learning(memory: "Memory") -> None:
    _heading("Repeated experience becomes knowledge")
    for month, owner in [(1, "platform"), (4, "payments")]:
        claim = {"subject": "billing", "predicate": "owner", "object": f"the {owner} team", "exclusive": True}
        memory.remember(f"The {owner} team took billing over.", claims=[claim], timestamp=f"2025-0{month}-01")
    for number, worked in enumerate([True, True, False, True], 41):
        invoice = {"invoice_id": f"INV-{number}"}
        calls: list[dict[str, Any]] = [
            {"tool": "find_invoice", "args": {"order": f"A-7{number}"}, "result": invoice},
            {"tool": "refund_invoice", "args": invoice, "result": f"Error: invoice INV-{number} is still open"},
            {"tool": "close_invoice", "args": invoice, "result": "closed"},
            {"tool": "refund_invoice", "args": invoice, "result": "refunded"},
        ]
        memory.record(
            tool_graph=calls if worked else calls[:2],
            goal=f"Refund order A-7{number}",
            outcome="success" if worked else "failure",
        )
    echo("Stated who owns billing, recorded four refunds, and consolidated. No language model is involved.")
    memory.consolidate()
    for when in ("2025-02-01", None):
        echo(f"  {when or 'now':10}  {memory.facts('billing', as_of=when)[0].content}")
    echo("\n? refund order B-19, having called find_invoice")
    advice = memory.suggest("refund order B-19", ["find_invoice"])
    for node in advice.plans[0].nodes:
        echo(f"  plan     {node.id} {node.op} {node.params}")
    for pitfall in advice.pitfalls:
        echo(f"  pitfall  {pitfall.tool}: {pitfall.error}\n  fix      {pitfall.fixes[0].description}")


def _later_run(memory: "Memory") -> None:
    _heading("A later run finds it: by meaning, by id or path, and only the current version")
    _show_recall(memory, "what caused the duplicate charges?")
    _show_recall(memory, "BILL-482")
    _show_recall(memory, "tax_rules.py")
    _show_recall(memory, "which day do we deploy?")
    _show_recall(memory, "has a cert ever run out on us?")

    _heading("Recall treats each type of episode differently")
    _show_recall(memory, "why did we stop using cron?")
    _show_recall(memory, "what is blocked?")
    (ticket,) = memory.tasks()
    echo(f"  {ticket.ticket_id}: {' > '.join(str(step.status) for step in ticket.history)}")
    (incident,) = memory.list(type="event", source="pager").episodes
    echo(f"\n? what led to this: {incident.content}")
    for neighbour in memory.related(incident.id):
        echo(f"  {-neighbour.seconds / 3600:.0f} h before, sharing {', '.join(neighbour.shared)}: {neighbour.content}")

    _show_learning(memory)

    _heading("Forgetting erases records permanently")
    _show_recall(memory, "invoices in German", scope="customer-17")
    echo(
        f"\nForgot {counted(memory.forget(scope='customer-17', confirm=True).forgotten, 'episode')} about customer-17."
    )
    _show_recall(memory, "German", scope="customer-17", min_score=0.4)
