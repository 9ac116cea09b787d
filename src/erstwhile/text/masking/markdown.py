"""Credentials in notes: a table's column, a fenced block under a label, and a login written as `user / password`."""

from collections.abc import Iterator

from erstwhile.text.masking.names import classify
from erstwhile.text.masking.values import Secret, compiled, is_identifier, is_placeholder, looks_chosen

_LONGEST_HEADING = 60
_DELIMITER_ROW = r"(?m)^[ \t]{0,3}\|?[ \t:]{0,3}-{2,}[ \t:]{0,3}\|[ \t\r:|-]*+\n"
_CELL_VALUE = r"""[ \t]*+[`*]{0,2}(?P<value>[^\s`*|"\\]{6,200}+)[`*]{0,2}[ \t\r]*+"""
_FENCED = (
    r"(?P<label>[A-Za-z][\w -]{1,40})\*{0,2}:\*{0,2}\s{1,8}```\w{0,12}[ \r]{0,4}\n"
    r"""(?P<value>[^\s`"\\]{6,200}+)\s{1,8}```"""
)
_LOGIN = (
    r"(?i)\b(?:log[ -]?in|credentials|creds|user(?:name)? ?/ ?pass(?:word)?)\*{0,2}(?::\*{0,2}| is| are) +"
    r"""`?[\w.@-]{1,80}`? +/ +`?(?P<value>[^\s`"\\]{5,200}[^\s`"\\.,;)])"""
)


def find(view: str, lowered: str) -> Iterator[Secret]:
    if "|" in view and "--" in view:
        yield from _table_columns(view)
    for fence in compiled("```").finditer(view) if ":" in view else ():
        block = compiled(_FENCED).search(view, max(0, fence.start() - _LONGEST_HEADING), fence.end() + 240)
        if block and (name := classify(block["label"])) and _is_credential(block["value"]):
            yield Secret(*block.span("value"), name.kind)
    if " / " in view and any(map(lowered.__contains__, ("log", "cred", "user"))):
        for login in compiled(_LOGIN).finditer(view):
            if _is_credential(login["value"]):
                yield Secret(*login.span("value"), "password")


def _is_credential(value: str) -> bool:
    return looks_chosen(value) and not is_placeholder(value) and not is_identifier(value)


def _table_columns(view: str) -> Iterator[Secret]:
    offset = 0
    while delimiter := compiled(_DELIMITER_ROW).search(view, offset):
        header = view[view.rfind("\n", 0, max(0, delimiter.start() - 1)) + 1 : delimiter.start()]
        # Columns are counted from the right, because other text may precede a table that is quoted in JSON.
        headings = [heading.strip(" \t\r\n*`") for heading in reversed(header.split("|"))]
        kinds = {place: kind for place, heading in enumerate(headings) if (kind := _column_kind(heading))}
        offset = delimiter.end()
        while (row := compiled(r"[^\n]*\|[^\n]*+\n?").match(view, offset)) and kinds:
            end = row.start() + len(row[0].removesuffix("\n"))
            for place, cell in enumerate(reversed(view[row.start() : end].split("|"))):
                start = end - len(cell)
                value = compiled(_CELL_VALUE).fullmatch(view, start, end) if place in kinds else None
                if value and _is_credential(value["value"]):
                    yield Secret(*value.span("value"), kinds[place])
                end = start - 1
            offset = row.end()


def _column_kind(heading: str) -> str | None:
    """A column headed "Key" or "Token" usually lists settings or syntax."""
    name = classify(heading) if len(heading) <= _LONGEST_HEADING else None
    return name.kind if name and heading.lower().rstrip("s") not in ("key", "token") else None
