"""Follows each tutorial as a reader would, with the default model, and compares each step's output with the page."""

import doctest
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from huggingface_hub.constants import HF_HOME

from tests.manual.pages import TUTORIALS, fenced

END_OF_STEP = "--- end of step ---"


@pytest.fixture(autouse=True)
def new_user(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("XDG_", "CLAUDE_", "GIT_"))]:
        monkeypatch.delenv(name)
    for name in ("ERSTWHILE_STORE", "ERSTWHILE_CONFIG"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("HF_HOME", HF_HOME)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    # The usual timeout is too short for a machine that is busy with other tests.
    monkeypatch.setenv("ERSTWHILE_HOOK_SECONDS", "6")
    Path(".gitconfig").write_text("[user]\nname = Ada\nemail = ada@example.com\n")


def steps(page):
    """Each code block's language and code, and the output in the `text` block that follows it, if any."""
    found = fenced(page)
    for (language, code), (next_language, output) in zip(found, [*found[1:], ("", "")], strict=True):
        if language != "text":
            yield language, code, output if next_language == "text" else ""


def run_python(codes, capsys):
    namespace = {}
    for code in codes:
        exec(code, namespace)
        yield capsys.readouterr().out


def run_shell(codes):
    if not shutil.which("bash"):
        pytest.skip("needs Bash on the PATH")
    script = "".join(f"{code}echo '{END_OF_STEP}'\n" for code in codes)
    output = subprocess.check_output(["bash", "-euo", "pipefail", "-c", script], text=True)
    return output.split(f"{END_OF_STEP}\n")[:-1]


@pytest.mark.parametrize("page", TUTORIALS, ids=lambda page: page.name)
def test_each_step_prints_what_the_tutorial_shows(page, capsys):
    # Each language runs as one session, in the order in which the languages first appear.
    sessions = {}
    for language, code, shown in steps(page):
        sessions.setdefault(language, []).append((code, shown))
    runners = {"python": lambda codes: run_python(codes, capsys), "sh": run_shell}
    for language, session in sessions.items():
        outputs = list(runners[language]([code for code, _ in session]))
        for (code, shown), printed in zip(session, outputs, strict=True):
            assert doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS), f"{code}printed:\n{printed}"
