"""The settings models, and loading them from files or a mapping."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PrivateAttr, SecretStr, model_validator

from erstwhile.config_files import DEFAULT_WORKSPACE, choose_store, expand
from erstwhile.config_files.layers import Layer, data_file_path, find_layers, make_paths_absolute, overlay
from erstwhile.errors import InvalidError, quoted
from erstwhile.text.times import parse_duration
from erstwhile.types.base import Arguments, Limits, Name, Tags, Text, parse
from erstwhile.types.lessons import Algorithm
from erstwhile.types.salience import RetentionKey

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
MAX_WORKSPACE_LENGTH = 100
DEFAULT_DATA_FILE = "workspace/agent/task-data.json"


class EmbedderConfig(Arguments):
    provider: Literal["onnx", "openai", "none"] = "onnx"
    model: str = DEFAULT_MODEL
    query_prefix: str = ""
    document_prefix: str = ""
    file: str | None = None
    pooling: Literal["mean", "cls", "max", "last", "model"] = "mean"
    window: int = Field(256, ge=8)
    threads: int | None = Field(None, ge=1)
    base_url: str | None = None
    api_key: SecretStr | None = None
    dimensions: int | None = Field(None, ge=1)
    timeout: float = Field(30, gt=0)

    @model_validator(mode="after")
    def _check_provider(self) -> Self:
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
    """Dollars per million tokens."""

    input: float = Field(ge=0, allow_inf_nan=False)
    output: float = Field(ge=0, allow_inf_nan=False)

    def of(self, input_tokens: int, output_tokens: int) -> float:
        return (input_tokens * self.input + output_tokens * self.output) / 1_000_000


class LlmConfig(Arguments):
    provider: Literal["openai", "anthropic"] = "openai"
    base_url: Name | None = None
    model: Name | None = None
    api_key: SecretStr | None = None
    timeout: float = Field(60, gt=0)
    extract: bool = True
    prices: dict[Name, Price] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_endpoint(self) -> Self:
        """The other settings also apply to a model that the caller passes in, which has no endpoint."""
        is_endpoint = self.base_url or self.model or self.api_key or self.provider != "openai"
        if is_endpoint and not (self.base_url and self.model):
            raise ValueError("needs both base_url and model for an endpoint")
        return self


class ServingConfig(Arguments):
    host: Name = "127.0.0.1"
    port: int = Field(8377, ge=0, le=65535)
    allowed_hosts: Tags = Field(default_factory=list)
    allowed_origins: Tags = Field(default_factory=list)
    rate_limit: float = Field(200, ge=0, allow_inf_nan=False)
    workers: int = Field(1, ge=1, le=256)
    write_queue: int = Field(500, ge=1)
    mcp_tools: Tags = Field(default_factory=list)
    folders: dict[Name, Text] = Field(default_factory=dict)
    agents: Text | None = None


class Hook(Arguments):
    events: Tags
    agent: Name = "*"
    command: Text | list[str] | None = None
    call: Name | None = None

    @model_validator(mode="after")
    def _check_action(self) -> Self:
        if bool(self.command) == bool(self.call):
            raise ValueError("needs a command, or a call such as module:function")
        return self


class CaptureConfig(Arguments):
    """Which projects' conversations the hooks store."""

    enabled: bool = True
    exclude: list[Text] = Field(default_factory=list)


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
    data_file: Annotated[str | None, BeforeValidator(_false_is_none)] = DEFAULT_DATA_FILE
    service_url: Annotated[str, Field(pattern=r"^https?://[^/]")] | None = None
    service_key: SecretStr | None = None
    timeout: float = Field(3, gt=0, le=600)
    # Private, so that no file can set it.
    _notices: tuple[str, ...] = PrivateAttr(())

    @property
    def notices(self) -> list[str]:
        """Explains why the configured data file is not in use."""
        return list(self._notices)


def _parse_interval(value: object) -> object:
    # YAML reads `off` as false.
    return "off" if value is False or value == "off" else parse_duration(value)


def _parse_half_life(value: object) -> object:
    try:
        return "keep" if value == "keep" else parse_duration(value)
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
    consolidation_interval: Annotated[timedelta | Literal["off"], BeforeValidator(_parse_interval)] = timedelta(hours=6)
    retention: dict[RetentionKey, Annotated[timedelta | Literal["keep"], BeforeValidator(_parse_half_life)]] = Field(
        default_factory=dict
    )
    vacuum_on_forget: bool = True
    pool_size: int = Field(10, ge=1)
    remote_timeout: float = Field(60, gt=0)
    remote_retries: int = Field(4, ge=0, le=10)
    # The data file is used only if the config has a task_memory section.
    task_memory: TaskMemoryConfig = Field(default_factory=lambda: TaskMemoryConfig.model_validate({"data_file": False}))
    hooks: list[Hook] = Field(default_factory=list)
    capture: CaptureConfig | None = None
    serving: ServingConfig = Field(default_factory=ServingConfig)
    # Private, so that no file can set it.
    _files: tuple[Path, ...] = PrivateAttr(())

    @property
    def files(self) -> list[Path]:
        """The files that hold these settings."""
        return list(self._files)


ConfigSource = Config | Mapping[str, Any] | str | os.PathLike[str] | None


def load_config(source: ConfigSource = None) -> Config:
    """Settings from a mapping or a named YAML file; or else the user's file, with the current folder's on top."""
    if isinstance(source, Config):
        return source
    if isinstance(source, Mapping):
        with _errors_prefixed("config"):
            return parse(Config, expand({name: value for name, value in source.items() if is_setting(name, value)}))
    return config_from(find_layers(source, Path()))


def config_from(layers: Sequence[Layer]) -> Config:
    config, merged = Config(), dict[str, Any]()
    default_data_file: str | None = None
    untrusted, files = None, []
    for layer in layers:
        settings = layer.settings(is_setting)
        files += [layer.path.absolute()] if settings else []
        make_paths_absolute(settings, layer)
        merged = overlay(merged, settings)
        # Validating after each file lets an error name the file that caused it.
        with _errors_prefixed(str(layer.path)):
            config = parse(Config, merged)
        if not layer.is_trusted:
            untrusted = layer.path
        elif settings.get("task_memory") is not None:
            default_data_file = data_file_path(DEFAULT_DATA_FILE, layer)
    config._files = tuple(files)
    if "data_file" in config.task_memory.model_fields_set:
        return config
    task_memory = config.task_memory.model_copy(update={"data_file": default_data_file})
    if untrusted:
        task_memory._notices = (
            f"This folder's {DEFAULT_DATA_FILE} is neither read nor written, because {untrusted} is not trusted. "
            "The lessons are in the store. `erstwhile trust` allows the file.",
        )
    return config.model_copy(update={"task_memory": task_memory})


def store_address(explicit: str | os.PathLike[str] | None, config: Config) -> str:
    return choose_store(explicit, config.store)[0]


def workspace_name(explicit: str | None, config: Config) -> str:
    name = (
        explicit
        if explicit is not None
        else os.environ.get("ERSTWHILE_WORKSPACE") or config.workspace or DEFAULT_WORKSPACE
    )
    if not (isinstance(name, str) and name.strip() and name.isprintable() and len(name) <= MAX_WORKSPACE_LENGTH):
        raise InvalidError(f"workspace {quoted(name)} must be 1 to {MAX_WORKSPACE_LENGTH} printable characters")
    return name


def is_setting(name: object, value: object) -> bool:
    """Whether a top-level key is Erstwhile's. A near miss counts, so that validation reports the typo."""
    # Many programs have a `hooks` section, but only Erstwhile's is a list.
    if name == "hooks":
        return isinstance(value, list)
    return bool(get_close_matches(str(name).lower(), list(Config.model_fields), 1, 0.8))


@contextmanager
def _errors_prefixed(source: str) -> Iterator[None]:
    try:
        yield
    except InvalidError as error:
        raise InvalidError(f"{source}: {error}") from None
