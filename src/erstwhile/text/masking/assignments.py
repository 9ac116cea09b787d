"""Credentials that follow a secret-like name, such as `api_key = ...`, in any common syntax."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from erstwhile.text.masking.values import (
    Secret,
    Value,
    compiled,
    is_clearly_random,
    is_identifier,
    is_placeholder,
    is_record_id,
    looks_like_password,
    looks_random,
    read_value,
    word_set,
    words_of,
)


class Strength(IntEnum):
    """What the value must look like to be masked."""

    RANDOM = 1
    NOT_A_WORD = 2
    ANYTHING = 3


class Name(NamedTuple):
    kind: str
    strength: Strength


_FOREIGN_PASSWORDS = "contraseña|senha|kennwort|wachtwoord|пароль|密码|密碼|パスワード|비밀번호"
# Every secret-like name contains one of these.
KEYWORD = re.compile(rf"pass|pw|psk|pat\b|pepper|secret|sess|salt|token|key|cred|auth|{_FOREIGN_PASSWORDS}")

_PASSWORD = re.compile(
    r"\w*(?:passw(?:or)?d|passwort|passphrase|passcode)s?|requirepass|masterauth"
    r"|(?:db|ssh|store|key|admin|root|user|smtp|mysql|pg|src|dest|bind)?(?:pass|pwd?)|passe|pass(?:in|out)"
)
_SECRET = re.compile(r"\w*secrets?|psk")
_TOKEN = re.compile(r"(\w*)tokens?")
_KEY = re.compile(r"(\w*)keys?")
_OTHER_NAMES = {
    **dict.fromkeys(
        word_set("credential credentials creds auth authorization"), Name("credential", Strength.NOT_A_WORD)
    ),
    **dict.fromkeys(word_set("jsessionid phpsessid"), Name("cookie", Strength.NOT_A_WORD)),
    **dict.fromkeys(word_set("pat salt pepper"), Name("secret", Strength.RANDOM)),
}
_SECRET_QUALIFIERS = word_set(
    """api access secret private priv signing encryption encrypt decryption crypto account master auth oauth app client
    license licence subscription service admin shared preshared hmac aes jwt webhook deploy consumer application
    bearer refresh session bot security personal"""
)
_PUBLIC_QUALIFIERS = word_set(
    """public pub publishable site primary foreign partition sort range hash cache idempotency object row routing
    lookup unique dedup dedupe group issue project s3 host gpg page next prev continuation pagination cursor sync resume
    max min num total input output cancel cancellation progress start stop end eos bos pad unk sep cls mask special"""
)
_NOT_A_PASSWORD = word_set("first second last next single multi render compiler forward backward test tests low high")
_METADATA_SUFFIXES = word_set(
    """file files path dir url uri endpoint name names id ids type types kind length len size count limit max min ttl
    expiry expires expiration timeout lifetime field header env var variable prefix suffix label prompt hint policy
    format algorithm alg method mode ref arn version index required enabled class provider manager store usage error
    message description regex pattern at time date host port user username email scheme helper command cmd stdin
    fingerprint location source backend region ring code codes rate budget used address rounds sha md digest checksum"""
)
_NEUTRAL_SUFFIXES = word_set(
    """prod production dev development staging stage test live local old new base value str string text plain plaintext
    raw hex primary secondary admin root db data confirmation confirm phrase"""
)

_MAX_NAME_LENGTH = 80
# Only the start of an unquoted value is checked, so that a long line of names isn't rescanned for each name.
_CHECKED_CHARACTERS = 100
_NAME_PART = r"[\w-]*+"
_QUALIFIER = r"(?i)\b(?:api|access|secret|private|licen[cs]e|encryption|signing|master|auth|public|primary) $"

_Q = r"""(?:\\{0,7}["'`]|&quot;)"""
_S = r"[ \t]{0,40}+"
_LITERAL = rf"(?=[bru@]?{_Q})"
# A conversion around a literal, such as `SecretStr("…")`, or the start of a list.
_WRAPPER = rf"(?:(?:new )?(?:\[\])?[\w.:]{{1,40}}\((?:default=)?|\[\s{{0,40}}){_LITERAL}"
_TYPE = r"(?![\w+/-]{12,60}=)[\w&'.\[\]<>|?, ]{1,60}?"
_VALUE_FIELD = rf"{_Q}?(?i:value|default|ParameterValue|content){_Q}?{_S}[:=]{_S}"
_OTHER_FIELD = rf"{_Q}?(?!name|key)\w{{1,20}}{_Q}?{_S}[:=]{_S}(?:{_Q}[\w .-]{{0,80}}{_Q}|\w{{1,20}})"
# What can come between a name and its value. The first match wins, and the group's name identifies the syntax.
_SYNTAX = "|".join(
    f"(?P<{syntax}>{pattern})"
    for syntax, pattern in {
        "pair": rf"{_Q}?[\s,{{]{{1,80}}+(?:{_OTHER_FIELD}[\s,]{{1,80}}+){{0,2}}?{_VALUE_FIELD}",
        "element": rf"(?:</[\w-]{{1,20}}>\s{{0,80}}<[\w-]{{0,20}}(?i:value|string)"
        rf"|{_Q}|[ \t][^<>\n]{{1,200}})?>\s{{0,80}}+"
        r"(?:<!\[CDATA\[)?(?=(?P<content>[^<\n]{1,500}?)(?:\]\]>)?\s{0,80}</)",
        "typed": rf"(?:\??:{_S}{_TYPE}|\[\d{{0,4}}\]| (?:string|As String|\{{[\w; ]{{1,30}}\}}|(?i:for) \S{{1,80}}))"
        rf"{_S}:?={_S}(?={_WRAPPER}|[bruN@]?{_Q})",
        "block": rf":{_S}[|>][+-]?{_S}\r?\n(?P<indent> {{1,40}}+)",
        "default": rf":[-=](?=[^\s}}]{{1,200}}\}})|{_Q}?[\])]?{_S}(?:\|\||\?\?|\?:|or){_S}{_LITERAL}",
        "assigned": rf"(?:{_Q}?\](?!:)|{_Q}|\*\*)?{_S}(?:=>|[:?]=|\|\|=|<-|=(?![=~])|:(?![:/])|：|%3[dD])(?:\*\* )?{_S}"
        rf"(?:\(?\s{{1,80}}+{_LITERAL}(?![^\n]{{1,200}}?{_Q}{_S}[:=]))?",
        "argument": rf"(?:{_Q}{_S},\s{{0,80}}+(?:default=)?|[({{]|{_Q}?\]?{_S}[!=]==?{_S}){_LITERAL}",
        "cell": rf"[`*]{{0,2}}{_S}\|{_S}(?=[^\s|]{{1,200}}{_S}\|)",
        "spaced": r"`?(?: (?:for|of|to|on)(?: [\w.@-]{1,40}){1,3}?(?=:| is ))?"
        r"(?::| (?:is|was|to)(?: now)?:?)?[ \t]{1,40}+",
    }.items()
)
_SCHEME = r"(?i)(?:bearer|basic|token|bot|api-?key|key|ssws|negotiate|ntlm) +(?=[\w$<{[])"
_URL_SECRET = r"(?i)[?&;](?:sig|(?:x-\w{3,4}-)?signature|code|sid|session_?id|jwt)=(?P<value>[\w.~%+/=-]{12,}+)"

_DECLARATION = r"(?:ENV|ARG|#define|setenv|setx|set -\w{1,3}|login \S{1,30}) $"
_SQL_CLAUSE = r"(?i)(?:with|login|encrypted|(?:role|user) \w+) $"
_FIRST_ARGUMENT = rf"[(\[]\s*(?:\w+=)?{_Q}[\w.]*$"
_NEARBY = r"(?:(?![.?!] )[^\n,;/\\]){1,50}?(?<![\w+/.-])(?P<value>[\w+/-]{20,}+={0,2})(?!\.\w|\()"
_VALUE_FIRST = (
    rf"(?:- |\{{ ?){_Q}?value(?:{_Q}: ?(?={_Q})|: )(?P<value>\S{{1,150}}?),?\s{{0,40}}{_Q}?name{_Q}?: ?{_Q}?\Z"
)
_DOTTED_NAME = r"[a-z]\w+(?:\.[A-Za-z]\w+){2,}"
_NUMBER = r"[\d.,_-]+[a-zA-Z]{0,2}"
_CONSTANT = r"[A-Z][A-Z\d]*(?:_[A-Z\d]+)+"
_TERM = r"(?i)(?:base|sha-?|utf-?|aes-?|rsa-?|md|pkcs#?|x\.?|argon|pbkdf|oauth|v|rfc ?)\d|\d+-[a-z]+$|.*[(\[]|.*=[^=]"
_IDENTIFIER = r"[*&!@$-]{0,2}[A-Za-z_]\w*+(?:(?:\??\.|::|->)[A-Za-z_]\w*+)*+"
_SENTENCE = (
    r"(?i)(?<!\S)(?:the|an?|to|is|of|for|your|must|not|or|and|in|with|if|be|password|token|key|secret)(?![^\s.:])"
)
_CODE_WORDS = word_set(
    """str string bytes int integer bool boolean any object text char varchar optional required value val data self this
    await new not lambda function yes no on off default empty unset missing invalid expired incorrect wrong changed
    reset secret secrets password passwd pwd pass token key auth credentials credential input result arg args env config
    name user read write include omit"""
)


@lru_cache(maxsize=4096)
def classify(name: str) -> Name | None:
    if re.search(f"(?:{_FOREIGN_PASSWORDS})$", name.lower()):
        return Name("password", Strength.NOT_A_WORD)
    words = [word for word in words_of(name) if not word.isdigit()]
    for index in reversed(range(len(words))):
        if classified := _classify_word(words[index], words[index - 1] if index else "", name.isupper()):
            after = words[index + 1 :]
            if _NEUTRAL_SUFFIXES.issuperset(after):
                return classified
            # `pass_context` begins with a verb.
            if (_METADATA_SUFFIXES.isdisjoint(after) and words[0] != "pass") or words[-2:] == ["secret", "id"]:
                ceiling = Strength.NOT_A_WORD if name.isupper() else Strength.RANDOM
                return classified._replace(strength=min(classified.strength, ceiling))
            return None
    return None


def _classify_word(word: str, before: str, is_upper: bool) -> Name | None:
    if _PASSWORD.fullmatch(word):
        if word == "pass" and before in _NOT_A_PASSWORD:
            return None
        is_ambiguous = word.endswith("ds") or (word in ("pass", "pw", "passe") and not (before or is_upper))
        return Name("password", Strength.NOT_A_WORD if is_ambiguous else Strength.ANYTHING)
    if _SECRET.fullmatch(word):
        return Name("secret", Strength.NOT_A_WORD if word.endswith("s") else Strength.ANYTHING)
    if match := _TOKEN.fullmatch(word) or _KEY.fullmatch(word):
        kind, qualifier = "token" if match.re is _TOKEN else "key", match[1] or before
        if qualifier in _PUBLIC_QUALIFIERS:
            return None
        if qualifier in _SECRET_QUALIFIERS:
            return Name(kind, Strength.NOT_A_WORD if word.endswith("s") else Strength.ANYTHING)
        is_likely = not word.endswith("s") and (kind == "token" or (is_upper and before))
        return Name(kind, Strength.NOT_A_WORD if is_likely else Strength.RANDOM)
    return Name("token", Strength.NOT_A_WORD) if word == "pat" and is_upper and before else _OTHER_NAMES.get(word)


@dataclass
class _Assignment:
    """A secret-like name, and the separator and value after it."""

    before: str
    spelling: str
    name: Name
    separator: re.Match[str]
    value: Value
    after: str
    wrapper: str = ""
    has_scheme: bool = False

    @property
    def syntax(self) -> str | None:
        return self.separator.lastgroup

    @property
    def is_flag(self) -> bool:
        return self.spelling.startswith("-")

    @property
    def is_setting(self) -> bool:
        """Whether this is a flag, environment variable or URL parameter, where an unquoted word is a literal."""
        is_parameter = self.before.endswith(("?", "&", ";", ","))
        return self.is_flag or (self.separator[0] == "=" and (self.spelling.isupper() or is_parameter))


def find(text: str, view: str, lowered: str) -> Iterator[Secret]:
    offset = 0
    while keyword := KEYWORD.search(lowered, offset):
        offset = _name_end(view, keyword.start())
        before = view[max(0, keyword.start() - _MAX_NAME_LENGTH) : keyword.start()]
        start = keyword.start() - _name_end(before[::-1], 0)
        if view[start - 1 : start] == "%":
            start = min(start + 2, keyword.start())
        if offset - start > _MAX_NAME_LENGTH or not (name := classify(view[start:offset])):
            continue
        assignment = _read_assignment(text, view, start, offset)
        if assignment and _is_secret(assignment):
            secret: Secret | None = _span(assignment, text, view)
        else:
            secret = _nearby(view, offset, name) or _value_first(text, view, start, offset, name)
        if secret:
            offset = max(offset, secret.end)
            yield secret
    if "=" in view and ("?" in view or "&" in view):
        for match in compiled(_URL_SECRET).finditer(view):
            if looks_random(match["value"]) and not is_identifier(match["value"]):
                yield Secret(*match.span("value"), "token")


def field_kind(field: str, value: str) -> str | None:
    """The kind of credential, if the whole value of a JSON field is a credential."""
    if len(field) > _MAX_NAME_LENGTH or not value or _is_record_key(field) or not (name := classify(field)):
        return None
    if name.kind == "credential" and (scheme := compiled(_SCHEME).match(value)):
        value, name = value[scheme.end() :], name._replace(strength=Strength.ANYTHING)
    return name.kind if _looks_like_secret(value, field, name.kind, name.strength) else None


def _is_record_key(spelling: str) -> bool:
    return spelling.lower() in ("key", "keys")


def _name_end(view: str, start: int) -> int:
    match = compiled(_NAME_PART).match(view, start)
    return match.end() if match else start


def _read_assignment(text: str, view: str, start: int, end: int) -> _Assignment | None:
    before, spelling = view[max(0, start - 40) : start], view[start:end]
    if not (separator := compiled(_SYNTAX).match(view, end)):
        return None
    if qualifier := compiled(_QUALIFIER).search(before[-12:]):
        spelling = qualifier[0] + spelling
    wrapper = compiled(_WRAPPER).match(view, separator.end()) if separator.lastgroup in ("assigned", "typed") else None
    if separator.lastgroup == "element":
        value = None if '"' in separator["content"] else Value(*separator.span("content"), separator["content"], ">")
    else:
        value = read_value(text, view, (wrapper or separator).end(), _CHECKED_CHARACTERS)
    if not (value and (name := classify(spelling))):
        return None
    scheme = compiled(_SCHEME).match(view, value.start) if name.kind != "password" else None
    if scheme and not (value := read_value(text, view, scheme.end(), _CHECKED_CHARACTERS)):
        return None
    after = view[value.end : value.end + 2]
    return _Assignment(before, spelling, name, separator, value, after, wrapper[0] if wrapper else "", bool(scheme))


def _nearby(view: str, end: int, name: Name) -> Secret | None:
    """For syntax that no rule covers: a clearly random word soon after the name, in the same clause."""
    match = compiled(_NEARBY).match(view, end) if name.strength > Strength.RANDOM else None
    if not (match and is_clearly_random(match["value"])):
        return None
    return Secret(*match.span("value"), name.kind)


def _value_first(text: str, view: str, start: int, end: int, name: Name) -> Secret | None:
    """The secret in a pair whose `value` comes before its `name`."""
    prefix = (
        compiled(_VALUE_FIRST).search(view, max(0, start - 200), start) if "name" in view[start - 9 : start] else None
    )
    value = prefix and read_value(text, view, prefix.start("value"))
    fits = value and _looks_like_secret(value.text, view[start:end], name.kind, name.strength)
    return Secret(value.start, value.end, name.kind) if value and fits else None


def _is_secret(assignment: _Assignment) -> bool:
    value, separator = assignment.value, assignment.separator[0]
    # In `heading="Password": "text"`, the name is itself a value.
    if separator.lstrip("\\").startswith('":') and compiled(r'\w=\\*"[^"]*$').search(assignment.before):
        return False
    if not value.quote and '"' in separator and ":" in separator and value.text[0] in "[{tfn-0123456789":
        # In JSON, only a whole number can be a credential without being a string.
        if not compiled(r"\d+(?:[,}\]]|$)").match(value.text):
            return False
    elif not value.quote and _is_code(assignment):
        return False
    if (
        _is_record_key(assignment.spelling)
        and not assignment.is_setting
        and (len(value.text) < 20 or separator[0] in '"\\')
    ):
        return False
    strength = _strength(assignment)
    return strength is not None and _looks_like_secret(value.text, assignment.spelling, assignment.name.kind, strength)


def _strength(assignment: _Assignment) -> Strength | None:
    """The name's strength, lowered if the syntax is ambiguous. None if the value doesn't belong to the name."""
    strength, value = assignment.name.strength, assignment.value
    is_parameter = assignment.separator[0] == "=" and assignment.before.endswith(("?", "&"))
    if assignment.has_scheme or (is_parameter and _is_record_key(assignment.spelling) and len(value.text) >= 20):
        strength = max(strength, Strength.NOT_A_WORD)
    elif assignment.is_setting and assignment.name.kind == "token" and strength == Strength.NOT_A_WORD:
        strength = Strength.ANYTHING
    if assignment.is_flag and assignment.syntax in ("spaced", "argument"):
        is_prose = value.text.isalpha() and value.text.islower() and not value.quote and assignment.after[1:].isalpha()
        is_prose = (
            is_prose
            or assignment.separator[0].strip(" \t=") in ("is", "to", "was")
            or assignment.separator[0].startswith("`")
        )
        return None if value.text.startswith("-") or is_prose else strength
    if assignment.syntax == "spaced":
        is_sql = value.quote and (assignment.spelling == "PASSWORD" or compiled(_SQL_CLAUSE).search(assignment.before))
        if is_sql or compiled(_DECLARATION).search(assignment.before):
            return strength
        return Strength(max(strength - 1, Strength.RANDOM)) if _may_be_secret_in_prose(assignment) else None
    if (
        assignment.syntax == "argument"
        and "," in assignment.separator[0]
        and not compiled(_FIRST_ARGUMENT).search(assignment.before)
    ):
        return None
    if assignment.wrapper and not compiled(r"Secret|String|byte|from|default=|^\[\s*$").search(assignment.wrapper):
        return Strength.RANDOM
    is_doubtful = assignment.wrapper or assignment.syntax in ("argument", "cell") or value.quote == "`"
    return min(strength, Strength.NOT_A_WORD) if is_doubtful else strength


def _looks_like_secret(value: str, spelling: str, kind: str, strength: Strength) -> bool:
    """Whether a value looks enough like a credential for a name of this strength."""
    if is_placeholder(value) or is_record_id(value):
        return False
    if len(value) < 16 and compiled(_NUMBER).fullmatch(value):
        return strength == Strength.ANYTHING and kind in ("password", "secret") and len(value) >= 4
    if strength == Strength.RANDOM:
        is_one_word = len(value) >= 12 and compiled(r"[\w+/=.~!@#$%^&*-]+").fullmatch(value)
        return bool(is_one_word) and looks_random(value) and not is_identifier(value)
    if " " not in value and looks_random(value):
        return True
    if compiled(_CONSTANT).fullmatch(value) and KEYWORD.search(value.lower()):
        return False
    if strength == Strength.NOT_A_WORD:
        is_term = (len(value) < 12 and compiled(_TERM).match(value)) or compiled(_DOTTED_NAME).fullmatch(value)
        return looks_like_password(value) and not is_term
    is_sentence = " " in value and len(compiled(_SENTENCE).findall(value)) >= (2 if value.islower() else 1)
    repeats_the_name = value.isascii() and set() < set(words_of(value)) <= set(words_of(spelling))
    return len(value) >= 3 and not (is_sentence or repeats_the_name)


def _may_be_secret_in_prose(assignment: _Assignment) -> bool:
    """Whether the next word of a sentence could be a credential, unlike `base64`, `32-byte` or `v2.1`."""
    word = assignment.value.text
    if compiled(_TERM).match(word):
        return len(word) >= 20 and "(" not in word and looks_random(word)
    is_certain = assignment.name.strength == Strength.ANYTHING
    return assignment.name.kind == "password" or (len(word) >= 12 and (is_certain or not is_identifier(word)))


def _is_code(assignment: _Assignment) -> bool:
    """Whether an unquoted value is an expression, a type or the next word of a sentence."""
    value, after = assignment.value.text, assignment.after
    if not (head := compiled(rf"[(\[{{]*{_IDENTIFIER}").match(value)):
        return value[0] in "([{<" and not looks_random(value)
    word, rest = head[0], value[head.end() :]
    ends_line = not after.lstrip(" ")[:1].strip('\r\n"\\#')
    if rest.startswith(("(", "[", "<", "{")) or word[0] in "([{":
        is_whole_call = rest[-1:] in "()]>}" or after[:1] in ("'", '"', ",")
        return not looks_random(value) or (is_whole_call and (len(rest) < 3 or not looks_random(word)))
    if rest and not compiled(r"[,;)\]}|].*|[?!]").fullmatch(rest):
        return not (looks_like_password(value) or assignment.is_setting or ends_line)
    if looks_random(word) and (len(word) >= 12 or word.isalnum()):
        return False
    is_variable = not _CODE_WORDS.isdisjoint(words_of(word)[-1:]) or word.startswith(("self.", "_"))
    is_argument = after[:1] in (",", ")")
    if assignment.is_setting:
        return (is_argument and not looks_like_password(word)) or (is_variable and "." in word)
    if is_variable or "." in word or "::" in word:
        return not compiled(r"[A-Za-z.]+\d{2,}").fullmatch(word)
    if (looks_like_password(word + rest[:1]) and "_" not in word) or word[-2:].isdigit():
        return False
    if rest or "_" in word or not (word.islower() or word.istitle()) or assignment.before.endswith(("self.", "this.")):
        return True
    if assignment.separator[0] == "=":
        return is_argument or assignment.before.endswith(("(", ", "))
    # An indented assignment of a plain word is source code; in an INI file it starts its line.
    return not ends_line or ("=" in assignment.separator[0] and assignment.before.endswith((" ", "\t")))


def _span(assignment: _Assignment, text: str, view: str) -> Secret:
    value, kind = assignment.value, assignment.name.kind
    if assignment.syntax == "block":
        lines = compiled(rf'[^\n"\\]*+(?:\n{assignment.separator["indent"]}[^\n"\\]*+)*+').match(view, value.start)
        return Secret(value.start, max(value.end, value.start + len(lines[0].rstrip()) if lines else 0), kind)
    if value.quote:
        return Secret(value.start, value.end, kind)
    quote = compiled(r'\\{0,7}"(?=\s*:\s*$)').search(assignment.separator[0])
    if quote and (number := compiled(r"\d+(?=[,}\]]|$)").match(value.text)):
        return Secret(value.start, value.start + number.end(), kind, quote[0])
    return Secret(value.start, (read_value(text, view, value.start) or value).end, kind)
