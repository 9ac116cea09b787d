"""Credentials in the run's folder stay out of a model's reach."""

import asyncio
import base64
import json

import pytest

from erstwhile import DeniedError, Memory, agent
from tests.filesystem.trees import commit, git, plant
from tests.serving import in_thread
from tests.support import sqlite_only

pytestmark = sqlite_only

# No real key: each line only has a key's shape, and a word to search for.
LINES = [f"wombat{number:02}".ljust(64, "A") for number in range(20)]


def pem(label, lines=LINES, headers=""):
    return f"-----BEGIN {label}-----\n{headers}" + "\n".join(lines) + f"\n-----END {label}-----\n"


KEY = pem("RSA PRIVATE KEY")
CERTIFICATE = pem("CERTIFICATE", ["B" * 64])
BY_NAME = [
    *(".env", "app/.ENV", ".env.production", "prod.env", ".envrc", "id_rsa", "keys/id_ed25519", "tls.PEM", "api.key"),
    *("a.p12", ".netrc", ".npmrc", ".pypirc", "home/.aws/credentials", ".ssh/config", ".env.py", ".git-credentials"),
]
BY_CONTENT = {
    "notes.txt": KEY,
    "deploy": pem("OPENSSH PRIVATE KEY"),
    "wide.txt": KEY.encode("utf-16"),
    "locked.txt": pem("EC PRIVATE KEY", headers="Proc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,00FF\n\n"),
    "backup.asc": pem("PGP PRIVATE KEY BLOCK", headers="Version: 2\n\n"),
    "account.json": json.dumps({"private_key": pem("PRIVATE KEY")}),
    "jwk.json": json.dumps({"kty": "EC", "d": LINES[0]}),
    "cluster.yaml": f"wombat: {base64.b64encode(KEY.encode()).decode()}",
    "putty.txt": f"PuTTY-User-Key-File-3: ssh-rsa\nPrivate-Lines: 1\n{LINES[0]}\n",
    "sign.py": f"def sign(wombat={KEY!r}): ...\n",
    "cert-and-key.pem": CERTIFICATE + KEY,
    "cert-and-password.env": f"CA='{CERTIFICATE}'\nPASSWORD=wombat\n",
    "key.example": KEY,
}
PRIVATE = dict.fromkeys(BY_NAME, "def wombat(): ...\n") | BY_CONTENT
PUBLIC = {
    **dict.fromkeys([".env.example", ".env.local.sample", "example.env", "env.py", "keys.md"], "heron\n"),
    "id_rsa.pub": "ssh-rsa AAAAB3 heron\n",
    ".ssh/id_ed25519.pub": "ssh-ed25519 AAAAC3 heron\n",
    "ca.pem": f"Certificate:\n    Subject: CN=heron\n{CERTIFICATE}",
    "public.key": pem("PUBLIC KEY", ["heron".ljust(64, "B")]),
    "parser.py": 'heron = "-----BEGIN PRIVATE KEY-----"\n',
}


def is_denied(reply):
    return isinstance(reply, dict) and reply.get("rule") == "protected_path"


def test_no_way_of_reading_shows_a_private_file(output, folder):
    git(folder, "init")
    git(folder, "commit", "--allow-empty", "-m", "empty")

    async def handler(ctx, input):
        empty = await ctx.shadow_git.checkpoint()
        commit(folder, PRIVATE | PUBLIC)
        for link, target in {"link.py": ".env", "key-link": "notes.txt", "folder-link": ".ssh"}.items():
            (folder / link).symlink_to(target)
        full = await ctx.shadow_git.checkpoint()
        paths = [
            *PRIVATE,
            "link.py",
            "key-link",
            "folder-link/config",
            "x/../.env",
            str(folder / ".env"),
            ".git/config",
        ]
        for path in paths:
            replies = [await ctx.files.read(path), await ctx.tools.call("files_read", path=path)]
            replies += [await ctx.files.write(path, "x"), await ctx.tools.call("files_write", path=path, content="x")]
            assert all(is_denied(reply) and "exposed_paths" in reply.reason for reply in replies), path
        for path in PRIVATE:
            assert is_denied(await ctx.shadow_git.read_file(full, path)), path
        assert {path: await ctx.files.read(path) for path in PUBLIC} == PUBLIC
        assert {match["path"] for match in (await ctx.files.search("heron")).matches} == PUBLIC.keys()
        assert (await ctx.git.diff("HEAD~")).count("heron") == len(PUBLIC)
        shown = [await ctx.git.diff("HEAD~"), await ctx.tools.call("git_diff", ref="HEAD~")]
        # A change in the middle of a key, a key that is removed, and one that is deleted with its file.
        plant(folder, {"notes.txt": KEY.replace("wombat10", "changed0"), "deploy": "gone\n"})
        (folder / "account.json").unlink()
        shown += [await ctx.git.diff(), await ctx.shadow_git.diff(full), await ctx.shadow_git.diff(empty, full)]
        shown += [await ctx.files.search("wombat"), await ctx.files.codemap(), await ctx.files.codemap("sign.py")]
        return [*shown, await ctx.files.codemap(".env.py"), await ctx.context.assemble("Look around")]

    assert "wombat" not in json.dumps(output(handler))
    assert (folder / ".env").read_text() == PRIVATE[".env"]


def test_a_rule_cant_include_a_private_file(run, folder):
    plant(folder, {".env": "A=wombat"})

    async def handler(ctx, input):
        return await ctx.context.assemble("Deploy")

    assert "exposed_paths" in run(handler, rules=[{"then": {"always_include": [".env"]}}]).error


def test_the_manifest_exposes_a_file_but_a_child_gets_no_more_than_its_parent(output, write_agent, folder):
    plant(folder, dict.fromkeys([".env", ".env.test", ".env.hidden"], "A=1") | {"fixtures/notes.txt": KEY})
    body = "return [isinstance(await ctx.files.read(path), str) for path in input['paths']]"
    greedy = write_agent("greedy", body, "guardrails: {exposed_paths: ['*']}")
    modest = write_agent("modest", body)
    paths = [".env", ".env.test", ".env.hidden", "fixtures/notes.txt"]

    async def parent(ctx, input):
        assert (await ctx.files.write(".env.test", "A=2")).status == "ok"
        assert is_denied(await ctx.files.read(".erstwhile/shadow-git/changes.jsonl"))
        readable = [isinstance(await ctx.files.read(path), str) for path in paths]
        children = [await ctx.children.start(child, {"paths": paths}) for child in (greedy, modest)]
        return [readable, *[await ctx.children.wait(child) for child in children]]

    guardrails = {"exposed_paths": [".env.*", "fixtures/"], "hidden_paths": [".env.hidden"]}
    assert output(parent, guardrails=guardrails) == [[False, True, False, True]] * 2 + [[False] * 4]


def test_a_client_of_a_server_cant_expose_files_to_itself(address, folder):
    async def connect(server):
        async with agent.Client(server.url, {"guardrails": {"exposed_paths": [".env"]}}, api_key=server.key()):
            pass

    with (
        in_thread(address, {"serving": {"folders": {"team": str(folder)}}}) as server,
        pytest.raises(DeniedError, match="exposed_paths"),
    ):
        asyncio.run(connect(server))


def test_the_store_and_the_settings_cant_be_read_or_exposed(output, folder):
    settings = "embedder: {provider: none}\nbackground: false\n# wombat\n"
    plant(folder, {"erstwhile.yaml": settings, "team.yaml": settings, "config/config.yaml": "task_memory: {} # wombat"})
    paths = ["erstwhile.yaml", "team.yaml", "config/config.yaml", "own.db", "own.db-wal"]

    async def handler(ctx, input):
        return [[is_denied(await ctx.files.read(path)) for path in paths], (await ctx.files.search("wombat")).matches]

    with Memory(folder / "own.db", config=folder / "team.yaml") as memory:
        assert output(handler, memory=memory, guardrails={"exposed_paths": ["*"]}) == [[True] * 5, []]
        plant(folder, {"config/config.yaml": "the_hosts: own"})
        assert output(handler, memory=memory)[0] == [True, True, False, True, True]
