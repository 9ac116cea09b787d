"""The jobs that follow a write: embedding passages, and extracting entities and claims; and stemming for upgrades."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter

from erstwhile.enrichment.pauses import pause
from erstwhile.errors import ConflictError, UnavailableError, describe
from erstwhile.extraction import llm, rules
from erstwhile.extraction.person_names import parse_name
from erstwhile.extraction.senses import by_sense, topic_number
from erstwhile.extraction.upgrade import combine
from erstwhile.log.index import add_missing_stems, embedded_text, indexed_at, searched_text
from erstwhile.providers.embedding import EmbeddingModel
from erstwhile.providers.llm import Llm
from erstwhile.store import Store, Transaction, episodes, extractions, jobs, passages, person_names, strengths
from erstwhile.store.base import Passage
from erstwhile.store.columns import Vector
from erstwhile.store.extractions import IndexRows
from erstwhile.text.stems import languages_to_index
from erstwhile.types.episodes import Extraction, LogEntry

# A long document takes several batches, each well within a lease.
_PASSAGES_PER_BATCH = 128
_OLDEST_PASSAGES = _PASSAGES_PER_BATCH // 4
# The rules process this much in a few seconds, well within a lease.
_CHARACTERS_PER_BATCH = 200_000


@dataclass
class EmbeddingResult:
    vectors: dict[int, Vector] = field(default_factory=dict)
    errors: dict[int, str] = field(default_factory=dict)


class Embedding:
    kind: jobs.Kind = "embed"
    batch_size = _PASSAGES_PER_BATCH
    lease_seconds: float | None = None

    def __init__(self, store: Store, model: EmbeddingModel) -> None:
        self._store = store
        self._model = model

    def blocked_reason(self, tx: Transaction) -> str | None:
        return self._model.incompatibility(tx.state.model, tx.state.dimensions)

    def load(self, tx: Transaction, positions: Sequence[int]) -> list[tuple[Passage, str]]:
        chosen = _interleaved(passages.unembedded_ids(tx, positions))
        unembedded = sorted(
            (passage for passage, _ in passages.with_vectors(tx, chosen)), key=attrgetter("position", "id")
        )
        entries = indexed_at(tx, {passage.position for passage in unembedded})
        return [(passage, embedded_text(entries[passage.position], passage)) for passage in unembedded]

    def compute(self, work: list[tuple[Passage, str]]) -> EmbeddingResult:
        result = EmbeddingResult()
        if work and self._try_embedding(work, result):
            # One bad text must not block the rest.
            for position, group in groupby(work, key=lambda item: item[0].position):
                if error := self._try_embedding(list(group), result):
                    result.errors[position] = error
        if result.vectors and self._model.dimensions:
            self._store.expect_vectors(self._model.dimensions)
        return result

    def _try_embedding(self, work: list[tuple[Passage, str]], result: EmbeddingResult) -> str | None:
        try:
            vectors = self._model.documents([text for _, text in work])
        except UnavailableError:
            raise
        except Exception as error:  # noqa: BLE001 - the embedder may be the caller's own code
            return describe(error)
        result.vectors.update(zip((passage.id for passage, _ in work), vectors, strict=True))
        return None

    def save(
        self, tx: Transaction, positions: Sequence[int], result: EmbeddingResult
    ) -> tuple[set[int], dict[int, str]]:
        # Meanwhile the model may have been switched, an episode forgotten, or the job done by another worker.
        if reason := self.blocked_reason(tx):
            raise ConflictError(reason)
        if result.vectors and tx.state.model is None:
            passages.switch_model(tx, self._model.name, self._model.dimensions)
        unembedded = passages.unembedded_ids(tx, positions)
        if new_vectors := {id: vector for id, vector in result.vectors.items() if id in unembedded}:
            passages.add_vectors(tx, new_vectors)
        unfinished = {position for id, position in unembedded.items() if id not in new_vectors}
        return set(positions) - unfinished, result.errors


def _interleaved(positions_by_id: Mapping[int, int]) -> list[int]:
    """One batch of passages. The oldest record gets a share, and the rest goes to those with the fewest left."""
    ids, left = sorted(positions_by_id), Counter(positions_by_id.values())
    others = sorted(ids[_OLDEST_PASSAGES:], key=lambda id: left[positions_by_id[id]])
    return [*ids[:_OLDEST_PASSAGES], *others][:_PASSAGES_PER_BATCH]


class Stemming:
    """Brings the passages of an upgraded store up to date. A write stems its own text."""

    kind: jobs.Kind = "stem"
    batch_size = 500
    lease_seconds: float | None = None

    def blocked_reason(self, tx: Transaction) -> str | None:
        return None

    def load(self, tx: Transaction, positions: Sequence[int]) -> tuple[dict[int, list[str]], list[str]]:
        positions = episodes.within_size(tx, positions, _CHARACTERS_PER_BATCH)
        entries, texts = indexed_at(tx, positions), {position: list[str]() for position in positions}
        for passage, _ in passages.of_episodes(tx, list(entries)):
            texts[passage.position].append(searched_text(entries[passage.position], passage))
        return texts, tx.state.languages.split()

    def compute(self, work: tuple[dict[int, list[str]], list[str]]) -> dict[int, bool]:
        """Whether each record needs stems. Most don't, and so never hold up a writer."""
        texts, expected = work
        return {at: any(languages_to_index(text, expected) for text in parts) for at, parts in texts.items()}

    def save(
        self, tx: Transaction, positions: Sequence[int], result: dict[int, bool]
    ) -> tuple[set[int], dict[int, str]]:
        # A job is gone if its record was forgotten or indexed again meanwhile, or another worker was quicker.
        finished = jobs.among(tx, self.kind, list(result))
        add_missing_stems(tx, [position for position in finished if result[position]])
        return finished, {}


Extracted = Mapping[int, tuple[LogEntry, Extraction]]
ExtractionResult = tuple[Extracted, dict[int, str]]


class _ExtractionJob:
    kind: jobs.Kind

    def blocked_reason(self, tx: Transaction) -> str | None:
        return None

    def load(self, tx: Transaction, positions: Sequence[int]) -> list[LogEntry]:
        return list(episodes.at(tx, episodes.within_size(tx, positions, _CHARACTERS_PER_BATCH)).values())

    def compute(self, work: list[LogEntry]) -> ExtractionResult:
        extracted, errors = {}, {}
        for entry in work:
            pause()
            try:
                extracted[entry.position] = entry, self._extract(entry)
            except UnavailableError:
                raise
            except Exception as error:  # noqa: BLE001 - one bad text or reply must not block the rest
                errors[entry.position] = describe(error)
        return extracted, errors

    def _extract(self, entry: LogEntry) -> Extraction:
        return rules.extract(entry)

    def save(
        self, tx: Transaction, positions: Sequence[int], result: ExtractionResult
    ) -> tuple[set[int], dict[int, str]]:
        # A job is gone if its episode was forgotten or replaced meanwhile, or another worker was quicker.
        # A job has no lease if its episode was masked and queued again, which makes this result stale.
        finished = jobs.among(tx, self.kind, list(result[0]), leased=True)
        self._store(tx, {position: result[0][position] for position in sorted(finished)})
        return finished, result[1]

    def _store(self, tx: Transaction, extracted: Extracted) -> None:
        extractions.put(tx, {at: (found, index_rows(found, entry.scope)) for at, (entry, found) in extracted.items()})


class RuleExtraction(_ExtractionJob):
    kind: jobs.Kind = "extract"
    batch_size = 200
    lease_seconds: float | None = None

    def __init__(self, *, queue_model_extraction: bool) -> None:
        self._queue_model_extraction = queue_model_extraction

    def _store(self, tx: Transaction, extracted: Extracted) -> None:
        # An episode that has an extraction was queued by an upgrade. It is not sent to a language model again.
        earlier = extractions.at(tx, list(extracted))
        combined = {
            position: (entry, combine(earlier[position], found) if position in earlier else found)
            for position, (entry, found) in extracted.items()
        }
        super()._store(tx, combined)
        with_new_claims = [position for position in earlier if combined[position][1].claims != earlier[position].claims]
        strengths.change(tx, with_new_claims, consolidated=False)
        if self._queue_model_extraction:
            jobs.add(tx, [position for position in extracted if position not in earlier], ["interpret"])


class ModelExtraction(_ExtractionJob):
    kind: jobs.Kind = "interpret"
    batch_size = 1

    def __init__(self, llm: Llm, timeout: float) -> None:
        self._llm = llm
        self.lease_seconds: float | None = jobs.LEASE_SECONDS + 2 * timeout

    def _extract(self, entry: LogEntry) -> Extraction:
        # A trace's text is a generated summary, which has no claims.
        if entry.record_kind == "trace":
            return rules.extract(entry)
        findings = self._llm.structured(llm.build_messages(entry), llm.Findings)
        return llm.merge(entry, rules.extract(entry), findings)

    def _store(self, tx: Transaction, extracted: Extracted) -> None:
        super()._store(tx, extracted)
        # Consolidation may have read these episodes before the model found their claims.
        strengths.change(
            tx, [position for position, (_, found) in extracted.items() if found.claims], consolidated=False
        )


def index_rows(extraction: Extraction, scope: str | None) -> IndexRows:
    mentions = by_sense(extraction.entities)
    people = {mention.name: parse_name(mention.name) for mention in mentions.values() if mention.kind == "person"}
    return IndexRows(
        {(sense, topic_number(sense, mention)) for sense, mention in mentions.items()},
        {person_names.row(word, scope, text) for text, name in people.items() if name for word in name.index_words},
    )
