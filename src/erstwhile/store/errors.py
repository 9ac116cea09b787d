"""Translating a driver's error into `UnavailableError`, with the remedy if the cause is known."""

from erstwhile.errors import UnavailableError

RESTORE = "Restore a backup; or `erstwhile export --salvage` what can still be read, and import that into a new store"
_FREE_SPACE = "Free some space and try again; what was stored before is safe"

# Prefixes of SQLite's error names and of PostgreSQL's SQLSTATE codes.
_DAMAGE_CODES = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "XX001", "XX002")
_DATA_CODES = ("SQLITE_TOOBIG", "SQLITE_CONSTRAINT", "22", "23", "54")
_REMEDIES = {
    ("SQLITE_FULL", "53100"): _FREE_SPACE,
    ("SQLITE_IOERR",): f"Its disk may be full or failing. {_FREE_SPACE}",
    ("SQLITE_READONLY", "SQLITE_CANTOPEN"): "Give this user the right to read and write the file and its folder",
    ("25006",): "Name a server that takes writes",
}


class DamagedError(UnavailableError):
    """The stored data is corrupt."""

    def __init__(self, cause: str, store: str = "the store") -> None:
        super().__init__(f"{store} is damaged: {cause}. {RESTORE}")
        self.cause = cause


def translate_error(error: BaseException | None, location: str) -> UnavailableError:
    cause = str(error).strip().partition("\n")[0].rstrip(".")
    code = _code(error)
    if cause.startswith("Could not decode to UTF-8"):
        # The driver's message goes on to quote the text.
        return DamagedError("some text is not UTF-8", f"the store at {location}")
    if code.startswith(_DAMAGE_CODES):
        return DamagedError(cause, f"the store at {location}")
    advice = "".join(f". {remedy}" for codes, remedy in _REMEDIES.items() if code.startswith(codes))
    return UnavailableError(f"the store at {location} can't be used: {cause}{advice}")


def is_caused_by_data(error: BaseException) -> bool:
    """Whether the store rejected a value, such as one that is too long for an index, and so stored nothing."""
    cause = getattr(error.__cause__, "orig", error.__cause__)
    return _code(cause).startswith(_DATA_CODES)


def _code(error: BaseException | None) -> str:
    return getattr(error, "sqlite_errorname", None) or getattr(error, "sqlstate", None) or ""
