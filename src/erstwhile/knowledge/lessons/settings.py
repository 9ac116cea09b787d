"""Resolving task memory's models and keys from its settings, the environment and the main models."""

import os
from pathlib import Path

from pydantic import SecretStr

from erstwhile.config import Config, EmbedderConfig, LlmConfig
from erstwhile.config_files import KEY_PREFIX


def _setting(config: Config, name: str, variable: str) -> str | None:
    value = getattr(config.task_memory, name)
    return (
        (value.get_secret_value() if isinstance(value, SecretStr) else value)
        or os.environ.get(f"TASK_MEMORY_{variable}")
        or None
    )


def _endpoint(config: Config, main: LlmConfig | EmbedderConfig | None) -> tuple[str | None, SecretStr | None]:
    """A base URL and its key. The main model's key is sent only to the main model's URL."""
    main_base = main.base_url if main else None
    base, key = _setting(config, "api_base", "API_BASE") or main_base, _setting(config, "api_key", "API_KEY")
    if key and not key.startswith(KEY_PREFIX):
        return base, SecretStr(key)
    return base, main.api_key if main and (base or "").rstrip("/") == (main_base or "").rstrip("/") else None


def llm_config(config: Config) -> LlmConfig | None:
    base, key = _endpoint(config, config.llm)
    model = _setting(config, "llm_model", "LLM_MODEL") or (config.llm.model if config.llm else None)
    if not (base and model):
        return None
    return (config.llm or LlmConfig(base_url=base, model=model)).model_copy(
        update={"base_url": base, "model": model, "api_key": key}
    )


def lacks_endpoint(config: Config) -> bool:
    return bool(_setting(config, "llm_model", "LLM_MODEL")) and llm_config(config) is None


def embedder_config(config: Config) -> EmbedderConfig | None:
    """None if the main embedder is used. A hub name or a folder runs locally, unless an endpoint is set for it."""
    if (model := _setting(config, "embedding_model", "EMBED_MODEL")) is None:
        return None
    is_local = "/" in model or Path(model).is_dir()
    base, key = _endpoint(config, config.embedder if config.embedder.base_url or is_local else config.llm)
    return (
        EmbedderConfig(provider="openai", model=model, base_url=base, api_key=key)
        if base
        else EmbedderConfig(model=model)
    )


def service_key(config: Config) -> str | None:
    if key := config.task_memory.service_key:
        return key.get_secret_value()
    api_key = _setting(config, "api_key", "API_KEY") or ""
    return api_key if api_key.startswith(KEY_PREFIX) else os.environ.get("ERSTWHILE_API_KEY")
