"""Logs as a JSON object a line. They never hold stored text, arguments or keys."""

import json
import logging
import traceback
from datetime import UTC, datetime
from pathlib import Path

_logger = logging.getLogger("erstwhile.server")


def event(level: int, name: str, error: BaseException | None = None, /, **fields: object) -> None:
    _logger.log(level, name, exc_info=error, extra={"fields": fields})


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        is_safe = record.name.startswith("erstwhile") or (record.name.startswith("uvicorn") and not record.args)
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            # A library may have put a request's contents in its message, so only the place that logged it is kept.
            "event": record.getMessage() if is_safe else f"{record.name} at {record.funcName}:{record.lineno}",
            **getattr(record, "fields", {}),
        }
        if record.exc_info and (error := record.exc_info[1]):
            frames = traceback.extract_tb(error.__traceback__)
            line["error"] = type(error).__name__
            line["stack"] = [f"{Path(frame.filename).name}:{frame.lineno} {frame.name}" for frame in frames]
        return json.dumps(line)


def configure(level: int = logging.INFO) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("erstwhile").setLevel(level)
    logging.captureWarnings(True)
