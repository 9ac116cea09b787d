"""The sentences of a coding agent's earlier exchanges that answer a prompt, or warn about the work that it asks for.

Recall's hits only propose exchanges. A prompt often matches an earlier request while the answer is in the reply, so an
exchange is judged as a whole, by the share of the prompt's rare words that it has and by its closest sentence.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile, zip_longest

from erstwhile.context.brief import Item
from erstwhile.context.excerpts import Excerpts, episode_item, sentences_of, shortened
from erstwhile.context.exchanges import Exchange, conversation_of, exchange_of, remaining, undecorated
from erstwhile.context.prompts import Prompt, is_filler, is_narration, subject_terms
from erstwhile.extraction.phrases import has, plain
from erstwhile.extraction.speakers import is_from_coding_agent, role_of
from erstwhile.store import Transaction, episodes
from erstwhile.text.terms import idf
from erstwhile.types.episodes import LogEntry
from erstwhile.types.search import Hit

_MAX_EXCHANGES = 5
_MIN_TERMS, _MAX_TERMS = 2, 40
_MAX_READ_CHARACTERS = 6000
_MAX_EMBEDDED = 5
_MAX_CHARACTERS = 300
# A store this small has too few passages to tell a common word from a rare one.
_MIN_PASSAGES = 30
# A word that the store has never seen may name another subject, or be another word for this one.
_UNKNOWN_WEIGHT = 0.6
# That of a word in one passage of twenty.
_RARE_IDF = 3.0
# An exchange's relevance is the mean of its coverage and its similarity.
_MIN_RELEVANCE, _MIN_RELEVANCE_FOR_QUESTION = 0.46, 0.36
# Similarity alone, less this, counts too.
_PARAPHRASE_PENALTY = 0.15
_MIN_COVERAGE_WITHOUT_VECTORS = 0.6
_MIN_SHARE_FOR_LATER = 0.75
_MIN_SHARE_OF_BEST = 0.6
# A sentence often explains the one before it, and a reply's first sentences answer its request.
_FOLLOWING_WEIGHT = 0.7
_ROUTINE_WEIGHT = 0.5
_CUE_POINTS = 0.2
# The coverage at which a sentence is itself about the prompt's subject.
_ON_SUBJECT = 0.3

_PARAGRAPH_BREAK = re.compile(r"\n\s*\n")
_BLOCK_BREAK = re.compile(r"\n\s*\n|^#{1,6} .*$|^\s*\|.*\|\s*$", re.MULTILINE)
_SHORT_CODE_BLOCK = re.compile(r"\s*^ *```\w*\n *([^\n`]{1,160})\n *```", re.MULTILINE)
_PASTED = re.compile(r'====|____|"""|\) ->|[,({\[]$|^(?:[+@]|def |class |diff --|\S+ = )')
_VALUE = re.compile(r"\w[-_./:]\w|[\d`\"]| [A-Z][a-z]")


@dataclass
class Sentence:
    entry: LogEntry
    text: str
    terms: set[str]
    # Whether it says what was left to do.
    is_open: bool = False
    coverage: float = 0.0
    similarity: float = 0.0

    @property
    def by_user(self) -> bool:
        return role_of(self.entry) == "user"

    @property
    def is_request(self) -> bool:
        text = plain(self.text)
        return text.endswith("?") or any(has(name, text) for name in ("request", "work_order", "reports_problem"))

    @property
    def match(self) -> float:
        return (self.coverage + self.similarity) / 2


@dataclass
class _Candidate:
    exchange: Exchange
    sentences: list[Sentence]
    coverage: float
    relevance: float = 0.0

    @cached_property
    def prompt(self) -> Prompt:
        return Prompt(self.exchange.prompt.content)

    @cached_property
    def has_warning(self) -> bool:
        return any(has("gives_warning", plain(sentence.text)) for sentence in self.sentences if not sentence.by_user)


@dataclass
class Answers:
    prompt: Prompt
    _candidates: list[_Candidate] = field(default_factory=list)

    def read(self, excerpts: Excerpts, hits: Sequence[Hit]) -> bool:
        """Loads the exchanges of the hits that are a coding agent's messages. Returns whether there are any."""
        tx = excerpts.tx
        entries = episodes.with_ids(tx, [hit.id for hit in hits if hit.type == "message"])
        messages = [entries[hit.id] for hit in hits if hit.id in entries and is_from_coding_agent(entries[hit.id])]
        messages = [entry for entry in messages if conversation_of(entry) != excerpts.conversation]
        if not (messages and self.prompt.may_have_answer):
            return False
        weights, seen = _weights(tx, self.prompt), set[str]()
        for message in messages:
            if len(self._candidates) < _MAX_EXCHANGES and message.id not in seen:
                exchange = exchange_of(tx, message)
                seen |= {entry.id for entry in [exchange.prompt, *exchange.replies]} if exchange else set()
                if exchange and (sentences := _sentences(excerpts, exchange, {hit.id for hit in hits})):
                    for sentence in sentences:
                        sentence.coverage = _coverage(weights, sentence.terms)
                    terms = set().union(*(sentence.terms for sentence in sentences))
                    self._candidates.append(_Candidate(exchange, sentences, _coverage(weights, terms)))
        return bool(self._candidates)

    def compare(self, similarities: Callable[[list[str]], Sequence[float] | None]) -> None:
        """Judges each exchange. `similarities` calls the embedder, so this runs outside a transaction."""
        closest = [
            sentence
            for rank, candidate in enumerate(self._candidates)
            for sentence in sorted(candidate.sentences, key=lambda sentence: -sentence.coverage)[:_MAX_EMBEDDED]
            if candidate.coverage or rank == 0
        ]
        scores = similarities([sentence.text[:_MAX_CHARACTERS] for sentence in closest]) if closest else None
        for sentence, score in zip(closest, scores or (), strict=False):
            sentence.similarity = max(score, 0)
        for candidate in self._candidates:
            # Words that are spread over a long reply say less than words in one sentence.
            coverage = (candidate.coverage + max(sentence.coverage for sentence in candidate.sentences)) / 2
            if scores is None:
                candidate.relevance = coverage if coverage >= _MIN_COVERAGE_WITHOUT_VECTORS else 0
            else:
                similarity = max(sentence.similarity for sentence in candidate.sentences)
                candidate.relevance = max((coverage + similarity) / 2, similarity - _PARAPHRASE_PENALTY)

    def items(self, tx: Transaction) -> Iterator[Item]:
        """The best exchange, after a later one on the same subject, which may have changed what it says."""
        minimum = _MIN_RELEVANCE_FOR_QUESTION if self.prompt.is_question else _MIN_RELEVANCE
        relevant = [candidate for candidate in self._candidates if candidate.relevance >= minimum]
        useful = [(candidate, chosen) for candidate in relevant if (chosen := self._choose(candidate))]
        if not useful:
            return
        best, chosen = max(useful, key=lambda pair: self._merit(*pair))
        later = [candidate for candidate in relevant if self._may_update(candidate, best)]
        latest = max(later, key=lambda candidate: candidate.exchange.prompt.timestamp, default=None)
        updates = list(_items(tx, self._choose(latest, is_update=True))) if latest else []
        if updates and not self.prompt.asks_why:
            chosen = [sentence for sentence in chosen if not sentence.is_open][:1]
        yield from updates
        yield from (replace(item, requires=tuple(update.id for update in updates)) for item in _items(tx, chosen))

    def _merit(self, candidate: _Candidate, chosen: Sequence[Sentence]) -> float:
        return candidate.relevance + max(sentence.match + self._cue_points(sentence) for sentence in chosen) / 3

    def _may_update(self, candidate: _Candidate, best: _Candidate) -> bool:
        """Any later word on a subject may outdate a value, but a reason stands until the decision changes."""
        is_later = candidate.exchange.prompt.timestamp > best.exchange.prompt.timestamp
        on_subject = (sentence for sentence in candidate.sentences if 2 * sentence.coverage >= best.coverage)
        tells_change = any(has("tells_change", plain(sentence.text)) for sentence in on_subject)
        is_close = candidate.relevance >= _MIN_SHARE_FOR_LATER * best.relevance
        return is_later and is_close and (tells_change or not self.prompt.asks_why)

    def _cue_points(self, sentence: Sentence) -> float:
        """For a sentence of the kind that the prompt asks for."""
        prompt, text = self.prompt, plain(sentence.text)
        return _CUE_POINTS * (
            (prompt.asks_why and has("gives_reason", text))
            or (prompt.asks_for_fix and (has("tells_fix", text) or has("names_cause", text)))
            or (prompt.asks_for_state and sentence.is_open)
            or (prompt.asks_for_number and has("has_number", text))
        )

    def _choose(self, candidate: _Candidate, *, is_update: bool = False) -> list[Sentence]:
        """The sentences to show, in their order."""
        sentences, best = candidate.sentences, max(sentence.match for sentence in candidate.sentences)
        scores = {
            index: score + self._cue_points(sentences[index])
            for index, score in enumerate(self._scores(sentences, best))
            if self._may_show(sentences[index], candidate, is_update=is_update)
        }
        floor = _MIN_SHARE_OF_BEST * max(
            [*scores.values(), best * (1 if self.prompt.is_question else _MIN_SHARE_OF_BEST)]
        )
        chosen, available = list[int](), _MAX_CHARACTERS
        for index in sorted(scores, key=lambda index: -scores[index]):
            if scores[index] >= floor and (not chosen or len(sentences[index].text) <= available):
                chosen.append(index)
                available -= len(sentences[index].text)
        return [sentences[index] for index in sorted(chosen)]

    def _scores(self, sentences: Sequence[Sentence], best: float) -> Iterator[float]:
        """Each sentence's own match, or a share of the match of what it follows."""
        prompt, asked = self.prompt, [sentence for sentence in sentences if sentence.by_user]
        inherited = 0.0
        for sentence in asked:
            # The motive for a change is often in the request for it, in other words.
            score = max(sentence.match, inherited, _FOLLOWING_WEIGHT * best * prompt.asks_why)
            inherited = _FOLLOWING_WEIGHT * score
            yield score
        replied = sentences[len(asked) :]
        is_answer = bool(replied) and not has("acknowledges", plain(replied[0].entry.content[:_MAX_CHARACTERS]))
        # A reply answers what was requested, and not what the user mentioned beside it.
        requests = [sentence for sentence in asked if sentence.is_request or prompt.asks_why or prompt.asks_for_fix]
        inherited = max((sentence.match for sentence in requests or asked if is_answer), default=0)
        for sentence, following in zip_longest(replied, replied[1:]):
            score = max(sentence.match, inherited)
            inherited = _FOLLOWING_WEIGHT * score
            # A cause is often told before the change that it led to.
            score = max(score, _FOLLOWING_WEIGHT * following.match if following and prompt.asks_why else 0)
            is_routine = has("reports_success", plain(sentence.text))
            yield best if sentence.is_open and prompt.asks_for_state else score * (_ROUTINE_WEIGHT if is_routine else 1)

    def _may_show(self, sentence: Sentence, candidate: _Candidate, *, is_update: bool) -> bool:
        """All work in a project shares many words, and the repository shows its results.

        So a report is only repeated to answer a question. Other prompts get causes, warnings and unfinished work.
        """
        text, prompt = plain(sentence.text), self.prompt
        if sentence.terms <= prompt.terms.keys():
            return False
        is_on_subject = sentence.coverage >= _ON_SUBJECT
        is_lasting = has("names_cause", text) or has("gives_warning", text)
        is_lasting |= (is_on_subject or candidate.has_warning) and has("gives_reason", text)
        if sentence.by_user:
            if not sentence.is_request:
                return prompt.is_question or is_lasting
            # A request is repeated for its motive, or for a name or a number that the reply doesn't have.
            replied = max((other.coverage for other in candidate.sentences if not other.by_user), default=0)
            has_value = bool(_VALUE.search(sentence.text)) and sentence.coverage > replied and not text.endswith("?")
            return prompt.is_question and (has_value or (prompt.asks_why and has("gives_motive", text)))
        if sentence.is_open:
            return prompt.is_question or prompt.asks_for_state or sentence.match >= _MIN_RELEVANCE
        earlier = candidate.prompt
        is_lasting |= prompt.reports_recurrence or (prompt.reports_problem and earlier.reports_problem)
        is_lasting |= earlier.asks_for_opinion
        return len(sentence.terms) >= _MIN_TERMS and (prompt.is_question or is_update or is_lasting)


def _weights(tx: Transaction, prompt: Prompt) -> dict[str, float]:
    """Each term's share of the prompt. Common words add up to less than 1, since they don't single out a subject."""
    terms = dict(list(prompt.terms.items())[:_MAX_TERMS])
    counts = tx.store.frequencies(tx, sorted(set(terms.values())))
    total = max(tx.state.last_position, _MIN_PASSAGES, *counts.values())
    unknown = _UNKNOWN_WEIGHT * idf(1, total)
    weights = {stem: idf(counts[term], total) if term in counts else unknown for stem, term in terms.items()}
    whole = max(sum(weights.values()), _RARE_IDF)
    return {stem: weight / whole for stem, weight in weights.items()}


def _coverage(weights: Mapping[str, float], terms: set[str]) -> float:
    return sum(weight for term, weight in weights.items() if term in terms)


def _sentences(excerpts: Excerpts, exchange: Exchange, hit_ids: set[str]) -> list[Sentence]:
    """The prompt's sentences, then those of the report and of the earlier replies that name a cause."""
    replies = [reply for reply in exchange.replies if reply.id in hit_ids or reply is exchange.replies[-1]]
    entries = {entry.id: entry for entry in [exchange.prompt, *replies]}
    texts = excerpts.current_texts(entries, {id: entry.content[:_MAX_READ_CHARACTERS] for id, entry in entries.items()})
    # A reply tends to repeat its prompt, which may have been corrected.
    if exchange.prompt.id not in texts:
        return []
    sentences = []
    for id, text in texts.items():
        entry, is_reply = entries[id], id != exchange.prompt.id
        parts = list(_split(text if is_reply else _typed(text)))
        # What an agent says on its way is a guess, or describes code that it then changed.
        is_interim = is_reply and (entry is not replies[-1] or any(map(is_narration, parts[-1:])))
        left = remaining(text) if is_reply and not is_interim else []
        parts = [part for part in parts if not any(part.rstrip(".") in step for step in left)]
        for part in [*parts, *left]:
            words = plain(part)
            is_passing = is_narration(part) or has("describes_moment", words) or has("lead_in_or_offer", words)
            if part in left or not (is_reply and (is_passing or (is_interim and not has("names_cause", words)))):
                sentences.append(Sentence(entry, part, set(subject_terms(part)), is_open=part in left))
    return [
        sentence for sentence in sentences if sentence.terms and excerpts.still_holds(sentence.text, sentence.entry)
    ]


def _typed(prompt: str) -> str:
    """A prompt up to the first paragraph of pasted code or output."""
    paragraphs = _PARAGRAPH_BREAK.split(prompt.replace("\\\n", "\n"))
    rest = takewhile(lambda paragraph: not any(map(_PASTED.search, paragraph.splitlines())), paragraphs[1:])
    return "\n\n".join([paragraphs[0], *rest])


def _split(text: str) -> Iterator[str]:
    """The sentences and list entries of a message, without its headings, tables and pasted code."""
    for block in _BLOCK_BREAK.split(_SHORT_CODE_BLOCK.sub(r" `\1`\n", undecorated(text))):
        for sentence in sentences_of(block):
            if not (is_filler(sentence) or sentence.endswith(":") or _PASTED.search(sentence)):
                yield sentence


def _items(tx: Transaction, sentences: Sequence[Sentence]) -> Iterator[Item]:
    for entry in {sentence.entry.id: sentence.entry for sentence in sentences}.values():
        *first, last = [shortened(sentence.text) for sentence in sentences if sentence.entry is entry]
        text = " ".join([*(text if text.endswith((".", "!", "…")) else f"{text}." for text in first), last])
        yield replace(episode_item(tx, entry, text, "relevant message"), is_strong=True)
