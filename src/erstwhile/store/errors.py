"""A driver's error as one of ours, with the way out where its cause is known."""

from erstwhile.errors import UnavailableError

RESTORE = "Restore a backup; or `erstwhile export --salvage` what can still be read, and import that into a new store"
_MAKE_ROOM = "Free some space and try again; what was stored before is safe"

# By the start of SQLite's name for the error, or of PostgreSQL's SQLSTATE.
_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "XX001", "XX002")
_ADVICE = {
    ("SQLITE_FULL", "53100"): _MAKE_ROOM,
    ("SQLITE_IOERR",): f"Its disk may be full or failing. {_MAKE_ROOM}",
    ("SQLITE_READONLY", "SQLITE_CANTOPEN"): "Give this user the right to read and write the file and its folder",
    ("25006",): "Name a server that takes writes",
}


class DamagedError(UnavailableError):
    """What the store holds is not what was written."""

    def __init__(self, cause: str, store: str = "the store") -> None:
        super().__init__(f"{store} is damaged: {cause}. {RESTORE}")
        self.cause = cause


def explained(error: BaseException | None, location: str) -> UnavailableError:
    cause = str(error).strip().partition("\n")[0].rstrip(".")
    code = getattr(error, "sqlite_errorname", None) or getattr(error, "sqlstate", None) or ""
    if cause.startswith("Could not decode to UTF-8"):
        # The driver's message goes on to quote the text.
        return DamagedError("some text is not UTF-8", f"the store at {location}")
    if code.startswith(_DAMAGE):
        return DamagedError(cause, f"the store at {location}")
    advice = "".join(f". {words}" for codes, words in _ADVICE.items() if code.startswith(codes))
    return UnavailableError(f"the store at {location} can't be used: {cause}{advice}")
