import os

import pytest

from erstwhile.filesystem.permissions import PathPolicy
from tests.filesystem.trees import git


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("GIT_", "XDG_CONFIG")):
            monkeypatch.delenv(name)
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


@pytest.fixture
def outside(tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside" / "a.txt").write_text("outside\n")
    return tmp_path / "outside"


@pytest.fixture
def policy(root):
    return PathPolicy(root, protected=["*.lock", "deploy/"], unreadable=[".env", "secrets/"])


@pytest.fixture
def repository(root):
    git(root, "init", "-b", "main")
    return root
