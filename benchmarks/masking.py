"""Measures the masker: made-up secrets masked, lines of real code changed, and time at ten times the size.

    python -m benchmarks.masking [--seed N] [--show] [FOLDER ...]

The folders hold the real code and docs. Default: the installed packages.
"""

import argparse
import random
import re
import string
import sysconfig
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

from erstwhile.text.masking import find_secrets, mask

_DATA = Path(__file__).parent / "data"
_SUFFIXES = ".py .pyi .md .rst .txt .js .ts .c .h .go .rs .java .rb .pm .sh .yaml .yml .toml"
_ALPHANUMERIC = string.ascii_letters + string.digits
_ALPHABETS = {
    "a": _ALPHANUMERIC,
    "b": _ALPHANUMERIC + "+/",
    "d": string.digits,
    "h": "0123456789abcdef",
    "l": string.ascii_lowercase + string.digits,
    "u": _ALPHANUMERIC + "_-",
    "U": string.ascii_uppercase + "234567",
}
_WORDS = ("amber", "falcon", "winter", "harbour", "maple", "copper", "otter", "violet", "thunder", "pickle")
# A secret counts as masked only if no run of this many of its characters is left.
_WINDOW = 6
_HOSTILE = [
    *("password=", "password", 'password="', "password='x ", "token: ", '\\"token\\":\\"', "key_", "<password>", "\\"),
    *("://a:", "://a:b@", "a:", "curl ", "curl -u ", "mysql ", "echo a |--password-stdin ", "Cookie: a=b; ", "Bearer "),
    *("-----BEGIN PRIVATE KEY-----", "-----BEGIN PRIVATE KEY-----\nA", "eyJ", "eyJ/", "eyJaaaaaaaaa.", "sk-", "ghp_"),
    *(
        "kind: Secret\ndata:\n",
        "password: |\n ",
        "password is ",
        "secret=a(",
        "secret:[",
        "pat=",
        "a",
        " ",
        "\n",
        "=",
        '"',
    ),
]


def made_up(shape: str, chance: random.Random) -> str:
    """`{a24}` in a shape stands for 24 characters of the alphabet `a`."""
    return re.sub(r"\{(\w)(\d+)\}", lambda part: "".join(chance.choices(_ALPHABETS[part[1]], k=int(part[2]))), shape)


def _token(chance: random.Random) -> str:
    shape = chance.choice(["{a20}", "{a32}", "{a40}", "{h32}", "{h64}", "{l24}", "{a1}{u42}", "{a1}{b42}=", "uuid"])
    return str(uuid.UUID(int=chance.getrandbits(128))) if shape == "uuid" else made_up(shape, chance)


def _password(chance: random.Random, symbols: str = "!#%*+@^_-") -> str:
    first, second, third = chance.sample(_WORDS, 3)
    mixed = "".join(chance.choices(_ALPHANUMERIC + symbols * 2, k=14))
    shapes = ["{a10}", "{a16}", "{l12}", f"{{a1}}{mixed}{{a1}}", f"{first}{{d2}}", f"{first}-{second}-{third}-{{d1}}"]
    return made_up(chance.choice([*shapes, f"{first.title()}{second.title()}{{d4}}!"]), chance)


_FILLERS: dict[str, Callable[[random.Random], str]] = {
    "<T>": _token,
    "<P>": _password,
    "<Q>": lambda chance: _password(chance, "!#$%&()*+,./:;=?@[]^_~ -"),
}


def templates(name: str) -> list[str]:
    lines = (_DATA / f"masking_{name}.txt").read_text("utf-8").splitlines()
    return [line.replace("⏎", "\n") for line in lines if not line.startswith("# ")]


def examples(name: str, seed: int, each: int) -> Iterator[tuple[str, str]]:
    """Texts, each with the secret in it. A template without a slot is the shape of a provider's token."""
    chance = random.Random(seed)
    for template in templates(name):
        for _ in range(0 if template.startswith("!") else each):
            if slot := next((slot for slot in _FILLERS if slot in template), None):
                secret = _FILLERS[slot](chance)
                yield template.replace(slot, secret), secret
            else:
                secret = made_up(template, chance)
                yield (
                    chance.choice(["use {} here", "({})", "{}", 'x = "{}"', "line\\n{}."]).format(secret),
                    secret[-16:],
                )


def leaks(text: str, secret: str) -> bool:
    masked, around = mask(text), text.replace(secret, "\0")
    parts = (secret[start : start + _WINDOW] for start in range(max(1, len(secret) - _WINDOW + 1)))
    return any(part in masked and part not in around for part in parts)


def ordinary(name: str) -> list[str]:
    return [template[1:] for template in templates(name) if template.startswith("!")]


def _secrets(name: str, seed: int, show: bool) -> None:
    tried = list(examples(name, seed, 20))
    missed = [text for text, secret in tried if leaks(text, secret)]
    damaged = [text for text in ordinary(name) if mask(text) != text]
    print(f"{name}: {1 - len(missed) / len(tried):.1%} of {len(tried):,} secrets masked;", end=" ")
    print(f"{len(damaged)} of {len(ordinary(name))} look-alikes changed")
    for text in [*missed, *damaged] if show else ():
        print(f"    {text!r} -> {mask(text)!r}")


def _real_text(folder: Path, show: bool) -> None:
    lines = changed = size = 0
    seconds = 0.0
    for path in sorted(folder.rglob("*")):
        if (path.suffix in _SUFFIXES.split() or path.name == "METADATA") and path.is_file():
            text = path.read_text("utf-8", "replace")
            started = time.process_time()
            found = find_secrets(text)
            seconds += time.process_time() - started
            spans = [(text.count("\n", 0, secret.start), text.count("\n", 0, secret.end)) for secret in found]
            changed += len({line for first, last in spans for line in range(first, last + 1)})
            lines, size = lines + text.count("\n"), size + len(text)
            for secret in found if show else ():
                print(f"    {path.name}: {text[max(0, secret.start - 40) : secret.end][:120]!r}")
    share, speed = changed / lines, size / seconds / 1e6
    print(f"{folder.name}: {changed:,} of {lines:,} lines changed ({share:.4%}), at {speed:.1f} MB/s")


def _seconds(text: str) -> float:
    started = time.process_time()
    mask(text)
    return time.process_time() - started


def _growth(show: bool) -> None:
    timed = []
    for piece in _HOSTILE:
        small, large = (piece * (size // len(piece)) for size in (50_000, 500_000))
        timed.append((min(_seconds(small) for _ in range(3)), min(_seconds(large) for _ in range(2)), piece))
    for before, after, piece in timed if show else ():
        print(f"    {piece!r}: {before:.3f} s, then {after:.3f} s")
    ratio, slowest = max(after / before for before, after, _ in timed), max(after for _, after, _ in timed)
    print(f"{len(timed)} hostile texts, from 50 to 500 kB: at most {ratio:.1f} times as long, and {slowest:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path, default=[Path(sysconfig.get_path("purelib"))])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--show", action="store_true", help="List what was missed or changed.")
    options = parser.parse_args()
    for path in sorted(_DATA.glob("masking_*.txt")):
        _secrets(path.stem.removeprefix("masking_"), options.seed, options.show)
    for folder in options.folders:
        _real_text(folder, options.show)
    _growth(options.show)


if __name__ == "__main__":
    main()
