import json
import tomllib

import platformdirs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from erstwhile.cli import app
from erstwhile.integrations.clients import CLIENTS, json_settings

OTHER = {"mcpServers": {"git": {"command": "mcp-git", "args": ["//x", "a,]"]}}, "thème": "sombre"}
HOOKS = {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "say done"}]}]}, "model": "opus"}
CURSOR = '// mine\n{\n\t"mcpServers": {\n\t\t"git": {"command": "mcp-git"}, // why\n\t\t/* "old": {} */\n\t},\n}\n'
CODEX = """# mine
model = "o3"   # why

[mcp_servers.git]
command = 'mcp-git'

# About profiles
[profiles.quick]
model = "mini"
"""


def connect(*arguments, code=0):
    result = CliRunner().invoke(app, ["connect", *arguments])
    assert result.exit_code == code, result.output
    return result.output


@pytest.fixture
def files(home):
    desktop = platformdirs.user_config_path("Claude", roaming=True) / "claude_desktop_config.json"
    found = {"claude-code": home / ".claude.json", "hooks": home / ".claude/settings.json", "claude-desktop": desktop}
    found |= {"cursor": home / ".cursor/mcp.json", "codex": home / ".codex/config.toml"}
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
    edited = json_settings.with_hooks(json_settings.with_server(text, {"command": "c"}), "erstwhile hook")
    assert json.loads(edited)["mcpServers"] == {"x": inner, "erstwhile": {"command": "c"}}
    assert json_settings.with_hooks(json_settings.with_server(edited, None), None) == text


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
    assert list(hooks) == ["SessionStart", "UserPromptSubmit", "Stop"]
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
    for variable, client in (("CLAUDE_CONFIG_DIR", "claude-code"), ("CODEX_HOME", "codex")):
        monkeypatch.setenv(variable, str(home / "moved"))
        connect(client)
    assert {path.name for path in (home / "moved").iterdir()} == {".claude.json", "settings.json", "config.toml"}


def test_a_password_is_never_copied(files, monkeypatch):
    connect("cursor", "--store", "postgresql://me:hunter2@db.example/m", code=2)
    monkeypatch.setenv("ERSTWHILE_STORE", "postgresql://me:hunter2@db.example/m")
    connect("cursor")
    assert "hunter2" not in files["cursor"].read_text()


def test_a_misspelt_client_gets_a_suggestion():
    assert 'did you mean "cursor"' in connect("curser", code=2)
