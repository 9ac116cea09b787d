"""As much of a shell as the manual's examples use. It runs our commands in this process where it can, for speed."""

import os
import re
import shlex
import subprocess
from itertools import groupby
from pathlib import Path

from typer.testing import CliRunner

from erstwhile.cli.app import app_for
from tests.manual.pages import blocks
from tests.support import ERSTWHILE, eventually, run

# These take over the process's descriptors, signals or exit.
_NEED_A_PROCESS = ("run", "runs replay", "hook", "mcp")
# What runs until it is stopped, and what it prints once it is ready.
_ENDLESS = {
    "erstwhile serve": '"listening"',
    "erstwhile ui": "/ui/enter/",
    "erstwhile worker": "Working on",
    "curl -N": "retry:",
}
_PROGRAMS = {
    "erstwhile": ERSTWHILE,
    "curl": ["curl", "--fail", "--silent", "--show-error", "--noproxy", "*"],
    "echo": ["echo"],
    "awk": ["awk"],
}
_SUBSTITUTION = re.compile(r"\$\((.*?)\)")


def lines(page):
    text = "".join(blocks(page, "sh")).replace("\\\n", " ")
    return [line for line in text.splitlines() if line.strip() and not line.lstrip().startswith("#")]


def split_on(words, *separators):
    return [list(part) for is_separator, part in groupby(words, separators.__contains__) if not is_separator]


class Shell:
    """Any command that fails raises. `stack` stops those that are left running."""

    def __init__(self, monkeypatch, stack):
        self._monkeypatch = monkeypatch
        self._stack = stack

    def run(self, line):
        """The output of the line's last command."""
        line = _SUBSTITUTION.sub(lambda inner: self.run(inner[1]).strip(), line)
        output = ""
        for pipeline in split_on(shlex.split(line, comments=True), "&&", "&"):
            output = ""
            for words in split_on(pipeline, "|"):
                output = self._command([self._expanded(word) for word in words], output)
        return output

    @staticmethod
    def _expanded(word):
        return re.sub(r"\$([A-Za-z_]\w*)", lambda name: os.environ[name[1]], os.path.expanduser(word))  # noqa: PTH111

    def _command(self, words, input):
        if assigned := re.fullmatch(r"(?:export )?(\w+)=(\S+)", " ".join(words)):
            self._monkeypatch.setenv(*assigned.groups())
            return assigned[2]
        if words[-2:-1] == [">"]:
            Path(words[-1]).write_text(output := self._command(words[:-2], input), "utf-8")
            return output
        assert words[0] in _PROGRAMS, "add this line to NOT_RUN in test_examples.py, or its program to _PROGRAMS"
        program = _PROGRAMS[words[0]]
        if ready := _ENDLESS.get(" ".join(words[:2])):
            return self._start([*program, *words[1:]], ready)
        if words[0] != "erstwhile":
            return subprocess.check_output([*program, *words[1:]], input=input, text=True, timeout=200)
        if words[1] in _NEED_A_PROCESS or " ".join(words[1:3]) in _NEED_A_PROCESS:
            done = run(*words[1:], input=input)
            assert "erstwhile hook:" not in done.stderr, done.stderr
            return done.stdout
        result = CliRunner().invoke(app_for(words[1:]), words[1:], input, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    def _start(self, command, ready):
        log = Path(f"{len(list(Path().glob('*.log')))}.log")
        with log.open("w") as file:
            process = self._stack.enter_context(subprocess.Popen(command, stdout=file, stderr=file))
        self._stack.callback(process.kill)
        eventually(lambda: process.poll() is not None or ready in log.read_text())
        assert ready in log.read_text()
        return log.read_text()
