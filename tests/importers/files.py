"""Writing the files that the tests import."""

import json
import shutil
from pathlib import Path

from tests.support import git


def write(path, text, encoding="utf-8", newline="\n"):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding, newline=newline)
    return path


def repository(folder, files=None, message="Start"):
    """A git repository with the files in its one commit."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, text in (files or {}).items():
        write(Path(folder, name), text)
    git(folder, "init"), git(folder, "add", "."), git(folder, "commit", "--allow-empty", "-m", message)
    return Path(folder)


def zipped(folder):
    return shutil.make_archive(str(folder), "zip", folder)


def lines(*values):
    return "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values)


def dump(path, value):
    return write(path, json.dumps(value, indent=1))


def current(memory, **filters):
    return [
        episode for episode in memory.list(all_scopes=True, limit=1000, **filters).episodes if not episode.replaced_by
    ]


def malformed(report):
    return [entry for entry in report.skipped if entry.malformed]


def stored_messages(memory):
    return [(episode.author, episode.content) for episode in current(memory, type="message")]


def conversation(id, *turns):
    """A ChatGPT conversation. A turn is a role, a text or a whole content, and maybe more of the message's fields."""
    nodes, last = {"root": {"message": None, "parent": None}}, "root"
    for number, (role, content, *more) in enumerate(turns):
        content = {"content_type": "text", "parts": [content]} if isinstance(content, str) else content
        message = {"author": {"role": role}, "content": content, "create_time": 1_700_000_000 + number}
        nodes[f"n{number}"], last = {"message": message | dict(*more), "parent": last}, f"n{number}"
    return {"id": id, "title": f"About {id}", "mapping": nodes, "current_node": last}
