"""Credentials recognised by their position: in URLs, headers, commands, tables and fenced blocks."""

from collections.abc import Callable, Iterator

from erstwhile.text.masking.assignments import classify
from erstwhile.text.masking.values import (
    Secret,
    compiled,
    is_identifier,
    is_placeholder,
    looks_like_password,
    looks_random,
    read_value,
)

_URL_PASSWORD = (
    r"""://[^\s:/?#"'`\\<>]{0,200}+:(?!\d{1,5}[/?#,])(?P<value>(?:(?!://)[^\s"'`\\<>]){1,200}?)"""
    r"""@(?![^\s/?"'`,;@]{0,80}@)(?=[\w\[/${])"""
)
_URL_TOKEN = r"""(?<!ssh)://(?P<value>[\w~%+=-][\w.~%+=-]{7,400}+)(?::(?:x-oauth-basic)?)?@[\w\[]"""
_DSN_PASSWORD = r"""(?:(?<=\w):(?=[^\s:]{1,100}?@(?:tcp|unix)\()|:thin:\w{1,60}/)(?P<value>[^\s"'`\\:]{1,100})@"""
_SCHEME = r"(?i)\b(?:bearer|basic) {1,4}(?P<value>[\w.~+/-]{7,}[\w+/-]=*+)"
_PLACEHOLDERS = frozenset({"password", "passwd", "pass", "pwd"})
_COOKIE_HEADER = r"""(?i)(?:cookie\\{0,7}["']?\]?[ \t]?[:=,]|--cookie| -b)[ \t]{0,4}\\{0,7}["']?(?=[\w.%-]{1,100}=)"""
_COOKIE = r"""(?P<name>[\w.%-]{1,100})(?:=(?P<value>[^\s;,"'`\\]*+))?(?:;[ \t]?|(?P<last>))"""
_COOKIE_ATTRIBUTES = frozenset({"path", "domain", "expires", "max-age", "samesite", "priority"})
_KUBERNETES_DATA = r"(?m)^(?P<indent> {0,16})(?:data|stringData): *\r?\n(?P<body>(?:(?P=indent) [^\n]*+\n?)++)"
_KUBERNETES_ENTRY = r"(?m)^ ++[\w.-]{1,200}: (?![|>])"

_LINE = r"(?:[^\n|;]|(?<=\\)\n){0,300}?"
_QUOTE = r"""\\{0,7}["']"""
# For each keyword, the patterns that end where a password begins.
_COMMAND_PREFIXES = {
    "curl": rf"""\bcurl {_LINE}(?<!\S)(?:-[uU] ?|--(?:proxy-)?user[ =])(?:{_QUOTE}(?!:))?[^\s:"']{{0,100}}:""",
    "mysql": rf"\bmysql\w{{0,8}} {_LINE}(?<!\S)-p(?=\S)",
    "mariadb": rf"\bmariadb[\w-]{{0,8}} {_LINE}(?<!\S)-p(?=\S)",
    "sshpass": r"\bsshpass +-p ?",
    " login ": rf"\b(?:docker|podman|az|oc|cf|registry|skopeo) login(?= ){_LINE} -p +",
    "twine": rf"\btwine(?= ){_LINE} -p +",
    "smbclient": rf"\bsmbclient(?= ){_LINE} -U ?[^\s%]{{1,100}}%",
    "mongo": rf"\bmongo(?:sh|dump|restore|export|import)?(?= ){_LINE} -p +",
    "redis-cli": rf"\bredis-cli(?= ){_LINE} -a +",
    "sqlcmd": rf"\bsqlcmd(?= ){_LINE} -P ?",
    "ldap": rf"\bldap(?:search|add|modify|delete|whoami)(?= ){_LINE} -w +",
    "zip ": rf"\b(?:un)?zip(?= ){_LINE} -P +",
    "htpasswd": r"\bhtpasswd +-\w{0,4}b\w{0,4} +\S{1,200} +\S{1,100} +",
    "-stdin": rf"\b(?:echo|printf) +(?:-n +)?(?=\S{{1,300}} *\|{_LINE}--password-stdin)",
    "secret set": rf"\bsecret set(?= ){_LINE} (?:-b|--body)[ =]",
    "securestring": r"(?i)\bConvertTo-SecureString +(?:-String +)?(?=[\"'])",
    "identified ": r"(?i)\bidentified (?:with \w{1,40} )?by (?=\\{0,7}[\"']|\w{0,60}\d)",
    ":5432:": r"(?m)^[\w.*-]{1,200}:5432:[\w*-]{1,100}:[\w*-]{1,100}:",
}
# The same for function calls, where a plain word is not treated as a password.
_USER = rf"""{_QUOTE}[^\s"'\\]{{1,100}}{_QUOTE}, ?(?={_QUOTE})"""
_CALL_PREFIXES = {
    "auth": rf"(?i)auth(?:entication)?\w{{0,5}} ?[=:]? ?[(\[]{_USER}",
    "login(": rf"login\({_USER}",
    "credential": rf"Credentials?\({_USER}",
    "getconnection(": rf"getConnection\([^\s,]{{1,300}}, ?{_USER}",
}

# Markdown tables, fenced blocks and "login: user / password".
_MAX_HEADING_LENGTH = 60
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


def find(text: str, view: str, lowered: str) -> Iterator[Secret]:
    if "@" in view:
        yield from _matching(_URL_PASSWORD, view, "URL password") if "://" in view else ()
        yield from _matching(_URL_TOKEN, view, "URL token", _is_token) if "://" in view else ()
        if "@tcp(" in view or "@unix(" in view or ":thin:" in view:
            yield from _matching(_DSN_PASSWORD, view, "URL password")
    if "bearer " in lowered or "basic " in lowered:
        yield from _matching(_SCHEME, view, "authorization header", _is_token)
    if "cookie" in lowered or " -b " in view:
        yield from _cookies(view)
    if "kind: Secret" in view:
        yield from _kubernetes_data(text, view)
    for prefixes, accepts in ((_COMMAND_PREFIXES, bool), (_CALL_PREFIXES, looks_like_password)):
        for pattern in [pattern for keyword, pattern in prefixes.items() if keyword in lowered]:
            yield from _values_after(pattern, text, view, (0, len(view)), "password", accepts)


def _is_token(value: str) -> bool:
    """Whether a value looks like a token, and not like a user name or the next word of a sentence."""
    return looks_random(value) or (len(value) >= 16 and looks_like_password(value) and "%40" not in value)


def _matching(pattern: str, view: str, kind: str, accepts: Callable[[str], bool] = bool) -> Iterator[Secret]:
    for match in compiled(pattern).finditer(view):
        if (
            accepts(match["value"])
            and not is_placeholder(match["value"])
            and match["value"].lower() not in _PLACEHOLDERS
        ):
            yield Secret(*match.span("value"), kind)


def _values_after(
    pattern: str, text: str, view: str, span: tuple[int, int], kind: str, accepts: Callable[[str], bool] = bool
) -> Iterator[Secret]:
    start, stop = span
    while prefix := compiled(pattern).search(view, start, stop):
        value = read_value(text, view, prefix.end())
        start = value.end if value else prefix.end()
        if value and value.text[0] not in "-,: " and accepts(value.text) and not is_placeholder(value.text):
            yield Secret(value.start, value.end, kind)


def _cookies(view: str) -> Iterator[Secret]:
    offset = 0
    while header := compiled(_COOKIE_HEADER).search(view, offset):
        offset = header.end()
        while cookie := compiled(_COOKIE).match(view, offset):
            offset, value = cookie.end(), cookie["value"] or ""
            if (
                cookie["name"].lower() not in _COOKIE_ATTRIBUTES
                and looks_like_password(value)
                and not is_placeholder(value)
            ):
                yield Secret(*cookie.span("value"), "cookie")
            if cookie["last"] is not None:
                break


def _kubernetes_data(text: str, view: str) -> Iterator[Secret]:
    """Every value of a Kubernetes Secret is masked, whatever its name."""
    offset = 0
    for document in view.split("\n---"):
        if compiled(r"kind: Secret\s").search(f"{document}\n"):
            for data in compiled(_KUBERNETES_DATA).finditer(view, offset, offset + len(document)):
                yield from _values_after(_KUBERNETES_ENTRY, text, view, data.span("body"), "Kubernetes secret")
        offset += len(document) + 4


def find_in_markdown(view: str, lowered: str) -> Iterator[Secret]:
    if "|" in view and "--" in view:
        yield from _table_columns(view)
    for fence in compiled("```").finditer(view) if ":" in view else ():
        block = compiled(_FENCED).search(view, max(0, fence.start() - _MAX_HEADING_LENGTH), fence.end() + 240)
        if block and (name := classify(block["label"])) and _is_credential(block["value"]):
            yield Secret(*block.span("value"), name.kind)
    if " / " in view and any(map(lowered.__contains__, ("log", "cred", "user"))):
        for login in compiled(_LOGIN).finditer(view):
            if _is_credential(login["value"]):
                yield Secret(*login.span("value"), "password")


def _is_credential(value: str) -> bool:
    return looks_like_password(value) and not is_placeholder(value) and not is_identifier(value)


def _table_columns(view: str) -> Iterator[Secret]:
    offset = 0
    while delimiter := compiled(_DELIMITER_ROW).search(view, offset):
        header = view[view.rfind("\n", 0, max(0, delimiter.start() - 1)) + 1 : delimiter.start()]
        # Columns are counted from the right, because other text may precede a table that is quoted in JSON.
        headings = [heading.strip(" \t\r\n*`") for heading in reversed(header.split("|"))]
        kinds = {column: kind for column, heading in enumerate(headings) if (kind := _column_kind(heading))}
        offset = delimiter.end()
        while (row := compiled(r"[^\n]*\|[^\n]*+\n?").match(view, offset)) and kinds:
            end = row.start() + len(row[0].removesuffix("\n"))
            for column, cell in enumerate(reversed(view[row.start() : end].split("|"))):
                start = end - len(cell)
                value = compiled(_CELL_VALUE).fullmatch(view, start, end) if column in kinds else None
                if value and _is_credential(value["value"]):
                    yield Secret(*value.span("value"), kinds[column])
                end = start - 1
            offset = row.end()


def _column_kind(heading: str) -> str | None:
    """A column headed "Key" or "Token" usually lists settings or syntax."""
    name = classify(heading) if len(heading) <= _MAX_HEADING_LENGTH else None
    return name.kind if name and heading.lower().rstrip("s") not in ("key", "token") else None
