"""Runs the README's two commands as a new user would, on the oldest and newest Python, with both sets of dependencies.

Each cell has its own clone of the last commit, an empty model cache, no PostgreSQL and no public data.
The Pythons come from conda-forge, by micromamba.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# ONNX Runtime has no build for a later one.
PYTHONS = ["3.11", "3.14"]
DEPENDENCIES = ["pinned", "newest"]
COMMANDS = [["erstwhile", "demo"], ["--dev", "pytest"]]
_NOT_A_NEW_USERS = (
    "ERSTWHILE_",
    "PYTHONPATH",
    "PYTHONHOME",
    "VIRTUAL_ENV",
    "HF_HUB_CACHE",
    "HUGGINGFACE_HUB_CACHE",
    "HF_HUB_OFFLINE",
)


def run_cell(folder: Path, python: str, dependencies: str) -> None:
    """Raises CalledProcessError at the first step that fails."""
    prefix, clone = folder / "python", folder / "erstwhile"
    create = ["micromamba", "create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]
    subprocess.run([*create, "--prefix", prefix, f"python={python}"], check=True)
    subprocess.run(["git", "clone", "--quiet", ROOT, clone], check=True)
    env = {name: value for name, value in os.environ.items() if not name.startswith(_NOT_A_NEW_USERS)}
    env["HF_HOME"] = str(folder / "models")
    options = ["--newest"] if dependencies == "newest" else []
    for command in COMMANDS:
        subprocess.run([prefix / "bin/python3", "scripts/env.py", *options, *command], cwd=clone, env=env, check=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", nargs="+", default=PYTHONS, help=f"Default: {' '.join(PYTHONS)}")
    parser.add_argument("--dependencies", nargs="+", choices=DEPENDENCIES, default=DEPENDENCIES, help="Default: both")
    parser.add_argument("--keep", action="store_true", help="Keep the folders of the cells that pass, too")
    arguments = parser.parse_args()
    if missing := [program for program in ("git", "micromamba") if not shutil.which(program)]:
        sys.exit(f"This needs {' and '.join(missing)} on the PATH.")
    rows, has_failed = [], False
    for python, dependencies in product(arguments.python, arguments.dependencies):
        folder, began = Path(tempfile.mkdtemp(prefix="erstwhile-matrix-")), time.monotonic()
        print(f"Python {python} with {dependencies} dependencies, in {folder}", flush=True)
        try:
            run_cell(folder, python, dependencies)
        except subprocess.CalledProcessError:
            result, has_failed = f"FAILED, kept in {folder}", True
        else:
            result = "passed"
            if not arguments.keep:
                shutil.rmtree(folder)
        rows.append(f"| {python} | {dependencies} | {(time.monotonic() - began) / 60:.1f} | {result} |")
    print("| Python | Dependencies | Minutes | Result |\n|---|---|---|---|", *rows, sep="\n")
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
