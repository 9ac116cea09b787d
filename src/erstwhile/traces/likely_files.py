"""The files that a task is likely to touch, from earlier runs and from the paths and names in its goal."""

import math
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from erstwhile.text.terms import STOP_WORDS, index_terms
from erstwhile.traces.files import PATH, file_use, is_among, is_test
from erstwhile.traces.forecaster import feature_hash
from erstwhile.types.base import Record
from erstwhile.types.traces import Trace

_MAX_GOAL_CHARACTERS = 6000
_MAX_TERMS = 150
_MAX_FILES = 25
_MAX_DEFINITIONS = 60
_NEIGHBOURS = 20
_UNINFORMATIVE = STOP_WORDS.union(index_terms("add fix make update change implement create remove please new bug"))
_NAME = re.compile(r"[A-Za-z_]\w{3,60}")
_NOT_SOURCE = re.compile(
    r"^/tmp/|^\.\.|(?:^|/)(?:site-packages|node_modules|_?build|dist|target|\.venv|\.git)/|\.(?:pyc|bak|orig|log|patch|po)$"
)
_MODULE = re.compile(r"(?<![\w./])[A-Za-z_]\w{0,40}(?:\.[A-Za-z_]\w{0,40}){1,8}")
# What each kind of evidence adds to a file's score, at most.
WEIGHTS = {"similar": 1.0, "read": 0.1, "path": 1.5, "module": 0.2, "name": 0.2, "defines": 0.35, "often": 0.05}


class RunFiles(Record):
    """What a coding run touched. Its goal's terms and the names that files define are short hashes."""

    terms: list[int]
    edited: list[str]
    read: list[str]
    found: list[str]
    definitions: dict[str, list[int]]


def run_files(trace: Trace) -> RunFiles | None:
    use = file_use(trace)

    def kept(paths: Iterable[str]) -> list[str]:
        return [path for path in paths if not is_among(path, use.created) and _is_source(path)][:_MAX_FILES]

    edited, read, found = kept(use.edited), kept(use.read), kept(use.found)
    definitions = {
        path: sorted(map(_name_hash, names))[:_MAX_DEFINITIONS]
        for path in dict.fromkeys([*edited, *read, *found])
        if (names := use.definitions.get(path))
    }
    terms = [term for term, _ in _goal_terms(trace.goal).most_common(_MAX_TERMS)]
    return (
        RunFiles(terms=terms, edited=edited, read=read, found=found, definitions=definitions)
        if edited or read
        else None
    )


def _is_source(path: str) -> bool:
    return not (_NOT_SOURCE.search(path) or is_test(path))


def _name_hash(name: str) -> int:
    return zlib.crc32(name.encode())


def _goal_terms(goal: str) -> Counter[int]:
    """The first line is most often a title, and counts three times."""
    text = goal[:_MAX_GOAL_CHARACTERS]
    terms = [*index_terms(text), *index_terms(text.partition("\n")[0]) * 2]
    return Counter(feature_hash(term) for term in terms if term not in _UNINFORMATIVE and not term.isdigit())


class FileFinder:
    def __init__(self, runs: Sequence[RunFiles]) -> None:
        self._runs = runs
        frequencies = Counter(term for run in runs for term in run.terms)
        self._idf = {term: math.log(1 + len(runs) / count) for term, count in frequencies.items()}
        # A run's terms are in order of frequency, which their weights follow.
        self._vectors = [self._unit({term: _by_rank(rank) for rank, term in enumerate(run.terms)}) for run in runs]
        self._edits = Counter(path for run in runs for path in run.edited)
        self._paths = {path for run in runs for path in (*run.edited, *run.read, *run.found)}
        self._defined_in: defaultdict[int, set[str]] = defaultdict(set)
        for path, names in (pair for run in runs for pair in run.definitions.items()):
            for name in names:
                self._defined_in[name].add(path)
        self._name_terms = {path: _path_terms(path) for path in self._paths}
        self._name_frequencies = Counter(term for terms in self._name_terms.values() for term in terms)

    def _unit(self, weights: Mapping[int, float]) -> dict[int, float]:
        unseen = math.log(2 + len(self._runs))
        vector = {term: weight * self._idf.get(term, unseen) for term, weight in weights.items()}
        length = math.sqrt(sum(value**2 for value in vector.values())) or 1
        return {term: value / length for term, value in vector.items()}

    def scores(self, goal: str) -> dict[str, float]:
        signals = self.signals(goal[:_MAX_GOAL_CHARACTERS])
        totals: defaultdict[str, float] = defaultdict(float)
        for name, values in signals.items():
            for path, value in values.items():
                totals[path] += WEIGHTS[name] * value
        return totals

    def signals(self, goal: str) -> dict[str, Mapping[str, float]]:
        """For each kind of evidence, each file's value from 0 to 1."""
        counts = _goal_terms(goal)
        query = self._unit({term: _by_rank(rank) for rank, (term, _) in enumerate(counts.most_common(_MAX_TERMS))})
        cosines = [sum(value * vector.get(term, 0) for term, value in query.items()) for vector in self._vectors]
        edited: defaultdict[str, float] = defaultdict(float)
        read: defaultdict[str, float] = defaultdict(float)
        for cosine, run in sorted(zip(cosines, self._runs, strict=True), key=lambda pair: -pair[0])[:_NEIGHBOURS]:
            for scores, paths in ((edited, run.edited), (read, run.read)):
                for path in paths:
                    scores[path] += (3 * cosine) ** 2 / math.sqrt(len(paths))
        most = max(self._edits.values(), default=1)
        return {
            "similar": {path: _saturated(value) for path, value in edited.items()},
            "read": {path: _saturated(value) for path, value in read.items()},
            "path": self._named(PATH.findall(goal)),
            "module": self._modules(goal),
            "name": self._by_file_name(counts),
            "defines": self._by_definition(goal),
            "often": {path: math.log1p(count) / math.log1p(most) for path, count in self._edits.items()},
        }

    def _named(self, mentioned: Sequence[str]) -> dict[str, float]:
        """A stack trace names many files, and its last are the likeliest."""
        folders = {path.partition("/")[0] for path in self._paths if "/" in path}
        found: list[str] = []
        for path in (path.replace("\\", "/") for path in mentioned):
            known = [other for other in self._paths if f"/{path}".endswith(f"/{other}") or other.endswith(f"/{path}")]
            parts = path.split("/")
            start = max((index for index, part in enumerate(parts[:-1]) if part in folders), default=None)
            new = ["/".join(parts[start:])] if start is not None else []
            found += filter(_is_source, sorted(known) if 0 < len(known) <= 3 else new)
        order = list(dict.fromkeys(reversed(found)))
        return {path: 1 / math.sqrt(len(order)) / (1 + 0.15 * rank) for rank, path in enumerate(order)}

    def _modules(self, goal: str) -> dict[str, float]:
        stems = {f"/{path.rpartition('.')[0]}": path for path in self._paths}
        dotted = {name.replace(".", "/") for name in _MODULE.findall(goal)}
        prefixes = {prefix for name in dotted for prefix in (name, name.rpartition("/")[0]) if "/" in prefix}
        found = {path for stem, path in stems.items() for prefix in prefixes if stem.endswith(f"/{prefix}")}
        return dict.fromkeys(found, 1 / math.sqrt(len(found) or 1))

    def _by_file_name(self, counts: Counter[int]) -> dict[str, float]:
        rarity = {term: math.log(len(self._paths) / count + 1) for term, count in self._name_frequencies.items()}
        scores = {
            path: sum(weight * rarity[term] * _saturated(counts[term] / 3) for term, weight in terms.items())
            / math.sqrt(len(terms) or 1)
            for path, terms in self._name_terms.items()
        }
        return {path: _saturated(score) for path, score in scores.items() if score}

    def _by_definition(self, goal: str) -> dict[str, float]:
        title = goal.partition("\n")[0]
        scores: defaultdict[str, float] = defaultdict(float)
        for name, count in Counter([*_NAME.findall(goal), *_NAME.findall(title) * 2]).items():
            # A plain word is more often prose than the name of a function.
            weight = 1.0 if re.search(r"_|.[A-Z]", name) else 0.4 if name.istitle() else 0.2
            paths = self._defined_in.get(_name_hash(name), set())
            for path in paths:
                scores[path] += weight * math.sqrt(count) / len(paths)
        return {path: _saturated(score / 2) for path, score in scores.items()}


def _by_rank(rank: int) -> float:
    return 1 / (1 + rank / 30)


def _saturated(value: float) -> float:
    return value / (1 + value)


def _path_terms(path: str) -> dict[int, float]:
    """The terms of a file's name count more than those of its folders."""
    folders, _, name = path.rpartition("/")
    weights = dict.fromkeys(index_terms(folders.replace("/", " ")), 0.5)
    weights |= dict.fromkeys(index_terms(name.rpartition(".")[0].strip("_")), 1.0)
    return {feature_hash(term): weight for term, weight in weights.items()}
