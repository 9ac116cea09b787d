import json
import shlex
import shutil
import subprocess
import sys
import tomllib

import platformdirs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from erstwhile.integrations.clients import CLIENTS, json_settings
from tests.support import invoke

OTHER = {"mcpServers": {"git": {"command": "mcp-git", "args": ["//x", "a,]"]}}, "thème": "sombre"}
HOOKS = {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "say done"}]}]}, "model": "opus"}
CURSOR = '// mine\n{\n\t"mcpServers": {\n\t\t"git": {"command": "mcp-git"}, // why\n\t\t/* "old": {} */\n\t},\n}\n'
CURSOR_HOOKS = {"version": 1, "hooks": {"stop": [{"command": "say done"}]}}
EVENTS = ["SessionStart", "UserPromptSubmit", "PostToolUseFailure", "Stop", "SessionEnd"]
CODEX = """# mine
model = "o3"   # why

[mcp_servers.git]
command = 'mcp-git'

# About profiles
[profiles.quick]
model = "mini"
"""


def connect(*arguments, code=0):
    return invoke("connect", *arguments, code=code).output


@pytest.fixture
def files(home, monkeypatch):
    for name in ("GEMINI_CLI_HOME", "LOCALAPPDATA"):
        monkeypatch.delenv(name, raising=False)
    desktop = platformdirs.user_config_path("Claude", roaming=True) / "claude_desktop_config.json"
    found = {"claude-code": home / ".claude.json", "hooks": home / ".claude/settings.json", "claude-desktop": desktop}
    found |= {"cursor": home / ".cursor/mcp.json", "codex": home / ".codex/config.toml"}
    found |= {"gemini": home / ".gemini/settings.json", "codex-hooks": home / ".codex/hooks.json"}
    found |= {"cursor-hooks": home / ".cursor/hooks.json"}
    for path in found.values():
        assert path.is_relative_to(home)
        path.parent.mkdir(parents=True, exist_ok=True)
    return found


def servers(path):
    if path.suffix == ".toml":
        return tomllib.loads(path.read_text("utf-8-sig")).get("mcp_servers", {})
    return json.loads(path.read_bytes()).get("mcpServers", {})


@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_with_no_settings_gets_a_private_file_and_a_second_connect_changes_nothing(client, files, tmp_path):
    connect(client, "--undo")
    assert not files[client].exists()
    connect(client)
    first = files[client].read_bytes()
    arguments = servers(files[client])["erstwhile"]["args"]
    assert arguments[:4] == ["-P", "-m", "erstwhile", "mcp"] and str(tmp_path / "unnamed.db") in arguments
    assert files[client].stat().st_mode & 0o777 == 0o600
    assert "Added" not in connect(client) and files[client].read_bytes() == first
    connect(client, "--undo")
    assert servers(files[client]) == {}


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\n")]
)
def test_undo_gives_back_every_byte(files, encoding, newline):
    texts = {"claude-code": json.dumps(OTHER, ensure_ascii=False), "hooks": json.dumps(HOOKS, indent=2) + "\n"}
    texts |= {"claude-desktop": json.dumps(OTHER, indent=4, ensure_ascii=False), "cursor": CURSOR, "codex": CODEX}
    texts |= {"gemini": CURSOR, "codex-hooks": texts["hooks"], "cursor-hooks": json.dumps(CURSOR_HOOKS, indent=2)}
    for name, text in texts.items():
        files[name].write_text(text, encoding, newline=newline)
    before = {path: path.read_bytes() for path in files.values()}
    for client in CLIENTS:
        connect(client)
    for name, text in texts.items():
        now = iter(files[name].read_text(encoding))
        assert "erstwhile" in files[name].read_text(encoding) and all(character in now for character in text)
    for client in CLIENTS:
        connect(client, "--undo")
    assert {path: path.read_bytes() for path in files.values()} == before


VALUES = st.recursive(
    st.none() | st.integers() | st.text('a"\\/*,]} é', max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text('a"/,', max_size=2), inner, max_size=2),
    max_leaves=5,
)


@settings(max_examples=30)
@given(st.dictionaries(st.sampled_from(["a", "hooks2", ""]), VALUES), st.sampled_from([None, 0, 3, "\t"]), VALUES)
def test_any_settings_keep_their_values(others, indent, inner):
    text = json.dumps(others | {"mcpServers": {"x": inner}} | HOOKS, indent=indent)
    format = json_settings.HookFormat(dict.fromkeys(EVENTS, ({}, {})))
    edited = json_settings.with_server(text, {"command": "c"})
    edited = json_settings.with_hooks(edited, format, {"command": "erstwhile hook"}, dict)
    assert json.loads(edited)["mcpServers"] == {"x": inner, "erstwhile": {"command": "c"}}
    assert json_settings.without_hooks(json_settings.with_server(edited, None), format) == text


@pytest.mark.parametrize(
    "text",
    ['mcp_servers = {git = {command = "g"}}\n', 'mcp_servers.git.command = "g"', '[mcp_servers]\ngit.command = "g"\n'],
)
def test_every_way_to_write_a_toml_table_is_understood(files, text):
    files["codex"].write_text(text)
    connect("codex")
    connect("codex", "-w", "shop")
    assert "shop" in servers(files["codex"])["erstwhile"]["args"]
    connect("codex", "--undo")
    assert servers(files["codex"]) == {"git": {"command": "g"}}


def test_what_the_user_added_survives_a_new_connect_and_a_comment_after_our_table_survives_undo(files):
    files["codex"].write_text(
        '[mcp_servers.erstwhile]\ncommand = "e"\n[mcp_servers.erstwhile.env]\nA = "1"\n# x\n[x]\n'
    )
    files["claude-code"].write_text('{"mcpServers": {"erstwhile": {"command": "e", "env": {"A": "1"}}}}')
    for client in ("codex", "claude-code"):
        connect(client)
        connect(client, "-w", "my shop")
        assert servers(files[client])["erstwhile"]["env"] == {"A": "1"}
    hooks = json.loads(files["hooks"].read_text())["hooks"]
    assert list(hooks) == EVENTS
    assert all(len(groups) == 1 and "'my shop'" in groups[0]["hooks"][0]["command"] for groups in hooks.values())
    connect("codex", "--undo")
    assert files["codex"].read_text() == "# x\n[x]\n"


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("hooks", b'{"hooks": {'),
        ("hooks", b'{"hooks": {"Stop": {}}}'),
        ("hooks", b'{"model": "opus",}'),
        ("cursor", b"[]"),
        ("cursor", b'{"mcpServers": []}'),
        ("cursor", b'{"mcpServers": {"erstwhile": {"url": "https://example.com/mcp"}}}'),
        ("claude-desktop", b"\0\1\2" * 9),
        ("codex", b"[mcp_servers"),
        ("codex", b"mcp_servers = 3"),
    ],
)
def test_a_damaged_file_is_refused_and_no_file_is_touched(files, home, name, data):
    files[name].write_bytes(data)
    assert "error" in connect("claude-code" if name == "hooks" else name, code=2)
    assert {path: path.read_bytes() for path in home.rglob("*") if path.is_file()} == {files[name]: data}


def test_a_link_stays_a_link_and_a_read_only_file_is_left_alone(files, home):
    (real := home / "dotfile.json").write_text("")
    real.chmod(0o640)
    files["cursor"].symlink_to(real)
    connect("cursor")
    assert files["cursor"].is_symlink() and "erstwhile" in servers(real) and real.stat().st_mode & 0o777 == 0o640
    real.chmod(0o440)
    assert "read-only" in connect("cursor", "--undo", code=1)


def test_a_client_that_keeps_its_settings_elsewhere_is_followed(home, monkeypatch):
    for variable, client in (
        ("CLAUDE_CONFIG_DIR", "claude-code"),
        ("CODEX_HOME", "codex"),
        ("GEMINI_CLI_HOME", "gemini"),
    ):
        monkeypatch.setenv(variable, str(home / "moved"))
        connect(client)
    assert {path.name for path in (home / "moved").iterdir()} == {
        ".claude.json",
        "settings.json",
        "config.toml",
        "hooks.json",
        ".gemini",
    }


def test_a_password_is_never_copied(files, monkeypatch):
    connect("cursor", "--store", "postgresql://me:hunter2@db.example/m", code=2)
    monkeypatch.setenv("ERSTWHILE_STORE", "postgresql://me:hunter2@db.example/m")
    connect("cursor")
    assert "hunter2" not in files["cursor"].read_text()


def write_entry(path, command, arguments):
    if path.suffix == ".toml":
        path.write_text(f"[mcp_servers.erstwhile]\ncommand = {json.dumps(command)}\nargs = {json.dumps(arguments)}\n")
    else:
        path.write_text(json.dumps({"mcpServers": {"erstwhile": {"command": command, "args": arguments}}}))


def hook_commands(path):
    return [hook["command"] for groups in json.loads(path.read_text())["hooks"].values() for hook in groups[0]["hooks"]]


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize(
    ("command", "arguments"),
    [
        ("/old/bin/python", ["-P", "-m", "erstwhile", "mcp", "--store", "team.db", "--tools", "all"]),
        ("/old/bin/erstwhile", ["--store", "team.db", "mcp", "--tools", "all"]),
        ("uv", ["run", "--project", "/src", "erstwhile", "mcp", "--store", "team.db", "--tools", "all"]),
    ],
)
def test_arguments_that_were_added_to_an_entry_are_kept_until_a_flag_replaces_them(files, client, command, arguments):
    write_entry(files[client], command, arguments)
    assert "--store team.db" in connect(client)
    entry = servers(files[client])["erstwhile"]
    assert (entry["command"], entry["args"][:4]) == (sys.executable, ["-P", "-m", "erstwhile", "mcp"])
    assert entry["args"][-4:] == ["--store", "team.db", "--tools", "all"] and "/src" not in entry["args"]
    if client == "claude-code":
        assert all("--store team.db" in line for line in hook_commands(files["hooks"]))
    assert "Added" not in connect(client)
    connect(client, "--store", "/other.db")
    assert servers(files[client])["erstwhile"]["args"] == [*entry["args"][:-3], "/other.db", "--tools", "all"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("/old/python -P -m erstwhile hook -w 'my shop'", "{python} -P -m erstwhile hook -w 'my shop'"),
        (
            """A=1 '/o d/python3' -m erstwhile hook --store="$HOME/t.db" 2>>log || true""",
            """A=1 {python} -P -m erstwhile hook --store="$HOME/t.db" 2>>log || true""",
        ),
        ("/old/erstwhile --store t.db hook", "{python} -P -m erstwhile hook --store t.db"),
        ("uvx erstwhile hook --store t.db", "uvx erstwhile hook --store t.db"),
        ("sh -c '/old/erstwhile hook -w a'", "sh -c '/old/erstwhile hook -w a'"),
    ],
)
def test_what_was_added_to_a_hooks_command_is_kept(files, before, after, monkeypatch):
    monkeypatch.delenv("ERSTWHILE_STORE")
    monkeypatch.delenv("ERSTWHILE_CONFIG")
    files["hooks"].write_text(json.dumps({"hooks": {"Stop": [{"hooks": [{"type": "command", "command": before}]}]}}))
    for _ in range(2):
        connect("claude-code")
        python = shlex.quote(sys.executable)
        assert hook_commands(files["hooks"]) == [after.format(python=python)] * len(EVENTS)


def test_a_new_connection_is_compact_and_an_earlier_one_keeps_its_tools_until_asked(files):
    connect("gemini")
    assert "--tools compact" in " ".join(servers(files["gemini"])["erstwhile"]["args"])
    write_entry(files["claude-code"], "erstwhile", ["mcp"])
    assert "--tools compact" in connect("claude-code")
    assert "--tools" not in servers(files["claude-code"])["erstwhile"]["args"]
    assert 'did you mean "episodic"' in connect("claude-code", "--tools", "compact,episodc", code=2)
    assert "different options" not in connect("claude-code", "--tools", "compact")
    assert "compact" in servers(files["claude-code"])["erstwhile"]["args"]
    assert "--tools" not in files["hooks"].read_text()


def test_each_client_gets_hooks_in_its_own_format(files):
    assert "/hooks" in connect("codex")
    connect("gemini")
    connect("cursor")
    codex, gemini, cursor = (json.loads(files[name].read_text()) for name in ("codex-hooks", "gemini", "cursor-hooks"))
    assert list(codex["hooks"]) == ["SessionStart", "UserPromptSubmit", "PostToolUse", "Stop", "SessionEnd"]
    assert list(gemini["hooks"]) == ["SessionStart", "BeforeAgent", "AfterTool", "AfterAgent", "SessionEnd"]
    assert list(cursor["hooks"]) == ["sessionStart", "postToolUseFailure", "stop", "sessionEnd"]
    assert all("--host codex" in line for line in hook_commands(files["codex-hooks"]))
    assert all("--host gemini" in line for line in hook_commands(files["gemini"]))
    assert "--host cursor" in cursor["hooks"]["stop"][0]["command"]
    # Gemini CLI counts in milliseconds.
    assert gemini["hooks"]["BeforeAgent"][0]["hooks"][0]["timeout"] == 10_000
    connect("cursor", "--undo")
    assert json.loads(files["cursor-hooks"].read_text()) == {"version": 1, "hooks": {}}


def test_the_store_build_of_claude_desktop_gets_the_file_that_it_reads(files, home, monkeypatch):
    monkeypatch.setenv("LOCALAPPDATA", str(home))
    (package := home / "Packages/Claude_pzs8sxrjxfjjc").mkdir(parents=True)
    packaged, usual = package / "LocalCache/Roaming/Claude/claude_desktop_config.json", files["claude-desktop"]
    usual.write_text(json.dumps(OTHER))
    connect("claude-desktop")
    assert "erstwhile" in servers(usual) and not packaged.exists()
    earlier = usual.read_bytes()
    usual.unlink()
    connect("claude-desktop")
    assert "erstwhile" in servers(packaged) and not usual.exists()
    usual.write_bytes(earlier)
    connect("claude-desktop", "--undo")
    assert (servers(packaged), servers(usual)) == ({}, OTHER["mcpServers"])


@pytest.fixture
def windows_python(tmp_path, monkeypatch):
    """A stand-in for an interpreter whose path needs quotes. It prints its arguments and its input."""
    (path := tmp_path / "Ann O'Neil" / "python").parent.mkdir()
    path.write_text('#!/bin/sh\nprintf "%s\\n" "$@"; cat\n')
    path.chmod(0o755)
    monkeypatch.setattr("platform.system", lambda: "Windows")
    monkeypatch.setattr(sys, "executable", str(path))
    for name in ("ERSTWHILE_STORE", "ERSTWHILE_CONFIG"):
        monkeypatch.delenv(name)
    return "'" + str(path).replace("'", "''") + "'"


@pytest.mark.parametrize(("client", "name"), [("claude-code", "hooks"), ("codex", "codex-hooks")])
def test_a_hook_on_windows_starts_in_powershell_from_a_path_with_a_space(files, windows_python, client, name):
    earlier = {"type": "command", "command": "'C:/Old Python/python.exe' -P -m erstwhile hook"}
    files[name].write_text(json.dumps({"hooks": {"Stop": [{"hooks": [earlier]}]}}))
    connect(client, "-w", "ann's $shop")
    assert "Added" not in (again := connect(client)) and "different options" not in again
    [line] = set(hook_commands(files[name]))
    assert line.startswith(f"& {windows_python} -P -m erstwhile hook ")
    assert files[name].read_text().count('"shell": "powershell"') == (5 if client == "claude-code" else 0)
    if powershell := shutil.which("pwsh"):
        run = subprocess.run([powershell, "-NoProfile", "-Command", line], input="{}", capture_output=True, text=True)
        assert run.stdout.splitlines()[-3:] == ["--workspace", "ann's $shop", "{}"]
    connect(client, "--undo")
    assert json.loads(files[name].read_text()) == {}


def test_a_hook_that_the_user_wrote_for_git_bash_is_not_moved_to_powershell(files, windows_python):
    hook = {"type": "command", "command": "python -m erstwhile hook 2>/dev/null || true"}
    files["hooks"].write_text(json.dumps({"hooks": {"Stop": [{"hooks": [hook]}]}}))
    connect("claude-code")
    assert "powershell" not in files["hooks"].read_text()


def test_a_misspelt_client_gets_a_suggestion():
    assert 'did you mean "cursor"' in connect("curser", code=2)
