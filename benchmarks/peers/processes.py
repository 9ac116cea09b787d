"""Installing each peer in an environment of its own, and talking to a system's process."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download

from erstwhile.config import EmbedderConfig

ROOT = Path(__file__).resolve().parents[2]
PEERS = {
    "mem0": ["mem0ai==2.2.1"],
    "LangGraph": ["langgraph-checkpoint-sqlite==3.1.2", "orjson"],
    "Chroma": ["chromadb==1.5.9"],
}
_QUIET = {"MEM0_TELEMETRY": "False", "ANONYMIZED_TELEMETRY": "False", "LANGSMITH_TRACING": "false"}


class Process:
    def __init__(self, child: "subprocess.Popen[str]") -> None:
        self._child = child

    def ask(self, method: str, *arguments: object) -> tuple[Any, float]:
        """The result, and the seconds that it took inside the process."""
        assert self._child.stdin and self._child.stdout
        print(json.dumps([method, *arguments]), file=self._child.stdin, flush=True)
        if not (line := self._child.stdout.readline()):
            raise SystemExit(f"A system stopped during {method}; its message is above.")
        result, seconds = json.loads(line)
        return result, seconds


@dataclass
class Launcher:
    folder: Path
    # The peers' interpreter, which must be able to load SQLite extensions.
    python: str
    threads: int

    def __post_init__(self) -> None:
        hf_hub_download(EmbedderConfig().model, "onnx/model_quantized.onnx")
        self._model = Path(hf_hub_download(EmbedderConfig().model, "tokenizer.json")).parent

    def _install(self, name: str) -> str:
        home = self.folder / "environments" / name
        python = str(home / "bin" / "python")
        if not (home / "installed").exists():
            runtime = [f"{package}=={version(package)}" for package in ("onnxruntime", "tokenizers", "numpy")]
            subprocess.run([self.python, "-m", "venv", home], check=True)
            subprocess.run([python, "-m", "pip", "install", "-q", *PEERS[name], *runtime], check=True, stdout=2)
            (home / "installed").touch()
        return python

    @contextmanager
    def start(self, name: str, store: Path) -> Iterator[Process]:
        store.mkdir(parents=True, exist_ok=True)
        python = self._install(name) if name in PEERS else sys.executable
        command = [python, "-m", "benchmarks.peers.systems", name, store, self._model, str(self.threads)]
        environment = os.environ | _QUIET | {"MEM0_DIR": str(self.folder / "mem0-home")}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        pipe = subprocess.PIPE
        with subprocess.Popen(
            list(map(str, command)), stdin=pipe, stdout=pipe, text=True, cwd=ROOT, env=environment
        ) as child:
            yield Process(child)
