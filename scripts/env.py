"""Runs a command in the project's own virtual environment, which it first makes or updates.

python3 scripts/env.py erstwhile demo
python3 scripts/env.py --dev pytest

--dev adds every extra and the tools for development.
--uv installs with uv instead of pip, which is several times faster.
--newest installs the newest dependencies that pyproject.toml allows, in place of those that constraints.txt pins.
"""

import hashlib
import os
import subprocess
import sys
import venv
from itertools import takewhile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
HOME = ROOT / ".venv"
BIN = HOME / ("Scripts" if os.name == "nt" else "bin")


def prepare(dev: bool, newest: bool, with_uv: bool) -> None:
    recipe = b"".join((ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt")) + bytes(ROOT)
    stamp = hashlib.sha256(recipe).hexdigest() + " newest" * newest
    marker = HOME / "installed.txt"
    installed = marker.read_text() if marker.exists() else ""
    if installed in (f"{stamp} dev", f"{stamp} {'dev' if dev else 'base'}"):
        return
    print(f"Installing into {HOME} ...", file=sys.stderr)
    if not installed:
        venv.create(HOME, with_pip=True, symlinks=os.name != "nt")
    pip = [str(BIN / "python"), "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    pinned = ["-c", "constraints.txt"]
    project = ["-e", ".[dev]" if dev else "."]
    if with_uv:
        uv = [str(BIN / "uv"), "pip", "install", "--quiet", "--python", str(BIN / "python")]
        commands = [[*pip, *pinned, "uv"], [*uv, *(["--upgrade"] if newest else pinned), *project]]
    else:
        versions = ["--upgrade", "--upgrade-strategy=eager"] if newest else pinned
        # Compiling would double the time, and the tests import a small part of what they need installed.
        commands = [[*pip, *versions, *(["--no-compile"] if dev else []), *project]]
    if any(subprocess.call(command, cwd=ROOT, stdout=sys.stderr) for command in commands):
        sys.exit("The installation failed; the installer's message is above.")
    marker.write_text(f"{stamp} {'dev' if dev else 'base'}")


def main(arguments: "list[str]") -> int:
    if sys.version_info < (3, 11):  # noqa: UP036 - this script is what an older Python would run
        sys.exit("Erstwhile needs Python 3.11 or later.")
    options = list(takewhile(lambda argument: argument.startswith("-"), arguments))
    command = arguments[len(options) :]
    if not command or set(options) - {"--dev", "--newest", "--uv"}:
        sys.exit(__doc__)
    prepare("--dev" in options, "--newest" in options, "--uv" in options)
    if "--dev" in options:
        # The tests start many processes, which would each compile all that they import.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PATH"] = f"{BIN}{os.pathsep}{os.environ.get('PATH', '')}"
    if os.name != "nt":
        os.execvp(command[0], command)
    return subprocess.call(command)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
