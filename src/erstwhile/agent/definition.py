"""Loading an agent from its folder or from a function, and creating a new agent's folder."""

import inspect
import json
import os
import sys
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, overload

from erstwhile.agent.context import Context
from erstwhile.agent.manifest import FILE_NAMES, Manifest, parse_manifest, read_manifest
from erstwhile.errors import ConflictError, InvalidError, NotFoundError, UnavailableError
from erstwhile.text.hashing import digest

Handler = Callable[[Context, dict[str, Any]], Awaitable[Any]]
Function = TypeVar("Function", bound=Callable[..., Any])

_IS_TOOL = "_erstwhile_tool"
REQUIRES_APPROVAL = "_erstwhile_requires_approval"
_import_lock = threading.RLock()
_loaded_folders: set[Path] = set()


@overload
def tool(function: Function) -> Function: ...


@overload
def tool(*, requires_approval: bool = False) -> Callable[[Function], Function]: ...


def tool(
    function: Function | None = None, *, requires_approval: bool = False
) -> Function | Callable[[Function], Function]:
    """Marks a function in an agent's module as a tool. Its docstring and annotations are its schema.

    With `requires_approval`, a call suspends the run until a person approves or rejects it.
    """

    def mark(function: Function) -> Function:
        setattr(function, _IS_TOOL, True)
        setattr(function, REQUIRES_APPROVAL, requires_approval)
        return function

    return mark if function is None else mark(function)


@dataclass(frozen=True)
class Agent:
    manifest: Manifest
    handler: Handler | None = None
    functions: Sequence[Callable[..., Any]] = ()
    folder: Path | None = None

    @classmethod
    def of(
        cls, handler: Handler | None = None, *, functions: Sequence[Callable[..., Any]] = (), **manifest: Any
    ) -> "Agent":
        """Defines an agent in code. The keyword arguments are the keys of agent.yaml."""
        return cls(parse_manifest(manifest, getattr(handler, "__name__", "agent")), handler, functions)

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> "Agent":
        path = Path(folder).expanduser().resolve()
        path = path.parent if path.is_file() else path
        manifest = read_manifest(path)
        file, _, name = manifest.entrypoint.partition(":")
        module = _import_entrypoint(path, path / file)
        handler = getattr(module, name or "run", None)
        if not inspect.iscoroutinefunction(handler):
            raise InvalidError(f"{path / file} must define `async def {name or 'run'}(ctx, input)`")
        tools = [
            value for value in vars(module).values() if inspect.isroutine(value) and getattr(value, _IS_TOOL, False)
        ]
        return cls(manifest, handler, tools, path)


AgentSource = Agent | str | os.PathLike[str] | Mapping[str, Any]


def as_agent(source: AgentSource) -> Agent:
    if isinstance(source, Agent):
        return source
    return Agent.of(**source) if isinstance(source, Mapping) else Agent.load(source)


def _import_entrypoint(folder: Path, file: Path) -> ModuleType:
    """Executes the file again for each run, so that runs share no module state."""
    if not file.is_file() or file.suffix != ".py":
        raise NotFoundError(f"the entrypoint {file} {'is not a Python file' if file.is_file() else 'does not exist'}")
    module = ModuleType(f"erstwhile_agent_{digest(str(file))}")
    module.__file__ = str(file)
    with _import_lock:
        _prepend_to_path(folder)
        sys.modules[module.__name__] = module
        try:
            exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))
        except (Exception, SystemExit) as error:
            raise InvalidError(f"{file} can't be loaded: {type(error).__name__}: {error}") from error
    return module


def _prepend_to_path(folder: Path) -> None:
    """Puts the folder first on `sys.path`, and unloads modules of the same name from other agents."""
    for sibling in folder.glob("*.py"):
        origin = getattr(sys.modules.get(sibling.stem), "__file__", None)
        if origin and Path(origin).parent in _loaded_folders - {folder}:
            del sys.modules[sibling.stem]
    _loaded_folders.add(folder)
    sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]


def new(folder: str | os.PathLike[str]) -> Path:
    """Creates an agent that runs with or without a language model. No file is overwritten."""
    path = Path(folder).expanduser().resolve()
    if existing := [name for name in (*FILE_NAMES, "agent.py") if (path / name).exists()]:
        raise ConflictError(f"{path / existing[0]} exists already")
    try:
        path.mkdir(parents=True, exist_ok=True)
        for name in ("agent.py", "agent.yaml"):
            text = files(__package__).joinpath("scaffold", f"{name}.txt").read_text("utf-8")
            (path / name).write_text(text.replace("NAME", json.dumps(path.name, ensure_ascii=False)), "utf-8")
    except OSError as error:
        raise UnavailableError(f"can't write to {path}: {error.strerror}") from None
    return path
