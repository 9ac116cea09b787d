"""Coding clients' tool calls in Claude Code's terms, so that what is learned in one client applies in the others."""

import re
import shlex
from typing import Any

_TOOLS = {
    **dict.fromkeys(("exec_command", "shell", "shell_command", "local_shell", "run_shell_command", "Shell"), "Bash"),
    **dict.fromkeys(("read_file", "ReadFile"), "Read"),
    **dict.fromkeys(("replace", "StrReplace"), "Edit"),
    "write_file": "Write",
}
_FILE_TOOLS = ("Read", "Edit", "Write")
_FILE_ARGUMENTS = {"path": "file_path", "absolute_path": "file_path", "contents": "content"}
_SCRIPT_FLAGS = ("-c", "-lc", "-Command", "/c")

# Gemini CLI wraps what hooks add, and its own introduction, and sends them as the user's or a tool's text.
_GEMINI_CONTEXT = re.compile(r"<(hook_context|session_context)>.*?(?:</\1>|\Z)|</?untrusted_context>", re.DOTALL)
_GEMINI_FOOTER = re.compile(r"(?:\n(?:Error|Exit Code|Signal|Background PIDs|Process Group PGID): .*){1,5}\Z")
_GEMINI_EXIT_CODE = re.compile(r"^Exit Code: (-?\d+)$", re.MULTILINE)


def standard_call(tool: str, arguments: Any) -> tuple[str, Any]:
    """The name and arguments that Claude Code has for a shell or file tool. Any other call is unchanged."""
    name = _TOOLS.get(tool, tool)
    if not isinstance(arguments, dict):
        return tool, arguments
    if name == "Bash" and (command := arguments.get("command", arguments.get("cmd"))):
        return name, {"command": _command_line(command) if isinstance(command, list) else command}
    if name in _FILE_TOOLS:
        return name, {_FILE_ARGUMENTS.get(key, key): value for key, value in arguments.items()}
    return tool, arguments


def _command_line(words: list[Any]) -> str:
    is_script = len(words) > 2 and words[-2] in _SCRIPT_FLAGS and re.search(r"(?i)(sh|shell|cmd)(\.exe)?$", words[0])
    return str(words[-1]) if is_script else shlex.join(map(str, words))


def shell_result(output: str, exit_code: int | None) -> str:
    return f"Exit code {exit_code}\n{output.strip()}".strip() if exit_code else output.strip()


def without_gemini_context(text: str) -> str:
    return _GEMINI_CONTEXT.sub("", text).strip()


def gemini_shell_output(text: str) -> tuple[str, int | None]:
    """A command's own output and its exit code, from the report that Gemini CLI gives its model."""
    text = without_gemini_context(text)
    footer = _GEMINI_FOOTER.search(text)
    exit_code = _GEMINI_EXIT_CODE.search(footer[0]) if footer else None
    # An "Error" line that comes first may be the end of the command's output.
    end = footer.start() + exit_code.start() if footer and exit_code else text.rfind("\nProcess Group PGID: ")
    output = (text[:end] if end >= 0 else text).removeprefix("Output: ").strip().removesuffix("\nError: (none)")
    return "" if output == "(empty)" else output, int(exit_code[1]) if exit_code else None
