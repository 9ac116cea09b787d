import json
from pathlib import Path

import platformdirs
import pytest

from erstwhile import InvalidError, Memory
from erstwhile.config import Config, load_config, store_address, workspace_name


@pytest.fixture(autouse=True)
def nothing_set(monkeypatch, tmp_path):
    monkeypatch.delenv("ERSTWHILE_CONFIG")
    monkeypatch.delenv("ERSTWHILE_STORE")
    monkeypatch.setattr(platformdirs, "user_config_path", lambda *_, **__: tmp_path / "user")


def write(path, text, encoding="utf-8"):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(text, encoding)


def test_a_named_file_is_used_in_place_of_the_users(monkeypatch):
    assert load_config().limits.tags == 100
    write("user/config.yaml", "limits: {tags: 1, batch: 2}")
    assert load_config().limits.tags == 1
    write("named.yaml", "limits: {tags: 9}")
    monkeypatch.setenv("ERSTWHILE_CONFIG", "named.yaml")
    assert (load_config().limits.tags, load_config().limits.batch) == (9, 10_000)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_variables_expand_in_a_file_saved_in_any_way(monkeypatch, encoding):
    monkeypatch.setenv("TAGS", "7")
    text = "limits:\r\n  tags: ${TAGS}\r\n  batch: ${UNSET}\r\nworkspace: ${UNSET:-café}\r\nembedder:\r\n"
    write("user/erstwhile.yaml", text, encoding)
    config = load_config()
    assert (config.limits.tags, config.limits.batch, config.workspace) == (7, 10_000, "café")


def test_settings_that_are_not_unicode_are_refused_with_the_line():
    write("user/erstwhile.yaml", "background: false\nworkspace: café\n", "cp1252")
    with pytest.raises(InvalidError, match="at line 2; save it as UTF-8"):
        load_config()


def test_other_programs_sections_are_left_alone():
    write("user/config.yaml", "server: {port: 1}\nembed: !secret x\nhooks: {pre: x}\n2: two")
    assert load_config() == Config()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("embeder: {}", 'mean "embedder"'),
        ("embedder: {modle: x}", 'embedder.modle.*mean "model"'),
        ("embedder: {provider: openai}", "base_url"),
        ("limits: {tags: many}", "limits.tags"),
        ("limits: [", "not valid YAML"),
        ("- a list", "mapping"),
        ("limits: {tags: 5}\npool_size: 2\nlimits: {batch: 5}", '"limits" is given twice, on lines 1 and 3'),
        ("hooks:\n- events: a\n  call: m:f\n  events: b", '"events" is given twice, on lines 2 and 4'),
        ("limits: &a {tags: *a}", "nested"),
    ],
)
def test_a_mistake_names_the_file_and_the_key(text, words):
    write("user/erstwhile.yaml", text)
    with pytest.raises(InvalidError, match=f"erstwhile.yaml.*{words}"):
        load_config()


def test_a_merged_key_may_be_overridden_and_another_program_may_repeat_its_own():
    write(
        "user/erstwhile.yaml",
        "theirs: &base {tags: 5, batch: 6}\nweb: {a: 1, a: 2}\nweb: 1\nlimits: {<<: *base, tags: 7}",
    )
    limits = load_config().limits
    assert (limits.tags, limits.batch) == (7, 6)


@pytest.mark.parametrize("value", [None, ""])
@pytest.mark.parametrize(
    "settings",
    [
        {"workspace": "${TENANT}"},
        {"workspace": "shop-${TENANT}"},
        {"store": "${TENANT}"},
        {"store": "data/${TENANT}/memory.db"},
        {"retention": {"captured": "${TENANT}"}},
        {"hooks": [{"events": ["run.started"], "agent": "${TENANT}", "call": "audit:note"}]},
        {"serving": {"allowed_hosts": ["*${TENANT}"]}},
        {"serving": {"folders": {"shop": "${TENANT}/"}}},
        {"serving": {"mcp_tools": "${TENANT}"}},
        {"task_memory": {"api_base": "${TENANT}"}},
        {"task_memory": {"service_key": "${TENANT}"}},
    ],
    ids=json.dumps,
)
def test_an_unset_variable_is_an_error_where_the_default_would_redirect_or_widen(settings, value, monkeypatch):
    monkeypatch.delenv("TENANT", raising=False) if value is None else monkeypatch.setenv("TENANT", value)
    write("named.yaml", json.dumps(settings))
    for source in (settings, "named.yaml"):
        with pytest.raises(InvalidError, match=f"{next(iter(settings))}.*TENANT, which is unset or empty"):
            Memory(config=source)


@pytest.mark.parametrize("workspace", ["", "${UNSET:-}", "$TENANT", "${TENANT-shop}", "${TENANT:?}"])
def test_a_workspace_is_never_empty_or_half_expanded(workspace):
    with pytest.raises(InvalidError, match="workspace"):
        load_config({"workspace": workspace})


def test_a_default_stands_in_for_an_unset_variable():
    config = load_config({"workspace": "shop${UNSET:-}-${UNSET:-eu}", "task_memory": {"api_base": "${UNSET:-}"}})
    assert (config.workspace, config.task_memory.api_base) == ("shop-eu", None)


def test_a_named_file_must_exist():
    with pytest.raises(InvalidError, match=r"missing\.yaml"):
        load_config("missing.yaml")


def test_arguments_beat_variables_which_beat_the_config(monkeypatch):
    config = Config(store="c.db", workspace="c")
    assert store_address(None, Config()) == str(platformdirs.user_data_path("erstwhile", False) / "memory.db")
    assert (store_address(None, config), workspace_name(None, config)) == ("c.db", "c")
    monkeypatch.setenv("ERSTWHILE_STORE", "e.db")
    monkeypatch.setenv("ERSTWHILE_WORKSPACE", "e")
    assert (store_address(None, config), workspace_name(None, config)) == ("e.db", "e")
    assert (store_address("a.db", config), workspace_name("a", config)) == ("a.db", "a")
    with pytest.raises(InvalidError, match="workspace"):
        workspace_name("", config)


def test_paths_in_a_file_are_meant_from_its_folder(tmp_path):
    write("settings/e.yaml", "store: s.db\nembedder: {model: ./mini}")
    config = load_config("settings/e.yaml")
    assert [Path(config.store), Path(config.embedder.model)] == [
        tmp_path / "settings" / name for name in ("s.db", "mini")
    ]
