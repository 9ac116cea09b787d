"""Masking credentials in text that is captured rather than stated."""

import re
from typing import Any

MASK = "[masked]"

_SECRET_NAME = (
    r"(?:password|passwd|passphrase|pwd|secret|token|credentials?"
    r"|(?:api|access|private|secret|signing|encryption|account)[_ -]?key)"
)
_IS_SECRET_NAME = re.compile(rf"(?i)(?:{_SECRET_NAME}|authorization)$")

_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
    r"(?:(?:(?!-----).)*+-----END [A-Z ]{0,40}-----|(?:\s+[A-Za-z0-9+/=]{16,})*)",
    re.DOTALL,
)
_KNOWN_TOKEN = re.compile(
    r"(?<![\w-])(?:(?:AKIA|ASIA)[A-Z0-9]{16}\b|gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}"
    r"|xox[abeprs]-[\w-]{10,}|sk-(?=[\w-]{0,200}\d)[\w-]{20,}|[sr]k_(?:live|test)_\w{16,}|AIza[\w-]{35}"
    r"|hf_[A-Za-z0-9]{30,}|npm_[A-Za-z0-9]{36}|pypi-[\w-]{50,}|ewk_[\w.-]{40,}|eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]{8,})"
)
_URL_PASSWORD = re.compile(r"(://[^\s:/@]{0,200}:)[^\s/@]{1,200}(?=@)")
_AUTHORIZATION = re.compile(r"(?i)(authorization[\"']?\s{0,3}[:=]\s{0,3}[\"']?(?:bearer|basic|token) )[\w.~+/=-]{8,}")
_ASSIGNMENT = re.compile(
    rf"(?i)(?P<lead>{_SECRET_NAME}[\"']?(?P<sign>[ \t]{{0,8}}(?:=>|:=|=(?!=)|:(?!:))[ \t]{{0,8}}))"
    r"(?:(?P<quote>[\"'])(?P<quoted>[^\n]{1,500}?)(?P=quote)|(?P<bare>[^\s\"'`]{1,500}))"
)
_ON_A_COMMAND_LINE = re.compile(
    rf"((?<!\S)--[\w-]{{0,30}}{_SECRET_NAME} (?![-$<])"
    r"|\bcurl [^\n]{0,300}?(?<!\S)(?:-u|--user) [\"']?[^\s:]{1,100}:(?!\$)"
    r"|\b(?:mysql\w{0,8}|mariadb) [^\n]{0,300}?(?<!\S)-p(?!\$))(?:\"[^\"\n]{1,200}\"|'[^'\n]{1,200}'|[^\s\"'`]{4,200})"
)
_PLACEHOLDER = re.compile(r"(?i)[$<{\[*]|%\(|(?:none|null|true|false)\W*$|[\w.]+[(\[]")


def mask(text: str) -> str:
    """The text with the values of passwords, tokens and private keys replaced, and all else kept."""
    text = _KNOWN_TOKEN.sub(MASK, _PRIVATE_KEY.sub(MASK, text))
    text = _AUTHORIZATION.sub(rf"\1{MASK}", _URL_PASSWORD.sub(rf"\1{MASK}", text))
    return _ASSIGNMENT.sub(_mask_assignment, _ON_A_COMMAND_LINE.sub(rf"\1{MASK}", text))


def _mask_assignment(match: re.Match[str]) -> str:
    value = match["quoted"] or match["bare"]
    line_goes_on = match.string[match.end() : match.end() + 1] == " "
    # "Rotate the token: it expired" is a sentence, whereas "password: swordfish" is a setting.
    is_prose = match["bare"] and match["sign"].strip() == ":" and value.rstrip(",.").isalpha() and line_goes_on
    if is_prose or _PLACEHOLDER.match(value):
        return match[0]
    quote = match["quote"] or ""
    return f"{match['lead']}{quote}{MASK}{quote}"


def mask_json(value: Any) -> Any:
    """`mask` for every string in a JSON value, and for the whole of any string under a key such as `password`."""
    if isinstance(value, str):
        return mask(value)
    if isinstance(value, list):
        return [mask_json(item) for item in value]
    if isinstance(value, dict):
        return {
            key: MASK if item and isinstance(item, str) and _IS_SECRET_NAME.search(key) else mask_json(item)
            for key, item in value.items()
        }
    return value


def count_masked(before: Any, after: Any) -> int:
    """How many secrets were replaced between a text or JSON value and its masked form."""
    return max(0, _markers(after) - _markers(before))


def _markers(value: Any) -> int:
    if isinstance(value, str):
        return value.count(MASK)
    if isinstance(value, dict):
        return sum(_markers(key) + _markers(item) for key, item in value.items())
    return sum(map(_markers, value)) if isinstance(value, list | tuple) else 0
