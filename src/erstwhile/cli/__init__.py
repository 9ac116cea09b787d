"""The command line. Commands import the rest of the package only when they run, to keep `--help` fast."""

import io
import os
import sys

from erstwhile.cli import agents, demo, entities, episodes, knowledge, maintenance, profile, server, setup, transfer
from erstwhile.cli.app import app, app_for
from erstwhile.cli.output import warn
from erstwhile.text.decoding import detect_encoding

# Importing a module registers its commands.
__all__ = [
    "agents",
    "app",
    "demo",
    "entities",
    "episodes",
    "knowledge",
    "main",
    "maintenance",
    "profile",
    "server",
    "setup",
    "transfer",
]


def main() -> None:
    # Stored text can be in any script, whatever the locale says.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    arguments = [_decode_argument(argument) for argument in sys.argv[1:]]
    try:
        app_for(arguments)(arguments, prog_name="erstwhile")
    except OSError as error:
        if not isinstance(error, BrokenPipeError):
            warn(f"error: {error}")
        # Python would try to flush the same output again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)


def _decode_argument(argument: str) -> str:
    """Decodes an argument that the locale couldn't decode. An existing path keeps its bytes."""
    if any("\udc80" <= character <= "\udcff" for character in argument) and not os.path.lexists(argument):
        data = os.fsencode(argument)
        return data.decode(detect_encoding(data) or "utf-8", errors="replace")
    return argument
