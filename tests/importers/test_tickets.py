import json
from datetime import UTC, datetime

from tests.importers.files import current, dump, stored_messages, write

HEADER = "Summary,Issue key,Status,Assignee,Reporter,Reporter Id,Updated,Labels,Labels,Comment\n"
API = "https://api.github.com/repos/acme/kiln"


def test_a_jira_csv_gives_tasks_with_repeated_columns_and_comments(memory):
    row = 'Fix the door,K-1,In Progress,Bo,Ada,7f,05/Sep/25 2:26 PM,a,b,"06/Sep/25 9:00 AM;7f;Hinge; maybe"\n'
    assert memory.import_path(write("jira.csv", HEADER + row)).added == {"task": 1, "message": 1}
    task = current(memory)[0]
    assert (task.author, task.timestamp) == ("Ada", datetime(2025, 9, 5, 14, 26, tzinfo=UTC))
    assert (task.metadata["labels"], stored_messages(memory)) == (["a", "b"], [("Ada", "Hinge; maybe")])
    assert [(task.ticket_id, task.status, task.assignee) for task in memory.tasks()] == [("K-1", "in_progress", "Bo")]


def test_a_later_export_updates_a_ticket_and_an_earlier_export_does_not(memory):
    for status, day in [("To Do", 2), ("Done", 3), ("Blocked", 1)]:
        memory.import_path(write("jira.csv", f"{HEADER}Fix the door,K-1,{status},,,,2025-09-0{day},,,\n"))
    assert [step.status for step in memory.tasks()[0].history] == ["todo", "done"]
    assert [episode.metadata["status"] for episode in current(memory)] == ["Done"]


def test_jira_replies_of_cloud_and_server_are_read(memory):
    words = [{"type": "text", "text": "Ask "}, {"type": "mention", "attrs": {"text": "@Bo"}}]
    tree = {"type": "doc", "content": [{"type": "paragraph", "content": words}]}
    comments = {"comments": [{"id": "1", "author": {"name": "bo"}, "body": "On it"}]}
    issues = [
        {"key": "K-1", "fields": {"summary": "Cloud", "description": tree, "assignee": None}},
        {"key": "K-2", "fields": {"summary": "Server", "description": "h1. Wiki", "comment": comments}},
        {"key": "K-3", "fields": {"summary": "Broken", "comment": 7}},
    ]
    report = memory.import_path(dump("search.json", {"total": 3, "issues": issues}))
    assert [episode.content for episode in current(memory)] == ["Cloud\n\nAsk @Bo", "Server\n\nh1. Wiki", "On it"]
    assert [entry.place for entry in report.skipped] == ["search.json:1, record 1, item 3"]


def test_pages_of_the_github_api_give_tasks_code_and_comments(memory):
    issue = {"number": 1, "title": "Door", "state": "closed", "state_reason": "not_planned", "url": f"{API}/issues/1"}
    pull = {"number": 2, "title": "Oil it", "url": f"{API}/issues/2", "pull_request": {"merged_at": "2025-01-02"}}
    comment = {"id": 9, "issue_url": f"{API}/issues/1", "body": "Sticks", "user": {"login": "ada"}}
    report = memory.import_path(write("pages.json", json.dumps([issue, pull]) + json.dumps([comment])))
    assert report.added == {"task": 1, "code": 1, "message": 1}
    assert [(task.ticket_id, task.status) for task in memory.tasks()] == [("acme/kiln#1", "cancelled")]
    assert stored_messages(memory) == [("ada", "Sticks")]


def test_gh_output_keeps_files_reviews_and_assignees(memory):
    reviews = [{"id": "R1", "author": {"login": "bo"}, "body": "Good", "submittedAt": "2025-01-01T00:00:00Z"}]
    pull = {"number": 2, "title": "Oil it", "state": "MERGED", "files": [{"path": "door.py"}], "reviews": reviews}
    issue = {"number": 1, "title": "Door", "state": "OPEN", "assignees": [{"login": "ada"}]}
    memory.import_path(dump("pulls.json", [pull]), dump("issues.json", [issue]))
    code = current(memory, type="code")[0].metadata
    assert (code["pr_number"], code["files_changed"], code["status"]) == (2, ["door.py"], "merged")
    assert (stored_messages(memory), memory.tasks("todo")[0].assignee) == ([("bo", "Good")], "ada")


def test_issues_that_name_no_repository_are_kept_apart(memory):
    for title, state in [("Login fails", "OPEN"), ("Invoice typo", "CLOSED"), ("Login fails", "CLOSED")]:
        memory.import_path(write("issues.json", json.dumps([{"number": 1, "title": title, "state": state}])))
    histories = {task.title: [step.status for step in task.history] for task in memory.tasks()}
    assert histories == {"Login fails": ["todo", "done"], "Invoice typo": ["done"]}
