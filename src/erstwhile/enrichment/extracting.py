"""The jobs that find an episode's entities and claims: first by rules, then by a language model if there is one."""

from collections.abc import Mapping, Sequence

from erstwhile.errors import UnavailableError
from erstwhile.extraction import by_model, rules
from erstwhile.extraction.names import entity_key
from erstwhile.extraction.topics import topic
from erstwhile.model.episodes import LogEntry
from erstwhile.model.extraction import Extraction
from erstwhile.model.traces import is_trace
from erstwhile.providers.embedding import describe
from erstwhile.providers.llm import Llm
from erstwhile.store import Transaction, episodes, extractions, jobs, strengths

# The rules read this in a few seconds, well within a lease.
_CHARACTERS_A_ROUND = 200_000

Done = tuple[dict[int, Extraction], dict[int, str]]


class _Extracting:
    kind: jobs.Kind

    def obstacle(self, tx: Transaction) -> str | None:
        return None

    def load(self, tx: Transaction, positions: Sequence[int]) -> list[LogEntry]:
        return list(episodes.at(tx, episodes.fitting(tx, positions, _CHARACTERS_A_ROUND)).values())

    def compute(self, work: list[LogEntry]) -> Done:
        found, errors = {}, {}
        for entry in work:
            try:
                found[entry.position] = self._extract(entry)
            except UnavailableError:
                raise
            except Exception as error:  # noqa: BLE001 - one bad text or reply must not hold back the rest
                errors[entry.position] = describe(error)
        return found, errors

    def _extract(self, entry: LogEntry) -> Extraction:
        return rules.extract(entry)

    def save(self, tx: Transaction, positions: Sequence[int], done: Done) -> tuple[set[int], dict[int, str]]:
        # A job is gone if its episode was forgotten or replaced meanwhile, or another worker was quicker.
        # It has no lease if it was queued again because the episode was masked, which outdates this result.
        wanted = jobs.among(tx, self.kind, list(done[0]), leased=True)
        self._store(tx, {position: done[0][position] for position in sorted(wanted)})
        return wanted, done[1]

    def _store(self, tx: Transaction, found: Mapping[int, Extraction]) -> None:
        extractions.put(tx, {position: (one, topics_of(one)) for position, one in found.items()})


class RuleExtraction(_Extracting):
    kind: jobs.Kind = "extract"
    batch_size = 200
    lease_seconds: float | None = None

    def __init__(self, *, then_by_model: bool) -> None:
        self._then_by_model = then_by_model

    def _store(self, tx: Transaction, found: Mapping[int, Extraction]) -> None:
        super()._store(tx, found)
        if self._then_by_model:
            jobs.add(tx, list(found), ["interpret"])


class ModelExtraction(_Extracting):
    kind: jobs.Kind = "interpret"
    batch_size = 1

    def __init__(self, llm: Llm, timeout: float) -> None:
        self._llm = llm
        self.lease_seconds: float | None = jobs.LEASE_SECONDS + 2 * timeout

    def _extract(self, entry: LogEntry) -> Extraction:
        # A trace's text is a summary of our own, and gives no claims.
        if is_trace(entry):
            return rules.extract(entry)
        findings = self._llm.structured(by_model.request(entry), by_model.Findings)
        return by_model.merged(entry, rules.extract(entry), findings)

    def _store(self, tx: Transaction, found: Mapping[int, Extraction]) -> None:
        super()._store(tx, found)
        # Consolidation may have read these episodes before the model found their claims.
        strengths.change(tx, [position for position, one in found.items() if one.claims], consolidated=False)


def topics_of(found: Extraction) -> dict[str, str]:
    # "Tomorrow" is another day each time, so it ties nothing together.
    return {entity_key(mention.name): topic(mention) for mention in found.entities if mention.kind != "temporal"}
