"""When a document was written and by whom: from what it says, from its name, from git, or from the file system."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

from erstwhile.errors import NotFoundError, UnavailableError, quoted
from erstwhile.filesystem.git_history import Commit, WorkingTree
from erstwhile.filesystem.ignore_rules import repository_root
from erstwhile.text.dates import find_dates
from erstwhile.text.times import DateOrder, is_ambiguous, read_time, short_time

TEXT_SUFFIXES = frozenset({".md", ".markdown", ".mdx", ".txt", ".text", ".rst", ".adoc"})
HTML_SUFFIXES = frozenset({".html", ".htm", ".xhtml"})
DOCUMENT_SUFFIXES = TEXT_SUFFIXES | HTML_SUFFIXES | {".pdf"}

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_YEAR = r"(?:19[7-9]\d|20\d\d)"
_DATE_IN_NAME = re.compile(
    rf"(?i)(?<![^\W_])(?:(?P<year>{_YEAR})(?P<mark>[-_. /])(?P<month>\d\d?)(?P=mark)(?P<day>\d\d?)"
    rf"|(?P<numeric>\d\d?(?P<dot>[-.])\d\d?(?P=dot){_YEAR})"
    rf"|(?P<worded>(?:{_DAY}[-_ ]{_MONTH}|{_MONTH}[-_ ]{_DAY}),?[-_ ]{_YEAR}))(?!\d)"
)
# After a word, eight digits are as likely an order number.
_COMPACT_DATE = re.compile(rf"(?P<year>{_YEAR})(?P<month>\d\d)(?P<day>\d\d)(?:\d{{4}}|\d{{6}})?(?!\d)")
_DATED_FOLDERS = re.compile(rf"(?:^|/)({_YEAR}[-/]\d\d/\d\d|{_YEAR}[-/]\d\d[-/]\d\d[^/]*(?=/index$))(?:/index)?$")
# Someone may write tomorrow's note, but a name with a more distant date is about that day.
_MAX_AHEAD = timedelta(days=2)
_MAX_AUTHORS = 10


@dataclass(frozen=True)
class Provenance:
    timestamp: datetime
    author: str | None
    metadata: dict[str, object]
    # Whether git could not say when the present text was written.
    without_history: bool


@dataclass
class GitHistories:
    """The git histories that one import has read, and what it has to say about missing dates."""

    notices: list[str] = field(default_factory=list)
    _trees: dict[tuple[Path, str], WorkingTree | None] = field(default_factory=dict)

    def notify(self, notice: str) -> None:
        if notice not in self.notices[-100:]:
            self.notices.append(notice)

    def tree(self, path: Path) -> WorkingTree | None:
        """The working tree that holds an absolute path. Each repository's log is read once."""
        root = repository_root(path.parent)
        if root is None:
            return None
        # Only a file that the user names can have another suffix.
        named = "" if path.suffix.lower() in DOCUMENT_SUFFIXES else path.relative_to(root).as_posix()
        if (root, named) not in self._trees:
            by_suffix = [f":(icase)*{suffix}" for suffix in sorted(DOCUMENT_SUFFIXES)]
            try:
                self._trees[root, named] = WorkingTree(root, [f":(literal){named}"] if named else by_suffix)
            except (UnavailableError, NotFoundError) as error:
                self._trees[root, named] = None
                self.notify(f"The documents in {root} have no dates or authors from git: {error}")
        return self._trees[root, named]

    def commits(self, path: Path) -> tuple[list[Commit], bool]:
        """A file's commits, oldest first, and whether the last of them has its present content."""
        tree = self.tree(path)
        commits, is_committed = tree.history(path) if tree else ([], False)
        if commits and commits[0].is_cut_off:
            self.notify(
                f"{repository_root(path)} is a shallow clone, so its older documents lack their dates and authors; "
                "run `git fetch --unshallow` and import again."
            )
        return commits, is_committed


def provenance(
    stated_time: datetime | None,
    stated_authors: Sequence[str],
    history: tuple[list[Commit], bool],
    modified: datetime,
    *,
    is_decision: bool,
) -> Provenance:
    """A document takes its last change. A decision takes its first, because editing its status doesn't remake it."""
    commits, is_committed = history
    commit = commits[0] if commits and is_decision else commits[-1] if is_committed else None
    is_known = commit is not None and not commit.is_cut_off
    timestamp = stated_time or (commit.time if commit else modified)
    known = [commit for commit in commits if not commit.is_cut_off]
    authors = list(dict.fromkeys(stated_authors or filter(None, (commit.author for commit in reversed(known)))))
    metadata: dict[str, object] = {"authors": authors[:_MAX_AUTHORS]} if len(authors) > 1 else {}
    if known and known[0] is commits[0] and known[0].time.date() < timestamp.date():
        metadata["created_at"] = short_time(known[0].time)
    if len(commits) > 1 and commits[-1].time.date() > timestamp.date():
        metadata["updated_at"] = short_time(commits[-1].time)
    author = stated_authors[0] if stated_authors else commit.author if commit and is_known else None
    return Provenance(timestamp, author or None, metadata, not is_known)


def stated_time(values: Iterable[str | None], order: DateOrder | None) -> tuple[datetime | None, str | None]:
    """The first of these values that is a date, and a notice if one before it was ambiguous."""
    notice = None
    for value in filter(None, values):
        if order is None and is_ambiguous(value):
            notice = f"the date {quoted(value)} was not used, as it is ambiguous; give --date-order dmy or mdy"
            continue
        with suppress(ValueError):
            return read_time(value.strip("[]"), order), notice
        # The date may have other words around it.
        for found in find_dates(value, datetime.now(UTC))[:1]:
            if found.has_year and not found.relative:
                return datetime.combine(found.first, datetime.min.time(), UTC), notice
    return None, notice


def date_in_name(path: Path) -> str | None:
    """The date in a name such as `2025-06-14.md`, `Standup 14 June 2025.md` or `2025/06/14.md`."""
    in_folders = _DATED_FOLDERS.search(path.with_suffix("").as_posix())
    name = in_folders[1].replace("/", "-") if in_folders else path.name
    match = _DATE_IN_NAME.search(name) or _COMPACT_DATE.match(name)
    if match is None:
        return None
    if match["year"]:
        text = f"{match['year']}-{int(match['month']):02}-{int(match['day']):02}"
    else:
        text = match["numeric"] or re.sub("[-_]", " ", match["worded"])
    with suppress(ValueError):
        return text if read_time(text) <= datetime.now(UTC) + _MAX_AHEAD else None
    return None
