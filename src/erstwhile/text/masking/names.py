"""How strongly the name of a variable, field or flag says that its value is a credential."""

import re
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from erstwhile.text.masking.values import word_set, words_of


class Strength(IntEnum):
    """What the value must look like to be masked."""

    RANDOM = 1
    NOT_A_WORD = 2
    ANYTHING = 3


class Name(NamedTuple):
    kind: str
    strength: Strength


_FOREIGN_PASSWORDS = "contraseña|senha|kennwort|wachtwoord|пароль|密码|密碼|パスワード|비밀번호"
# Every secret-like name holds one of these.
KEYWORD = re.compile(rf"pass|pw|psk|pat\b|pepper|secret|sess|salt|token|key|cred|auth|{_FOREIGN_PASSWORDS}")

_PASSWORD = re.compile(
    r"\w*(?:passw(?:or)?d|passwort|passphrase|passcode)s?|requirepass|masterauth"
    r"|(?:db|ssh|store|key|admin|root|user|smtp|mysql|pg|src|dest|bind)?(?:pass|pwd?)|passe|pass(?:in|out)"
)
_SECRET = re.compile(r"\w*secrets?|psk")
_TOKEN = re.compile(r"(\w*)tokens?")
_KEY = re.compile(r"(\w*)keys?")
_OTHERS = {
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
_NOT_THE_VALUE = word_set(
    """file files path dir url uri endpoint name names id ids type types kind length len size count limit max min ttl
    expiry expires expiration timeout lifetime field header env var variable prefix suffix label prompt hint policy
    format algorithm alg method mode ref arn version index required enabled class provider manager store usage error
    message description regex pattern at time date host port user username email scheme helper command cmd stdin
    fingerprint location source backend region ring code codes rate budget used address rounds sha md digest checksum"""
)
_STILL_THE_VALUE = word_set(
    """prod production dev development staging stage test live local old new base value str string text plain plaintext
    raw hex primary secondary admin root db data confirmation confirm phrase"""
)


@lru_cache(maxsize=4096)
def classify(name: str) -> Name | None:
    if re.search(f"(?:{_FOREIGN_PASSWORDS})$", name.lower()):
        return Name("password", Strength.NOT_A_WORD)
    words = [word for word in words_of(name) if not word.isdigit()]
    for index in reversed(range(len(words))):
        if found := _classify_word(words[index], words[index - 1] if index else "", name.isupper()):
            after = words[index + 1 :]
            if _STILL_THE_VALUE.issuperset(after):
                return found
            # `pass_context` begins with a verb.
            if (_NOT_THE_VALUE.isdisjoint(after) and words[0] != "pass") or words[-2:] == ["secret", "id"]:
                ceiling = Strength.NOT_A_WORD if name.isupper() else Strength.RANDOM
                return found._replace(strength=min(found.strength, ceiling))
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
    return Name("token", Strength.NOT_A_WORD) if word == "pat" and is_upper and before else _OTHERS.get(word)
