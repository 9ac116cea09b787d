"""Questions by person, file and day, made from a repository's own history, with git as the ground truth."""

import argparse
import json
import random
import re
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime
from pathlib import Path, PurePosixPath
from statistics import mean, median

from erstwhile import Memory

WORDINGS = Path(__file__).with_name("data") / "history_questions.json"
DAY_FORMATS = ("{0:%Y-%m-%d}", "{0.day} {0:%B %Y}", "{0:%B} {0.day}, {0.year}", "{0:%b} {0.day} {0.year}")
LOGGED_COMMIT = re.compile(r"^commit \w+\n(?:Merge: .*\n)?Author: (.*) <(.*)>\nDate: +(.*)\n", re.MULTILINE)
LOGGED_FILE = re.compile(r"^ (?!\.\.\.)(\S+) +\| ", re.MULTILINE)


@dataclass(frozen=True)
class Commit:
    hash: str
    author: str
    at: datetime
    files: list[str]


@dataclass(frozen=True)
class Case:
    kind: str
    question: str
    right: set[str]


def git(repository: Path, *arguments: str, stdin: bytes | None = None) -> str:
    done = subprocess.run(["git", "-C", repository, *arguments], input=stdin, capture_output=True, check=True)
    return done.stdout.decode(errors="replace")


def rebuild(log: Path, repository: Path) -> None:
    """A repository with the authors, dates, messages and paths of a saved `git log --stat`, and made-up contents."""
    _, *fields = LOGGED_COMMIT.split(log.read_text("utf-8", "replace"))
    logged = [fields[start : start + 4] for start in range(0, len(fields), 4)]
    script = []
    for number, (name, address, when, body) in enumerate(reversed(logged)):
        at = datetime.strptime(when, "%a %b %d %H:%M:%S %Y %z")
        message = "\n".join(line[4:] for line in body.splitlines() if line.startswith("    "))
        script.append(f"commit refs/heads/main\ncommitter {name} <{address}> {int(at.timestamp())} {at:%z}")
        script.append(f"data {len(message.encode())}\n{message}")
        script += [f"M 644 inline {path}\ndata <<END\n{number}\nEND" for path in LOGGED_FILE.findall(body)]
    repository.mkdir()
    git(repository, "init", "--initial-branch=main")
    git(repository, "fast-import", stdin="\n".join([*script, ""]).encode())


def history(repository: Path) -> list[Commit]:
    """Newest first, in git's order."""
    log = git(
        repository, "-c", "core.quotePath=false", "log", "--name-only", "--no-renames", "--format=%x00%H%n%an%n%aI"
    )
    blocks = (block.splitlines() for block in log.split("\0")[1:])
    return [
        Commit(hash, author, datetime.fromisoformat(at), [*filter(None, rest)]) for hash, author, at, *rest in blocks
    ]


def cases(commits: list[Commit], wordings: dict[str, list[str]], count: int) -> Iterator[Case]:
    rng = random.Random(1)
    authors = sorted({commit.author for commit in commits})
    paths = sorted({path for commit in commits for path in commit.files})
    base_names = Counter(PurePosixPath(path).name.lower() for path in paths)

    def hashes(is_right: Callable[[Commit], bool]) -> set[str]:
        return {commit.hash for commit in commits if is_right(commit)}

    def by_person() -> Case:
        words = rng.choice(authors).split()
        name = rng.choice([" ".join(words), words[0], words[-1]])
        # A first name or a surname stands for everyone who has it.
        named = {author for author in authors if f" {name.lower()} " in f" {author.lower()} "}
        name = rng.choice([name, name, name.lower(), "@" + "".join(name.lower().split())])
        return Case(
            "By person", rng.choice(wordings["person"]).format(name), hashes(lambda commit: commit.author in named)
        )

    def by_file() -> Case:
        path = rng.choice(paths)
        base = PurePosixPath(path).name
        name = rng.choice([path, base]) if base_names[base.lower()] == 1 else path
        latest = next(commit for commit in commits if path in commit.files)
        return Case("A file's latest change", rng.choice(wordings["file"]).format(name), {latest.hash})

    def by_day(kind: str, day_of: Callable[[Commit], date]) -> Case:
        day = rng.choice(sorted(set(map(day_of, commits))))
        question = rng.choice(wordings["day"]).format(rng.choice(DAY_FORMATS).format(day))
        return Case(kind, question, hashes(lambda commit: day_of(commit) == day))

    for _ in range(count):
        yield by_person()
        yield by_file()
        yield by_day("By day, in UTC", lambda commit: commit.at.astimezone(UTC).date())
        yield by_day("By day, in the author's zone", lambda commit: commit.at.date())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="A repository, or a file with the output of `git log --stat`")
    parser.add_argument("--split", choices=["tuning", "held_out"], default="tuning", help="Of the wordings")
    parser.add_argument("--count", type=int, default=200, help="Questions of each kind")
    parser.add_argument("--store", help="Default: a temporary SQLite file")
    parser.add_argument("--config")
    parser.add_argument("--misses", action="store_true", help="Print each question whose first hit is wrong")
    arguments = parser.parse_args()
    wordings = json.loads(WORDINGS.read_text("utf-8"))[arguments.split]
    results: dict[str, list[tuple[bool, float]]] = {}
    with tempfile.TemporaryDirectory() as folder:
        repository = arguments.path if arguments.path.is_dir() else Path(folder, "repository")
        if repository != arguments.path:
            rebuild(arguments.path, repository)
        commits = history(repository)
        print(f"{len(commits):,} commits by {len({commit.author for commit in commits})} authors")
        with Memory(arguments.store or Path(folder, "questions.db"), "questions", arguments.config or {}) as memory:
            memory.import_path(repository)
            memory.flush()
            for case in cases(commits, wordings, arguments.count):
                start = time.perf_counter()
                hits = memory.recall(case.question)
                is_right = bool(hits) and hits[0].metadata.get("commit") in case.right
                results.setdefault(case.kind, []).append((is_right, time.perf_counter() - start))
                if arguments.misses and not is_right:
                    print(f"{case.kind}: {case.question}")
    print("| Questions | The first hit is right | Median ms |\n|---|---|---|")
    for kind, rows in results.items():
        print(f"| {kind} | {mean(row[0] for row in rows):.3f} | {1000 * median(row[1] for row in rows):.1f} |")


if __name__ == "__main__":
    main()
