"""What an installation needs. CONTRIBUTING.md has the command that checks the pins against the package index."""

import sqlite3
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from erstwhile import Memory, UnavailableError
from erstwhile.store.sqlite import requirements
from tests.support import ROOT

PLATFORMS = [("darwin", "x86_64"), ("darwin", "arm64"), ("linux", "x86_64"), ("linux", "aarch64"), ("win32", "AMD64")]


def applicable(lines, platform, machine, python):
    environment = {
        "sys_platform": platform,
        "platform_machine": machine,
        "python_version": python,
        "python_full_version": f"{python}.9",
    }
    parsed = [Requirement(line) for line in lines if not line.startswith("#")]
    return [
        (canonicalize_name(each.name), each.specifier)
        for each in parsed
        if not each.marker or each.marker.evaluate(environment)
    ]


def pins(*environment):
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    versions = [(name, next(iter(specifier)).version) for name, specifier in applicable(lines, *environment)]
    assert len(dict(versions)) == len(versions)
    return dict(versions)


@pytest.mark.parametrize("python", ["3.11", "3.14"])
@pytest.mark.parametrize(("platform", "machine"), PLATFORMS)
def test_each_dependency_has_one_pin_that_satisfies_it(platform, machine, python):
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    pinned = pins(platform, machine, python)
    for name, specifier in applicable(dependencies, platform, machine, python):
        assert pinned[name] in specifier, name


def test_an_intel_mac_gets_the_last_releases_that_have_wheels_for_it():
    pinned = pins("darwin", "x86_64", "3.13")
    assert (pinned["onnxruntime"][:5], pinned["cryptography"][:3], pinned.get("turbohtml")) == ("1.23.", "48.", None)
    assert "onnxruntime" not in pins("darwin", "x86_64", "3.14")


def test_an_old_sqlite_is_named_before_a_file_is_created(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.31.1")
    with pytest.raises(UnavailableError, match=r"needs SQLite 3\.32 or later .* has 3\.31\.1"):
        Memory(tmp_path / "m.db")
    assert not (tmp_path / "m.db").exists()


def test_a_sqlite_without_an_extension_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(requirements._EXTENSIONS, "FTS5", "CREATE VIRTUAL TABLE probe USING absent(terms)")
    monkeypatch.setattr(requirements, "_missing_extensions", requirements._missing_extensions.__wrapped__)
    with pytest.raises(UnavailableError, match="without FTS5"):
        Memory(tmp_path / "m.db")


def test_the_container_image_installs_git():
    lines = (ROOT / "deploy/Dockerfile").read_text().splitlines()
    assert any("apt-get install" in line and "git" in line.split() for line in lines)
