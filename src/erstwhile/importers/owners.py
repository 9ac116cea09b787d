"""The user to whom a record belongs. It becomes the scope, so that one user's text never reaches another's recall."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from erstwhile.errors import InvalidError, quoted
from erstwhile.importers.base import AmbiguousFileError, Item, Source, is_empty
from erstwhile.importers.notices import field_name
from erstwhile.types.transfer import Skipped

# The end user's id in a request to OpenAI's API. A trace may have it under its older name, `user`.
REQUEST_USER = "safetyidentifier"
_ID_FIELDS = ("userid", "enduserid", "customerid", "useruuid", REQUEST_USER)
# These may as well name the author or the subject of a note that a whole team shares.
_AMBIGUOUS_FIELDS = (
    *("user", "username", "useremail", "enduser", "uid", "customer", "customeremail"),
    *("accountid", "clientid", "memberid", "ownerid", "patientid", "tenantid"),
)
# A user, customer or patient with a number or an id, in the commonest other languages of spreadsheets.
_TRANSLATED_FIELD = re.compile(
    r"(?:id|n[oº]?|num[ée]ro|c[oó]digo|codice)?d?[eio]?"
    r"(?:kunden?|(?:be)?nutzer|patienten|cliente?|utilisateur|usu[aá]rio|paciente|utente|klant|gebruiker)"
    r"(?:id|nr|nummer)?"
)
# In these namespaces of OpenTelemetry, a user is an account of the infrastructure or a value that a tool handles.
_OTHER_NAMESPACES = (
    "process.",
    "db.",
    "host.",
    "os.",
    "cloud.",
    "aws.",
    "k8s.",
    "gen_ai.tool.",
    "tool.",
    "input.",
    "output.",
    "retrieval.",
)
_OTHER_ATTRIBUTES = {
    **dict.fromkeys(("user.hash", "enduser.pseudo.id"), "userid"),
    **dict.fromkeys(("llm.user", "llm.invocation_parameters.user", "gen_ai.user"), REQUEST_USER),
    **dict.fromkeys(("gen_ai.request.user", "gen_ai.openai.request.user"), REQUEST_USER),
    "langfuse_user_id": "userid",
    # LiteLLM names the end user, and also the owner of the API key.
    "user_api_key_end_user_id": "enduserid",
    "user_api_key_user_id": "accountid",
    **dict.fromkeys(("user.account_id", "user.account_uuid"), "accountid"),
}
# What vendors put before an application's own attribute, as in `ai.telemetry.metadata.userId`.
_VENDOR_PREFIX = re.compile(r".*\b(?:metadata|association\.properties)\.")
_AS_SHARED = "--column scope= to share them with every user"

_EMAIL = re.compile(r"(?:[^<>@]*<)?[^\s@<>:/]+@[\w-]+(?:\.[\w-]+)*\.[^\W\d]{2,}>?")
# International, with a trunk prefix, or North American. Bare digits are more often an id or a time.
_PHONE = re.compile(
    r"(?!\+\d+\.\d\d?$)(?:\+|00)[1-9](?:[ ()./-]{0,2}\d){7,14}"
    r"|(?!\d\d([./-])\d\d\1\d{4})\(?0[1-9](?:[ ()./-]{0,2}\d){8,10}"
    r"|(?:1[ .-])?(?:\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4}"
)
_MAX_CONTACT_LENGTH = 200
_CONTACT_SAMPLE = 1000
# These name someone by a role in a team's shared record.
_ROLE_FIELDS = frozenset(
    {"author", "assignee", "reporter", "reviewer", "decidedby", "content", "key", "channel", "source"}
)


class NoUserError(InvalidError):
    """A record's user field is empty, and sharing the record is not a safe guess."""

    def __init__(self, problem: str) -> None:
        super().__init__(f"{problem}; give --scope for such records, or {_AS_SHARED}")


User = str | NoUserError | None


def _column_name(title: str) -> str:
    """A table that was made from JSON has columns such as `metadata.user_id`."""
    return field_name(title.lower().removeprefix("request.").removeprefix("metadata."))


def attribute_name(title: str) -> str | None:
    """The user field that a span's attribute is, if any. Vendors add a prefix, as in `langfuse.user.id`."""
    title = title.lower()
    if title.startswith(_OTHER_NAMESPACES):
        return None
    endings = (field_name("".join(title.split(".")[-count:])) for count in (1, 2))
    own = _VENDOR_PREFIX.sub("", title)
    name = next((name for name in endings if name in _ID_FIELDS), _OTHER_ATTRIBUTES.get(own, _column_name(own)))
    return name if name in _ID_FIELDS or name in _AMBIGUOUS_FIELDS else None


def with_nested(record: Mapping[str, Any]) -> dict[str, Any]:
    """A record's fields, with those of its metadata and of its request."""
    fields = dict(record)
    for name in ("metadata", "request"):
        if isinstance(nested := record.get(name), dict):
            fields = with_nested(nested) | fields
    return fields


def owner(source: Source, record: Mapping[str, Any], name_of: Callable[[str], str | None] = _column_name) -> str | None:
    """The scope that a record's user field gives. None leaves the record in its own scope or the import's."""
    fields = with_nested(record)
    titles = {name_of(name): name for name in reversed(fields)}
    given = source.columns.get("scope")
    if given == "" or (given is None and "scope" in map(field_name, record)):
        return None
    if given:
        present = [title for title in fields if field_name(title) == field_name(given)] or [given]
    elif not (present := [titles[name] for name in _ID_FIELDS if name in titles]):
        _check_unambiguous(source, fields, titles)
        return None
    for title in present:
        if scope := _id(fields.get(title)):
            if not given:
                source.notify(
                    f"{quoted(title)} was read as the scope, so each record is recalled only for its user; "
                    f"to change that, give --column scope=NAME, or {_AS_SHARED}"
                )
            return scope
    if source.scope:
        return None
    raise NoUserError(f"it has no user in {quoted(present[0])}")


def user_of(source: Source, record: Mapping[str, Any], name_of: Callable[[str], str | None] = _column_name) -> User:
    """Like `owner`, but a missing user is returned, so that only what would be stored is reported."""
    try:
        return owner(source, record, name_of)
    except NoUserError as error:
        return error


def nobody(source: Source, problem: str) -> NoUserError | None:
    """The user of a record that names none, in a file whose other records do."""
    return None if source.scope or source.columns.get("scope") == "" else NoUserError(problem)


def _check_unambiguous(source: Source, fields: dict[str, Any], titles: dict[str | None, str]) -> None:
    names = [*_AMBIGUOUS_FIELDS, *(name for name in titles if name and _is_translated(name))]
    title = next((titles[n] for n in names if n in titles and not is_empty(fields[titles[n]])), None)
    if title and not source.scope:
        raise _doubtful(title)


def _is_translated(name: str) -> bool:
    # Alone, "client" is more often a program.
    return name != "client" and _TRANSLATED_FIELD.fullmatch(name) is not None


def _doubtful(title: str) -> AmbiguousFileError:
    return AmbiguousFileError(
        f"{quoted(title)} may name the user to whom each record is private; give "
        f"--column scope={quoted(title) if ' ' in title else title} to keep users apart, "
        f"--scope NAME to put all records in one scope, or {_AS_SHARED} (columns and scope in Python)"
    )


def is_user_field(title: str) -> bool:
    return _column_name(title) in (*_ID_FIELDS, *_AMBIGUOUS_FIELDS) or _is_translated(_column_name(title))


def check_contacts(source: Source, records: Iterable[object]) -> None:
    """Raises AmbiguousFileError if records that would be shared have several people's addresses in one column."""
    if not source.scope and "scope" not in source.columns and (title := contact_column(records)):
        raise _doubtful(title)


def contact_column(records: Iterable[object]) -> str | None:
    """The first column that mostly holds email addresses or phone numbers, and more than one."""
    filled, found = Counter[str](), Counter[str]()
    contacts: defaultdict[str, set[str]] = defaultdict(set)

    def candidates() -> list[str]:
        return [title for title in found if 2 * found[title] > filled[title]]

    for number, record in enumerate(records, 1):
        fields = with_nested(record) if isinstance(record, dict) else {}
        if {"scope", *_ID_FIELDS}.isdisjoint(map(_column_name, fields)):
            for title, value in fields.items():
                if isinstance(value, str) and value.strip() and _column_name(title) not in _ROLE_FIELDS:
                    filled[title] += 1
                    if _is_contact(text := value.strip().lower()):
                        found[title] += 1
                        contacts[title].add(text)
        # A file that is sorted by user may start with any number of one person's rows.
        if number % _CONTACT_SAMPLE == 0 and {len(contacts[title]) for title in candidates()} != {1}:
            break
    return next((title for title in candidates() if len(contacts[title]) > 1), None)


def _is_contact(text: str) -> bool:
    return len(text) <= _MAX_CONTACT_LENGTH and bool(_EMAIL.fullmatch(text) or _PHONE.fullmatch(text))


def _id(value: object) -> str | None:
    if isinstance(value, dict):
        return next(filter(None, (_id(value.get(name)) for name in ("id", "username", "login", "email", "name"))), None)
    # pandas writes the integers of a column with gaps as floats.
    value = int(value) if isinstance(value, float) and value.is_integer() else value
    return str(value).strip() if type(value) in (str, int) else None


def in_scope(item: Item, scope: str | None) -> Item:
    if scope is None:
        return item
    return replace(item, fields=item.fields | {"scope": scope}, is_rescoped=True)


def for_user(item: Item | Skipped, user: User) -> Item | Skipped:
    if not isinstance(item, Item):
        return item
    return Skipped(place=item.place, reason=str(user)) if isinstance(user, NoUserError) else in_scope(item, user)
