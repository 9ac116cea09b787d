"""The time that a new process takes to import `Memory`, and to go on to its first calls."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks import targets

_ROUNDS = 11
_LIBRARIES = "import numpy, pydantic, sqlalchemy"
_IMPORT = "from erstwhile import Memory"
# Without a model, whose loading would hide the rest.
_OPEN = f"{_IMPORT}; memory = Memory('memory.db', config={{'embedder': {{'provider': 'none'}}}})"
_PROGRAMS = {
    "Import `Memory`": _IMPORT,
    "Import and open a store": _OPEN,
    "Import, open and remember": f"{_OPEN}; memory.remember('The kiln is fired on Fridays.')",
    "Import, open and recall": f"{_OPEN}; memory.recall('When is the kiln fired?')",
}


def _seconds(program: str, folder: str) -> float:
    # Bytecode is cached, as it is for an installed package.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(Path(folder, "bytecode"))}
    timed = f"from time import perf_counter; began = perf_counter(); {program}; print(perf_counter() - began)"
    return float(subprocess.check_output([sys.executable, "-c", timed], cwd=folder, env=environment))


def compare(folder: Path) -> None:
    programs = [_LIBRARIES, *_PROGRAMS.values()]
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        # The first round compiles the modules and creates the store.
        rounds = [[_seconds(program, scratch) for program in programs] for _ in range(1 + _ROUNDS)][1:]
    libraries, *ours = map(median, zip(*rounds, strict=True))
    for (work, program), seconds in zip(_PROGRAMS.items(), ours, strict=True):
        other = f"numpy, pydantic and SQLAlchemy {libraries:.2f} s"
        targets.row(work, f"{seconds:.2f} s", other, seconds / libraries, most=1.3 if program == _IMPORT else None)
