"""Questions that name a person, a file, a period, a ticket status or an order. No test here has an embedder."""

import json
from datetime import date

import pytest

from tests.mcp.test_stdio import with_client
from tests.serving import in_thread
from tests.support import invoke, sqlite_only

COMMITS = {
    "rounding": ("Round tax per line", "Zoë Brandt", "2025-01-10", ["src/tax.py", "README.md"]),
    "refunds": ("Change src/tax.py: the last change for refunds", "Omar Haddad", "2025-06-02", ["src/tax.py"]),
    "search": ("Speed up search", "Zoë Brandt", "2025-08-12", ["src/search/index.py"]),
    "imports": ("Tidy imports", "Lena Fischer", "2026-02-03", ["src/tax.py", "Makefile"]),
    "thanks": ("Thank Zoë Brandt for her change", "Omar Haddad", "2026-03-14", ["AUTHORS"]),
}
NOTES = {
    "january": ("message", "We agreed that pricing stays at 10 euros.", "2026-01-12"),
    "march": ("message", "March 2026 notes: we agreed on pricing, 12 euros.", "2026-03-09"),
    "policy": ("document", "Policy: blocked accounts are deleted. What is in review waits a day.", "2025-01-01"),
    "queue": ("decision", "Exports run from a queue.", "2025-03-01"),
}
TICKETS = {
    "certificate": ("On Hold", "Omar Haddad", "2026-03-01"),
    "invoices": ("Done", "Zoë Brandt", "2025-09-20"),
    "runbook": ("To Do", None, "2026-02-01"),
    "cache": ("In Progress", "Lena Fischer", "2026-03-02"),
    "tables": ("Done", "Omar Haddad", "2025-11-20"),
    "mascot": ("Won't Do", None, "2025-12-01"),
}


@pytest.fixture
def team(keywords_only):
    episodes = [
        {"type": "code", "content": text, "author": author, "timestamp": f"{day}T12:00Z"}
        | {"metadata": {"files_changed": files}}
        for text, author, day, files in COMMITS.values()
    ]
    episodes += [{"type": type, "content": text, "timestamp": day} for type, text, day in NOTES.values()]
    episodes += [
        {"type": "task", "content": f"Sort out the {name}.", "timestamp": day}
        | {"metadata": {"ticket_id": f"OPS-{number}", "status": status, "assignee": assignee}}
        for number, (name, (status, assignee, day)) in enumerate(TICKETS.items(), 1)
    ]
    names = [*COMMITS, *NOTES, *TICKETS]
    keywords_only.remember([episode | {"tags": [name]} for name, episode in zip(names, episodes, strict=True)])
    keywords_only.flush()
    return keywords_only


def found(memory, question, **arguments):
    return " ".join(hit.tags[0] for hit in memory.recall(question, **arguments))


def check(memory, expected):
    assert {question: found(memory, question) for question in expected} == expected


def test_a_question_about_a_person_gets_their_commits_and_no_others(team):
    questions = ["what did Zoë Brandt change?", "what did zoe commit", "Brandt's commits", "changes by @zbrandt"]
    check(team, dict.fromkeys(questions, "search rounding"))
    check(team, {"what did Lena and Dr. Haddad change in 2026?": "thanks imports"})


def test_the_latest_and_the_first_change_are_chosen_by_time(team):
    newest_first = ["last change to src/tax.py", "who most recently touched tax.py?", "history of src/tax.py"]
    check(team, dict.fromkeys(newest_first, "imports refunds rounding"))
    check(team, {"who created src/tax.py?": "rounding refunds imports", "when was the Makefile edited?": "imports"})
    check(team, {"latest commit in src/search/": "search", "what changed yesterday?": "thanks"})
    assert found(team, "what's the latest on pricing?", k=2) == "march january"


@sqlite_only
def test_a_question_about_other_records_is_not_read_as_one_about_tickets(team):
    first_hits = {"latest commit": "thanks", "first commit": "rounding", "newest change": "thanks"}
    first_hits |= {"latest decision": "queue", "what happens to blocked accounts?": "policy"}
    assert {question: found(team, question, k=1) for question in first_hits} == first_hits
    for question in ("which decisions are pending?", "which meetings were cancelled?", "any open documents?"):
        assert team.recall(question).interpretation is None, question


def test_before_and_after_exclude_the_other_side_of_the_date(team):
    check(team, {"what did we agree on pricing before March 2026?": "january"})
    check(team, {"what was decided about pricing prior to March?": "january"})
    check(team, {"what was said about pricing after February 2026?": "march"})
    check(team, {"commits between May and September 2025": "search refunds"})
    check(team, {"what was the pricing before March 2026?": "january march"})


def test_a_question_about_a_status_gets_those_tickets(team):
    check(team, dict.fromkeys(["what is holding us up?", "anything stuck?", "is Omar blocked?"], "certificate"))
    check(team, dict.fromkeys(["which tickets are unassigned?", "what hasn't been started?"], "runbook"))
    check(team, {"what did we finish in September 2025?": "invoices", "what is Lena working on?": "cache"})
    check(team, {"what's left to do?": "cache certificate runbook", "which tickets were cancelled?": "mascot"})


@sqlite_only
def test_plain_status_words_work_without_an_embedder(team):
    check(team, {"blocked": "certificate", "in progress": "cache", "todo": "runbook", "unassigned": "runbook"})
    check(team, {"done tickets": "tables invoices", "open tickets": "cache certificate runbook"})


def test_when_nothing_meets_the_conditions_the_answer_is_a_notice(team):
    team.remember("Renewed.", type="task", metadata={"ticket_id": "OPS-1", "status": "done"})
    notices = {
        "what is blocked?": "No ticket is blocked.",
        "what is in review?": "No ticket is in review.",
        "is Lena blocked?": 'No ticket assigned to "Lena Fischer" is blocked.',
        "what did we finish in October 2025?": "No ticket was finished from 2025-10-01 to 2025-10-31.",
        "last change to src/absent.py": 'No commit that changes "src/absent.py" is recorded.',
        "what did Lena commit in 2024?": 'No commit by "Lena Fischer" is recorded from 2024-01-01 to 2024-12-31.',
    }
    replies = {question: team.recall(question) for question in notices}
    assert {question: [*hits, *hits.notices] for question, hits in replies.items()} == {
        question: [notice] for question, notice in notices.items()
    }


@sqlite_only
def test_without_tickets_a_status_word_is_an_ordinary_word(keywords_only):
    id = keywords_only.remember("The drain is blocked.")
    hits = keywords_only.recall("what is blocked?")
    assert ([hit.id for hit in hits], hits.notices, hits.interpretation) == ([id], [], None)


@sqlite_only
def test_the_reply_says_how_the_question_was_read(team):
    def reading(question, **arguments):
        return team.recall(question, **arguments).interpretation.model_dump(exclude_defaults=True)

    assert reading("Omar's last change to src/tax.py before 2026") == {
        "type": "code",
        "people": ["Omar Haddad"],
        "file": "src/tax.py",
        "until": date(2025, 12, 31),
        "order": "latest",
    }
    assert reading("open tickets", k=2) == {"type": "task", "status": "open", "has_more": True}
    assert reading("what did Zoë change about search?") == {"type": "code", "people": ["Zoë Brandt"], "filtered": False}
    for question in ("tax rounding", "why is the certificate blocked?", "revert the last commit"):
        assert "interpretation" not in team.call("memory_recall", {"query": question})


def test_filters_and_scopes_still_apply(team):
    private = {"ticket_id": "ANA-1", "status": "in review"}
    team.remember("Proofread the will.", type="task", metadata=private, tags=["will"], scope="ana")
    assert (found(team, "what is in review?"), found(team, "what is in review?", scope="ana")) == ("", "will")
    assert found(team, "what is blocked?", type="document") == "policy"
    assert found(team, "last change to src/tax.py", until="2025-12-31") == "refunds rounding"


@sqlite_only
def test_the_command_shows_the_interpretation_and_the_notice(team, shell):
    assert invoke("recall", "what is blocked?").stdout.startswith('Filtered by: type="task" status="blocked"\n1. ')
    assert json.loads(invoke("recall", "what is blocked?", "--json").stdout)["interpretation"]["status"] == "blocked"
    assert "No ticket is in review." in invoke("recall", "what is in review?").output


@sqlite_only
def test_an_mcp_client_reads_the_interpretation_and_the_notice(team, shell):
    async def scenario(client):
        questions = ("what is blocked?", "what is in review?")
        return [(await client.call_tool("memory_recall", {"query": text})).content[0].text for text in questions]

    blocked, none = with_client(scenario)
    assert blocked.startswith('Filtered by: type="task" status="blocked"')
    assert none == "No matches.\nNo ticket is in review."


@sqlite_only
def test_the_search_page_shows_the_interpretation_and_the_notice(address, clock):
    with in_thread(address, clock=clock) as site, site.memory() as memory:
        memory.remember("Renew it.", type="task", metadata={"ticket_id": "OPS-1", "status": "WIP", "assignee": "Omar"})
        site.http.post("/ui/sign-in", data={"key": site.key()})
        busy, none = (site.http.get("/ui/search", params={"q": q}).text for q in ("Omar's open tasks", "blocked"))
    assert [text in busy for text in ("Filtered by", "status: open", "people: Omar")] == [True] * 3
    assert ("No ticket is blocked." in none, "Try other words" in none) == (True, False)
