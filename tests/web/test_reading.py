"""Markdown, conversations, tasks, future facts and axes, over plain HTTP."""

import re
from datetime import timedelta

import pytest

from erstwhile.web import markdown
from tests.support import claim
from tests.web.forms import Visitor

HOSTILE = """---
order: 1
---
# Kiln <i>guide</i>

<script>alert(1)</script> <img src=x onerror=alert(1)> **Bold** [good](https://example.com/?a=1&b="2")
[a](javascript:alert(1)) [b](JaVa&#x53;cript:x) [c](data:text/html,x) [d](/ui/forget/x) [e](//example.com) [f][r]
<vbscript:x> <file:///etc/passwd> ![pot](https://example.com/pot.png) [![i](data:image/png;base64,AA)](mailto:a@b.c)

[r]: ftp://example.com "t\\" onmouseover=\\"x"

| cone | heat |
|--:|:-:|
| 9 | 1280 |

```"><script>
<b>code</b>
```
"""


@pytest.fixture
def visitor(site):
    return Visitor(site, permission="read")


def test_a_document_has_its_title_and_only_harmless_markdown(visitor, team):
    page = visitor.open(f"/ui/records/{team.remember(HOSTILE, type='document')}")
    assert re.findall("<h1.*?>(.*)</h1>", page.html) == ["Kiln &lt;i&gt;guide&lt;/i&gt;"]
    assert "order: 1" not in page.text.partition("Exact text")[0]
    tags = {tag for tag, _ in page.tags}
    assert {"strong", "table", "pre"} <= tags and not tags & {"script", "img", "i"}
    assert not any(name == "style" or name.startswith("on") for _, attrs in page.tags for name in attrs)
    links = re.findall('href="(.*?)"', page.html.partition('class="markdown"')[2].partition("Exact text")[0])
    assert links == ["https://example.com/?a=1&amp;b=%222%22", "https://example.com/pot.png", "mailto:a@b.c"]
    titled = team.remember("No heading.", type="document", metadata={"title": "Glazes"})
    assert visitor.open(f"/ui/records/{titled}").text.startswith("Glazes")


def test_markdown_that_is_too_costly_is_shown_as_text(monkeypatch):
    repeated = f"[a]: https://example.com/{'x' * 1900}\n\n{'[a] ' * 300}<b>"
    assert len(markdown.render(repeated)) < 2 * len(repeated)
    assert "deep" in markdown.render(">" * 30 + " deep")
    monkeypatch.setattr(markdown, "_SECONDS_PER_CHARACTER", 0)
    for text in ("[" * 100_000, "- a\n" * 25_000):
        assert markdown.render(f"{text}<b>") == f'<p class="prose">{text}&lt;b&gt;</p>'


def test_a_message_shows_its_neighbours_in_its_own_conversation_only(visitor, team):
    def turns(id):
        conversation = visitor.open(f"/ui/records/{id}").text.partition("In its conversation")[2]
        return re.findall(r"\b[a-z]\d\b", conversation)

    ids = []
    for number in range(9):
        long = " It goes on." * 600 * (number == 3)
        ids.append(team.remember(f"a{number}{long}", author="user", channel="one", scope="ada"))
        team.remember(f"b{number}", author="user", channel="one", scope="bo")
        unsigned = team.remember(f"c{number}", channel="two", scope="ada")
    assert turns(ids[4]) == [f"a{number}" for number in range(1, 8)]
    assert turns(team.correct(ids[1], "z1", scope="ada")) == ["a0", "z1", "a2", "a3", "a4"]
    assert turns(unsigned) == ["c5", "c6", "c7", "c8"]


def test_tasks_are_filtered_by_their_current_assignee_and_have_their_current_titles(visitor, team):
    updates = [
        ("K-1", "Fix the door", {"title": "Fix the door", "assignee": "Ada", "status": "todo"}, None),
        ("K-1", "Replace the door", {"title": "Replace the door", "assignee": "Bo"}, None),
        ("K-1", "Waiting for hinges.", {"status": "blocked"}, None),
        ("K-2", "Buy clay", {"assignee": "@ada", "status": "todo"}, "clay"),
        ("K-2", "Buy porcelain", {}, "clay"),
    ]
    for ticket, text, metadata, key in updates:
        team.remember(text, type="task", metadata={"ticket_id": ticket, **metadata}, key=key)
    for query, titles in [("ADA", ["Buy porcelain"]), ("bo", ["Replace the door"]), ("bo&status=todo", []), ("x", [])]:
        assert re.findall('<a class="text".*>(.*)</a>', visitor.open(f"/ui/tasks?assignee={query}").html) == titles
    assert "Latest: Waiting for hinges." in visitor.open(visitor.open("/ui/tasks").links["Bo"]).text
    assert [task.title for task in team.tasks(assignee="bo")] == ["Replace the door"]


def test_a_fact_that_starts_in_the_future_is_not_shown_as_current(visitor, team, clock):
    for shed, days in [("old shed", -30), ("new shed", 30)]:
        moved = [claim("Redis", "stands_in", shed, exclusive=True)]
        team.remember("Redis moves.", claims=moved, timestamp=clock() + timedelta(days=days))
    team.consolidate()
    rows = visitor.open("/ui/knowledge").html.split('<div class="row">')
    (old,), (new,) = ([row for row in rows if f"{age} shed" in row] for age in ("old", "new"))
    assert 'class="open"' in old and "superseded" not in old
    assert 'class="future"' in new and "scheduled" in new and "to now" not in new
    page = visitor.open(re.search('href="(.*?)"', new)[1])
    assert "doesn't hold yet" in page.text and "to now" not in page.text
    current = visitor.open("/ui/entity?name=Redis").text.partition("Current facts")[2].partition("Latest mentions")[0]
    assert "old shed" in current and "new shed" not in current + visitor.open("/").text


def test_axes_have_distinct_labels_and_a_date_with_one_day_of_data(site, clock):
    paths = ["/", "/?range=all", "/ui/knowledge"]
    with site.memory(site.key("new")) as memory:
        for hours in ([0] * 6, [8] * 5 + [2]):
            stream = memory.create_stream("Kiln").id
            for ago in hours:
                fields = {"stream": stream, "claims": [claim("kiln", "is", "lit")]}
                episode = memory.remember("Lit.", timestamp=clock() - timedelta(hours=ago), **fields)
            paths += [f"/ui/streams/{stream}", f"/ui/streams/{stream}?spacing=time", f"/ui/records/{episode}"]
        memory.consolidate()
    visitor = Visitor(site, workspace="new")
    for path in paths:
        (axis,) = re.findall('(?s)<div class="ticks".*?</div>', visitor.open(path).html)
        labels = re.findall("<span>([^<]+)</span>", axis)
        assert len(set(labels)) == len(labels) and re.search("[A-Z][a-z]{2}", labels[0]), (path, labels)
