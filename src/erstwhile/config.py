"""Settings: where they are read from, and what they may say."""

import os
from collections.abc import Mapping
from datetime import timedelta
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, SecretStr, model_validator

from erstwhile.config_files import SHARED_FILE, anchored_store, chosen_store, expand, find_file, read_yaml
from erstwhile.errors import InvalidError, quoted
from erstwhile.model.fields import Arguments, Name, Tags, Text
from erstwhile.model.lessons import Algorithm
from erstwhile.model.salience import RetentionKey
from erstwhile.model.validation import Limits, parse
from erstwhile.text.durations import parse_duration

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
DEFAULT_WORKSPACE = "default"
LONGEST_WORKSPACE = 100


class EmbedderConfig(Arguments):
    provider: Literal["onnx", "openai", "none"] = "onnx"
    model: str = DEFAULT_MODEL
    query_prefix: str = ""
    document_prefix: str = ""
    file: str | None = None
    pooling: Literal["mean", "cls"] = "mean"
    window: int = Field(256, ge=8)
    threads: int | None = Field(None, ge=1)
    base_url: str | None = None
    api_key: SecretStr | None = None
    dimensions: int | None = Field(None, ge=1)
    timeout: float = Field(30, gt=0)

    @model_validator(mode="after")
    def _fits_provider(self) -> Self:
        if self.provider == "openai" and not (self.base_url and "model" in self.model_fields_set):
            raise ValueError('needs base_url and model when provider is "openai"')
        if self.provider == "onnx" and self.base_url:
            raise ValueError('has a base_url, which needs provider: "openai"')
        return self


class RerankerConfig(Arguments):
    model: Name
    file: str | None = None
    candidates: int = Field(30, ge=1, le=1000)
    threads: int | None = Field(None, ge=1)


class Price(Arguments):
    """Dollars for a million tokens."""

    input: float = Field(ge=0, allow_inf_nan=False)
    output: float = Field(ge=0, allow_inf_nan=False)

    def of(self, input_tokens: int, output_tokens: int) -> float:
        return (input_tokens * self.input + output_tokens * self.output) / 1_000_000


class LlmConfig(Arguments):
    base_url: Name
    model: Name
    api_key: SecretStr | None = None
    timeout: float = Field(60, gt=0)
    extract: bool = True
    prices: dict[Name, Price] = Field(default_factory=dict)


class ServingConfig(Arguments):
    host: Name = "127.0.0.1"
    port: int = Field(8377, ge=0, le=65535)
    allowed_hosts: Tags = Field(default_factory=list)
    allowed_origins: Tags = Field(default_factory=list)
    rate_limit: float = Field(200, ge=0, allow_inf_nan=False)
    mcp_tools: Tags = Field(default_factory=list)
    folders: dict[Name, Text] = Field(default_factory=dict)
    agents: Text | None = None


class Hook(Arguments):
    events: Tags
    agent: Name = "*"
    command: Text | list[str] | None = None
    call: Name | None = None

    @model_validator(mode="after")
    def _does_one_thing(self) -> Self:
        if bool(self.command) == bool(self.call):
            raise ValueError("needs a command, or a call such as module:function")
        return self


def _false_is_none(value: object) -> object:
    return None if value is False else value


class TaskMemoryConfig(Arguments):
    enabled: bool = True
    retrieval_algo: Algorithm = "ACE"
    summary_algo: Algorithm = "ACE"
    llm_model: Name | None = None
    embedding_model: Name | None = None
    api_key: SecretStr | None = None
    api_base: Name | None = None
    data_file: Annotated[str | None, BeforeValidator(_false_is_none)] = "workspace/agent/task-data.json"
    service_url: Annotated[str, Field(pattern=r"^https?://[^/]")] | None = None
    service_key: SecretStr | None = None
    timeout: float = Field(3, gt=0, le=600)


def _interval(value: object) -> object:
    # YAML reads `off` as false.
    return "off" if value is False or value in ("off", "never") else parse_duration(value)


def _half_life(value: object) -> object:
    try:
        return "keep" if value in ("keep", "forever") else parse_duration(value)
    except ValueError as error:
        raise ValueError(f'{error}; give a half-life, or "keep"') from None


class Config(Arguments):
    store: str | None = None
    workspace: str | None = None
    embedder: EmbedderConfig = Field(default_factory=EmbedderConfig)
    reranker: RerankerConfig | None = None
    llm: LlmConfig | None = None
    limits: Limits = Field(default_factory=Limits)
    background: bool = True
    consolidation_interval: Annotated[timedelta | Literal["off"], BeforeValidator(_interval)] = timedelta(hours=6)
    retention: dict[RetentionKey, Annotated[timedelta | Literal["keep"], BeforeValidator(_half_life)]] = Field(
        default_factory=dict
    )
    vacuum_on_forget: bool = True
    pool_size: int = Field(10, ge=1)
    remote_timeout: float = Field(60, gt=0)
    remote_retries: int = Field(4, ge=0, le=10)
    # Only a config that has the block gets the file.
    task_memory: TaskMemoryConfig = Field(default_factory=lambda: TaskMemoryConfig.model_validate({"data_file": False}))
    hooks: list[Hook] = Field(default_factory=list)
    serving: ServingConfig = Field(default_factory=ServingConfig)


ConfigSource = Config | Mapping[str, Any] | str | os.PathLike[str] | None


def load_config(source: ConfigSource = None, *, trust_folder: bool = True) -> Config:
    """Settings from a mapping, a YAML file, or the first default file that exists.

    Without `trust_folder`, the current folder's files are passed over: a cloned repository must not choose endpoints.
    """
    if isinstance(source, Config):
        return source
    if isinstance(source, Mapping):
        return _parse({name: value for name, value in source.items() if _is_ours(name, value)}, "config")
    path = find_file(source, trust_folder=trust_folder)
    if path is None:
        return Config()
    settings = read_yaml(path, _is_ours_in_a_shared_file if path == SHARED_FILE and not source else _is_ours)
    config = _parse(settings, str(path))
    try:
        return _anchored(config, path.resolve().parent)
    except (RuntimeError, OSError):
        raise InvalidError(f"{path} holds a path that is too long, or that starts with ~ and no user's name") from None


def store_address(given: str | os.PathLike[str] | None, config: Config) -> str:
    return chosen_store(given, config.store)


def workspace_name(given: str | None, config: Config) -> str:
    name = (
        given if given is not None else os.environ.get("ERSTWHILE_WORKSPACE") or config.workspace or DEFAULT_WORKSPACE
    )
    if not (isinstance(name, str) and name.strip() and name.isprintable() and len(name) <= LONGEST_WORKSPACE):
        raise InvalidError(f"workspace {quoted(name)} must be 1 to {LONGEST_WORKSPACE} printable characters")
    return name


def _is_ours(name: object, value: object) -> bool:
    """A name close to one of ours is taken for a slip, and so gets its error; any other belongs to another program."""
    # Many programs have hooks, and only ours are a list.
    if name == "hooks":
        return isinstance(value, list)
    return bool(get_close_matches(str(name).lower(), list(Config.model_fields), 1, 0.8))


def _is_ours_in_a_shared_file(name: object, value: object) -> bool:
    """These names are so common that there they are more likely another program's."""
    if name in ("llm", "reranker"):
        ours = LlmConfig if name == "llm" else RerankerConfig
        return (
            isinstance(value, dict)
            and ("base_url" if name == "llm" else "model") in value
            and value.keys() <= ours.model_fields.keys()
        )
    if name == "retention":
        return isinstance(value, dict) and not value.keys().isdisjoint(get_args(RetentionKey))
    if name == "hooks":
        return isinstance(value, list) and any(isinstance(one, dict) and "events" in one for one in value)
    return name not in ("store", "workspace") and _is_ours(name, value)


def _anchored(config: Config, folder: Path) -> Config:
    """A path in a file is meant from that file's folder, wherever the process was started."""
    changes: dict[str, object] = {}
    if config.store:
        changes["store"] = anchored_store(config.store, folder)
    for name, section in (("embedder", config.embedder), ("reranker", config.reranker)):
        is_local = section is not None and getattr(section, "provider", "onnx") == "onnx"
        if section and is_local and (section.model.startswith(".") or (folder / section.model).is_dir()):
            changes[name] = section.model_copy(update={"model": str(folder / section.model)})
    folders = {name: str(folder / Path(path).expanduser()) for name, path in config.serving.folders.items()}
    agents = config.serving.agents and str(folder / Path(config.serving.agents).expanduser())
    if folders or agents:
        changes["serving"] = config.serving.model_copy(update={"folders": folders, "agents": agents})
    if data_file := config.task_memory.data_file:
        # A project keeps config/config.yaml beside its workspace folder.
        project = folder.parent if folder.name == SHARED_FILE.parent.name else folder
        changes["task_memory"] = config.task_memory.model_copy(
            update={"data_file": str(project / Path(data_file).expanduser())}
        )
    return config.model_copy(update=changes)


def _parse(settings: Mapping[str, Any], place: str) -> Config:
    try:
        return parse(Config, expand(settings))
    except InvalidError as error:
        raise InvalidError(f"{place}: {error}") from None
