from collections import Counter

import pytest

from erstwhile.text.hashing import digest
from tests.importers.files import current
from tests.support import public_data, sqlite_only

# One of GitHub's 15 listed issues is the pull request, and two of Jira's replies hold the same issue.
COUNTS = {
    "slack-export": {"message": 158},
    "chatgpt": {"message": 26},
    "jira": {"task": 26, "message": 17},
    "github-issues": {"task": 14, "code": 1, "message": 3},
    "claude-code": {"message": 53, "event": 13},
    "otel-genai": {"message": 4, "event": 2},
}
CALLS = {"claude-code": 99, "otel-genai": 2}
# A hash of the identities that release 0.1.0 stored for each sample. If one changes, an import adds duplicates.
RELEASED = {
    "adrs": "432fc19f5cc7",
    "chatgpt": "31fde92b7db7",
    "claude-code": "8dde03b2cb00",
    "github-issues": "7534895212b3",
    "jira": "fe783daa14f4",
    "otel-genai": "d37bd9d34f79",
    "slack-export": "0373b0ff6270",
}


@sqlite_only
@pytest.mark.parametrize("name", COUNTS)
def test_a_public_sample_imports_whole_and_once(keywords_only, name):
    folder = public_data(f"imports/{name}")
    assert [entry for entry in keywords_only.import_path(folder).skipped if entry.malformed] == []
    episodes = current(keywords_only)
    assert Counter(episode.type for episode in episodes) == COUNTS[name]
    assert sum(len(episode.payload["tool_graph"]) for episode in episodes if episode.payload) == CALLS.get(name, 0)
    assert keywords_only.import_path(folder).added == {}


@sqlite_only
def test_the_public_jira_csv_has_its_statuses(keywords_only):
    keywords_only.import_path(public_data("imports/jira/Jira.csv"))
    assert Counter(task.status for task in keywords_only.tasks()) == {"done": 10, "todo": 9, "in_progress": 3}


@sqlite_only
@pytest.mark.parametrize("name", RELEASED)
def test_a_public_sample_has_the_identities_that_the_last_release_stored(keywords_only, name):
    # That release shared every trace.
    keywords_only.import_path(public_data(f"imports/{name}"), columns={"scope": ""} if name == "otel-genai" else None)
    identities = [record["identity"] for record in keywords_only.export() if record["record"] == "episode"]
    assert digest(sorted(identities))[:12] == RELEASED[name]


@sqlite_only
def test_public_traces_that_were_stored_as_shared_are_not_stored_again_for_their_user(keywords_only):
    folder = public_data("imports/otel-genai")
    keywords_only.import_path(folder, columns={"scope": ""})
    report = keywords_only.import_path(folder)
    assert report.added == {} and "--unshare" in report.notices[-1]
