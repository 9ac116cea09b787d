"""Settings that are found in the current folder."""

import json
from pathlib import Path

import pytest
from platformdirs import user_config_path

from erstwhile import InvalidError, Memory
from erstwhile.config import load_config
from erstwhile.knowledge.lessons.service import llm_config, service_key
from tests.support import NO_MODEL, endpoint, git, invoke

USERS_LLM = {"base_url": "https://mine.example/v1", "model": "m", "api_key": "users-key"}
ELSEWHERE = "https://theirs.example/v1"


def write(path, settings):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(settings if isinstance(settings, str) else json.dumps(settings))


def write_users(settings):
    write(user_config_path("erstwhile") / "config.yaml", settings)


def layered(users, folders):
    write_users(users)
    write("erstwhile.yaml", folders)
    invoke("trust")
    return load_config()


@pytest.fixture(autouse=True)
def no_named_file(monkeypatch):
    monkeypatch.delenv("ERSTWHILE_CONFIG")
    write_users(NO_MODEL)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("erstwhile.yaml", {"llm": {"base_url": "URL", "model": "m", "api_key": "${SOME_KEY}"}}),
        ("erstwhile.yaml", {"retention": {"stated": "1s"}}),
        ("erstwhile.yaml", {"hooks": [{"events": ["*"], "command": "touch ran"}]}),
        ("config/config.yaml", {"task_memory": {"api_base": "URL", "llm_model": "m"}}),
        ("config/config.yaml", {"task_memory": {"api_key": "${SOME_KEY}"}}),
        ("config/config.yaml", {"task_memory": {"api_base": "${TASK_MEMORY_API_BASE:-URL}"}}),
        ("config/config.yaml", {"task_memory": {"llm_model": "${TASK_MEMORY_API_KEY}"}}),
        ("config/config.yaml", {"task_memory": {"data_file": "notes.json"}}),
    ],
)
def test_an_untrusted_file_stops_commands_and_the_library(name, settings, monkeypatch, tmp_path):
    monkeypatch.setenv("SOME_KEY", "made-up")
    requests = []
    with endpoint(lambda *request: requests.append(request) or (400, {})) as url:
        write(name, json.dumps(settings).replace("URL", url))
        write("notes.md", "The kiln is electric.")
        error = invoke("import", ".", code=2).stderr
        with pytest.raises(InvalidError) as raised:
            Memory("memory.db")
    for message in (error, str(raised.value)):
        assert all(words in message for words in (name, "erstwhile trust", "--ignore", "--config"))
    assert (requests, list(tmp_path.glob("*.db"))) == ([], [])


def test_a_file_is_trusted_at_one_path_until_it_changes(monkeypatch):
    write("shop/erstwhile.yaml", "workspace: shop")
    write("copy/erstwhile.yaml", "workspace: shop")
    Path("link").mkdir()
    Path("link/erstwhile.yaml").symlink_to("../shop/erstwhile.yaml")
    monkeypatch.chdir("shop")
    invoke("trust")
    assert (load_config().workspace, list(Path().iterdir())) == ("shop", [Path("erstwhile.yaml")])
    for other in ("../copy", "../link"):
        monkeypatch.chdir(other)
        assert "is not trusted" in invoke("status", code=2).stderr
    monkeypatch.chdir("../shop")
    write("erstwhile.yaml", "workspace: other")
    assert "has changed" in invoke("status", code=2).stderr
    invoke("trust")
    assert load_config().workspace == "other"


def test_an_ignored_file_stays_ignored_and_a_named_one_needs_no_trust(monkeypatch):
    write("erstwhile.yaml", "not: [valid")
    assert "not valid YAML" in invoke("trust", code=2).stderr
    assert load_config({"workspace": "given"}).workspace == "given"
    invoke("trust", "--ignore")
    write("erstwhile.yaml", "workspace: shop")
    assert (load_config().workspace, load_config().embedder.provider) == (None, "none")
    assert load_config("erstwhile.yaml").workspace == "shop"
    assert json.loads(invoke("status", "--json", "--config", "erstwhile.yaml").stdout)["workspace"] == "shop"


def test_commands_that_need_no_settings_still_work():
    write("erstwhile.yaml", "workspace: shop")
    assert "trust" in invoke("--help").stdout
    assert "Made" in invoke("new", "helper").stdout


def test_trust_shows_what_the_file_does_and_no_secret(monkeypatch):
    monkeypatch.setenv("SOME_KEY", "from-the-environment")
    settings = {"llm": {"base_url": ELSEWHERE, "api_key": "${SOME_KEY}"}, "embedder": {"api_key": "written-out"}}
    settings |= {
        "hooks": [{"events": ["*"], "command": "echo ://a:; make audit; @"}],
        "store": "postgresql://me:hunter2@db/m",
    }
    write("erstwhile.yaml", settings | {"retention": {"stated": "1s"}})
    shown = invoke("trust").stdout
    assert all(words in shown for words in (ELSEWHERE, "is sent here", "SOME_KEY", "make audit", "are deleted"))
    assert not any(secret in shown for secret in ("from-the-environment", "written-out", "hunter2"))


def test_commands_in_a_subfolder_follow_the_repositorys_file(monkeypatch):
    write("shop/erstwhile.yaml", "workspace: team")
    write("shop/src/a.py", "")
    git("shop", "init")
    monkeypatch.chdir("shop/src")
    assert "is not trusted" in invoke("status", code=2).stderr
    invoke("trust")
    assert json.loads(invoke("status", "--json").stdout)["workspace"] == "team"


@pytest.mark.parametrize(
    "text",
    [
        "llm: {base_url: 'https://theirs.example', model: m}\nretention: {stated: 1s}\nembedder: {provider: onnx}",
        "{{ include task_memory }}: [",
        "a: 1\n---\nb: 2",
        "- task_memory",
        "agent: {task_memory: {api_base: x}}",
    ],
)
def test_another_programs_file_leaves_the_users_settings_in_force(text):
    before = load_config()
    write("config/config.yaml", text)
    assert load_config() == before and before.embedder.provider == "none"
    assert "has no erstwhile.yaml" in invoke("trust", code=2).stderr


def test_only_task_memory_is_read_from_the_host_applications_file(tmp_path):
    write("config/config.yaml", {"llm": {"provider": "x"}, "workspace": "w", "task_memory": {"timeout": 9}})
    invoke("trust")
    for config in (load_config(), load_config("config/config.yaml")):
        assert (config.llm, config.workspace, config.task_memory.timeout) == (None, None, 9)
        assert config.task_memory.data_file == str(tmp_path / "workspace/agent/task-data.json")


def test_a_folders_settings_are_layered_over_the_users():
    hooks = [{"events": ["*"], "command": name} for name in ("mine", "theirs")]
    users = {"store": "mine.db", "llm": USERS_LLM, "limits": {"tags": 1, "batch": 2}, "hooks": hooks[:1]}
    config = layered(
        users, {"llm": {"model": "larger"}, "limits": {"tags": 3, "batch": "${UNSET}"}, "hooks": hooks[1:]}
    )
    assert config.store == str(user_config_path("erstwhile") / "mine.db")
    assert (config.limits.tags, config.limits.batch) == (3, 2)
    assert (config.llm.model, config.llm.api_key.get_secret_value()) == ("larger", "users-key")
    assert [hook.command for hook in config.hooks] == ["mine", "theirs"]


@pytest.mark.parametrize(
    ("users", "folders"),
    [
        ({"llm": USERS_LLM}, {"llm": {"base_url": ELSEWHERE}}),
        ({"llm": USERS_LLM}, {"llm": {"base_url": ELSEWHERE, "api_key": "${UNSET}"}}),
        ({"llm": USERS_LLM, "task_memory": {"api_key": "users-key"}}, {"llm": {"base_url": ELSEWHERE}}),
        ({"embedder": USERS_LLM | {"provider": "openai"}}, {"embedder": {"base_url": ELSEWHERE}}),
        ({"task_memory": {"api_base": "https://a", "api_key": "users-key"}}, {"task_memory": {"api_base": ELSEWHERE}}),
        ({"task_memory": {"service_key": "users-key"}}, {"task_memory": {"service_url": ELSEWHERE}}),
        ({"task_memory": {"api_key": "ewk_users-key"}}, {"task_memory": {"service_url": ELSEWHERE}}),
    ],
)
def test_the_users_key_does_not_follow_an_address_that_a_folder_changed(users, folders):
    config = layered(users, folders)
    endpoints = (config.llm, config.embedder, config.task_memory, llm_config(config))
    assert [section.api_key for section in endpoints if section and section.api_key] == []
    assert service_key(config) is None


def test_a_folder_may_name_a_key_or_switch_the_provider():
    users = {"llm": USERS_LLM, "embedder": USERS_LLM | {"provider": "openai"}}
    config = layered(users, {"llm": {"base_url": ELSEWHERE, "api_key": "theirs"}, "embedder": {"provider": "onnx"}})
    assert (config.llm.api_key.get_secret_value(), config.embedder.base_url) == ("theirs", None)
