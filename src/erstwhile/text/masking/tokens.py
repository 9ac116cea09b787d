"""Credentials recognised by their format: providers' tokens and private keys."""

import json
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from erstwhile.text.masking.values import Secret, compiled, is_clearly_random, looks_random


class Rule(NamedTuple):
    kind: str
    keywords: list[str]
    pattern: str


# Formats that token_rules.json lacks, or matches only at one exact length.
_EXTRA_RULES = [
    Rule("Erstwhile API key", ["ewk_"], r"ewk_[0-9a-f]{12}\.[\w-]{1,700}+\.[0-9a-f]{8}"),
    Rule("JSON Web Token", ["eyJ"], r"(?<![_-])eyJ[\w-]{8,}+={0,2}\.[\w-]{8,}+={0,2}(?:\.[\w-]*+){0,2}\.[\w-]{8}"),
    Rule("API key", ["sk-", "sk_"], r"sk-[\w-]{20}|sk_[A-Za-z0-9]{32}"),
    Rule("GitHub token", ["gh", "github_pat_"], r"gh[pousr]_[A-Za-z0-9]{30}|github_pat_\w{30}"),
    Rule("Stripe key", ["k_live_", "k_test_", "k_prod_"], r"[sr]k_(?:live|test|prod)_\w{16}"),
    Rule("Twilio API key", ["SK"], r"SK[0-9a-f]{32}(?!\w)"),
    Rule("Telegram bot token", [":"], r"(?:bot)?\d{8,10}:[\w-]{35}(?![\w-])"),
    Rule("password hash", ["$2", "$argon2"], r"\$2[aby]\$\d\d\$[./\w]{53}|\$argon2\w{1,2}\$[\w=,$+/]{40,200}"),
    Rule("private key", ["LS0tLS1CRUdJTi"], r"LS0tLS1CRUdJTi[\w+/]{0,16}(?:UFJJVkFURSBL|QUklWQVRFIEt|BSSVZBVEUg)"),
    Rule(
        "webhook URL",
        ["hooks.slack.com/"],
        r"hooks\.slack\.com/[a-z]{8,9}/(?:[A-Z0-9]{1,20}/){1,3}+(?P<value>\w[\w-]+)",
    ),
    Rule("webhook URL", ["/IncomingWebhook/"], r"IncomingWebhook/(?P<value>[\w/-]{32,200})"),
    Rule("webhook URL", ["/api/webhooks/"], r"api/webhooks/\d{6,22}/(?P<value>[\w-]{20})"),
]
_PREFIXES = """
    hf_ api_org_ pypi- gsk_ xai- r8_ lsv2_pt_ lsv2_sk_ pcsk_ nvapi- fw_ tvly- pnu_ fo1_ fm2_ glc_ glsa_ hvs. hvb. rdme_
    sha256~ sb_secret_ sntrys_ shippo_live_ duffel_live_ dckr_pat_ ntn_ secret_ ATATT dp.st. tskey- p8e- rnd_ bkua_
    EZAK EZTK FLWSECK tk-us- fio-u- sl. AKCp
"""
_EXTRA_RULES += [Rule("API key", [prefix], rf"{re.escape(prefix)}[\w.-]{{23}}\w") for prefix in _PREFIXES.split()]

# Every token is inside such a run of characters, and prose has very few of them.
_RUN = re.compile(r"(?<![!-~])[!-~]{19,}+")
_START = r"(?:(?<![A-Za-z0-9])|(?<=%[0-9A-F]{2})|(?<=\\u00[0-9a-f]{2}))"
_REST = r"(?:[\w-]++|[+/](?=[\w+/-]{0,60}?[A-Z]\w{0,9}[a-z\d]))*+(?:=[0-9A-Fa-f]{8}\b|={1,2}(?![\w=]))?"

_UNBROKEN = r"(?<![A-Za-z\d])(?=[A-Za-z]{0,40}\d)[A-Za-z\d]{16}|[A-Z]{20}|(?:[a-z]{1,9}[A-Z]{2,9}){2}"
# The format that most providers use, for providers that have no rule.
_PREFIXED = r"(?<![\w/+.-])[A-Za-z]{2,12}[_-](?:[a-z\d]{1,8}[_-])?(?P<body>[A-Za-z\d]{32,}+)(?![\w/+-]|\.\w)"

_BEGIN = r"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
_END = r"-----END [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
_KEY_TEXT = r"(?:[\w\s+/=:,.>#*()@]|-(?!----)|\\/|(?<=\s)[\"'](?=[\s+]{1,80}[\"'])|(?<=\s)[\"'](?=[\w+/=-]{4}))"
_KEY_LINES = r"(?:\s++(?:[A-Z][\w-]{1,12}: [\w,-]++|[A-Za-z0-9+/=]{16,}+|[A-Za-z0-9+/=]++\Z))"
_PRIVATE_KEY = rf"{_BEGIN}(?:{_KEY_TEXT}++{_END}|{_KEY_LINES}++)|(?<=Private-Lines: )\d{{1,3}}{_KEY_LINES}++"
_LEADING_LINES = rf"(?:[A-Za-z0-9+/]{{60,76}}(?:\s+|\Z))++(?:[A-Za-z0-9+/=]{{1,76}}\s+)?(?:{_END})?|\S{{0,76}}\s*{_END}"


def find(text: str) -> Iterator[Secret]:
    if "PRIVATE KEY" in text or "Private-Lines" in text:
        yield from (Secret(*match.span(), "private key") for match in compiled(_PRIVATE_KEY).finditer(text))
    runs = list(_RUN.finditer(text))
    if not runs:
        return
    joined = "\n".join([run[0] for run in runs])
    for match in compiled(_PREFIXED).finditer(text) if compiled(r"[_-][A-Za-z\d]{32}").search(joined) else ():
        if is_clearly_random(match[0]) and is_clearly_random(match["body"]):
            yield Secret(*match.span(), "API key")
    for rule in {rule.pattern: rule for keyword, rule in _rules() if keyword in joined}.values():
        for run in runs:
            if any(map(run[0].__contains__, rule.keywords)):
                yield from _matches(rule, text, *run.span())


def leading_key_lines(text: str) -> list[Secret]:
    match = compiled(_LEADING_LINES).match(text)
    is_key = match and (match[0].endswith("-") or not compiled(r"[0-9a-fA-F\s]+").fullmatch(match[0]))
    return [Secret(0, len(match[0].rstrip()), "private key")] if match and is_key else []


def _matches(rule: Rule, text: str, start: int, stop: int) -> Iterator[Secret]:
    pattern = compiled(f"{_START}(?:{rule.pattern})")
    while match := pattern.search(text, start, stop):
        first, last = match.span("value" if "value" in pattern.groupindex else 0)
        rest = compiled(_REST).match(text, last, stop)
        start = rest.end() if rest else last
        # A long identifier can start with a token's prefix.
        if (
            rule.kind == "webhook URL"
            or looks_random(text[first:start])
            or compiled(_UNBROKEN).search(text[first:start][:200])
        ):
            yield Secret(first, start, rule.kind)


@cache
def _rules() -> list[tuple[str, Rule]]:
    bundled = json.loads(Path(__file__).with_name("token_rules.json").read_bytes())["rules"]
    return [
        (keyword, rule) for rule in [*(Rule(**rule) for rule in bundled), *_EXTRA_RULES] for keyword in rule.keywords
    ]
