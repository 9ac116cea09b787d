"""The sentences of a coding agent's earlier exchanges that answer a prompt, or warn about the work that it asks for.

Recall's hits only propose exchanges. A prompt often matches an earlier request while the answer is in the reply, so an
exchange is judged as a whole, by the share of the prompt's rare words that it has and by its closest sentence.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, takewhile, zip_longest

from erstwhile.context.brief import Item
from erstwhile.context.excerpts import Excerpts, episode_item, sentences_of, shortened
from erstwhile.context.exchanges import Exchange, conversation_of, exchange_of, remaining, undecorated
from erstwhile.context.follow_ups import continuation_of, decision_on, is_proposal, later_report
from erstwhile.context.prompts import Prompt, is_filler, is_narration, may_contain, subject_terms, typed_sentences
from erstwhile.extraction.phrases import has, plain
from erstwhile.extraction.speakers import is_decline_reason, is_from_coding_agent, role_of
from erstwhile.knowledge.facts import statements
from erstwhile.store import Transaction, episodes, evidence, knowledge
from erstwhile.text.terms import idf
from erstwhile.types.episodes import LogEntry
from erstwhile.types.search import Hit

_MAX_EXCHANGES = 5
_MIN_TERMS, _MAX_TERMS = 2, 40
_MAX_READ_CHARACTERS = 6000
_MAX_EMBEDDED = 5
# Embedding takes most of the time, and an exchange with far fewer of the words than the best is seldom chosen.
_MIN_SHARE_TO_EMBED = 0.4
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
    def is_decision(self) -> bool:
        """Whether the user chose something, or said why they declined a call."""
        return self.by_user and (is_decline_reason(self.entry) or has("states_choice", plain(self.text)))

    @property
    def is_request(self) -> bool:
        text = plain(self.text)
        if self.is_decision:
            return False
        return text.endswith("?") or any(has(name, text) for name in ("request", "work_order", "reports_problem"))

    @property
    def explains_choice(self) -> bool:
        return self.is_decision or (not self.by_user and has("explains_choice", plain(self.text)))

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
        # Loading an exchange is slow, and one that shares a word with the prompt nearly always has a hit that does.
        sharing = (entry for entry in messages[1:] if may_contain(entry.content[:_MAX_READ_CHARACTERS], weights))
        for message in [messages[0], *sharing]:
            if len(self._candidates) < _MAX_EXCHANGES and message.id not in seen:
                exchange = exchange_of(tx, message)
                seen |= {entry.id for entry in exchange.messages} if exchange else set()
                if exchange and (sentences := _sentences(excerpts, exchange, {hit.id for hit in hits})):
                    for sentence in sentences:
                        sentence.coverage = _coverage(weights, sentence.terms)
                    terms = set().union(*(sentence.terms for sentence in sentences))
                    self._candidates.append(_Candidate(exchange, sentences, _coverage(weights, terms)))
        return bool(self._candidates)

    def compare(self, similarities: Callable[[list[str]], Sequence[float] | None]) -> None:
        """Judges each exchange. `similarities` calls the embedder, so this runs outside a transaction."""
        floor = _MIN_SHARE_TO_EMBED * max(candidate.coverage for candidate in self._candidates)
        closest = [
            sentence
            for rank, candidate in enumerate(self._candidates)
            for sentence in sorted(candidate.sentences, key=lambda sentence: -sentence.coverage)[:_MAX_EMBEDDED]
            if rank == 0 or candidate.coverage > floor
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

    def items(self, excerpts: Excerpts) -> Iterator[Item]:
        """The best exchange, after a later one on the same subject, which may have changed what it says."""
        relevant = [candidate for candidate in self._candidates if candidate.relevance >= self._minimum(candidate)]
        useful = [(candidate, chosen) for candidate in relevant if (chosen := self._choose(candidate))]
        if not useful:
            return
        best, chosen = max(useful, key=lambda pair: self._merit(*pair))
        later = [candidate for candidate in relevant if self._may_update(candidate, best)]
        latest = max(later, key=lambda candidate: candidate.exchange.prompt.timestamp, default=None)
        changes = self._choose(latest, is_update=True) if latest else []
        if changes and not self.prompt.asks_why:
            chosen = [sentence for sentence in chosen if not sentence.is_open][:1]
        updates = self._current(excerpts, latest, changes) if latest and changes else {}
        items = self._current(excerpts, best, chosen)
        # A decision that is among the updates too is given whole.
        yield from (replace(item, text=items.get(id, item).text) for id, item in updates.items())
        for item in (item for id, item in items.items() if id not in updates):
            yield replace(item, requires=(*item.requires, *updates))

    def _minimum(self, candidate: _Candidate) -> float:
        """A request for a change names what it wants, and so shares few words with the reason for what there is."""
        may_undo = self.prompt.orders_change and any(sentence.explains_choice for sentence in candidate.sentences)
        return _MIN_RELEVANCE_FOR_QUESTION if self.prompt.is_question or may_undo else _MIN_RELEVANCE

    def _current(self, excerpts: Excerpts, candidate: _Candidate, chosen: Sequence[Sentence]) -> dict[str, Item]:
        """The chosen sentences by id, after the user's decision on them and the latest word on their open work."""
        newer, chosen = self._with_progress(excerpts, candidate, chosen)
        has_advice, note = any(not sentence.by_user for sentence in chosen), ""
        if has_advice and (decision := decision_on(excerpts.tx, candidate.exchange)):
            said, opening = _decision_sentences(excerpts, candidate, decision), typed_sentences(decision.content)[0]
            newer = [*said, *newer]
            chosen = chosen if is_filler(decision.content) else _not_overruled(candidate, chosen, decision)
            if is_filler(opening) and not statements.withheld(excerpts.tx, [decision.id]):
                note = f'(The user replied: "{opening}")'
        first = {item.id: item for item in _items(excerpts.tx, newer)}
        rest = [replace(item, requires=tuple(first)) for item in _items(excerpts.tx, chosen)]
        rest[-1:] = [replace(item, text=f"{item.text} {note}".strip()) for item in rest[-1:]]
        return first | {item.id: item for item in rest}

    def _with_progress(
        self, excerpts: Excerpts, candidate: _Candidate, chosen: Sequence[Sentence]
    ) -> tuple[list[Sentence], Sequence[Sentence]]:
        """What a later report says of the work that was left open, and the chosen sentences that it leaves standing."""
        exchange, sentences = candidate.exchange, candidate.sentences if self.prompt.is_question else chosen
        if not (left := [sentence for sentence in sentences if sentence.is_open]):
            return [], chosen
        step = set().union(*(sentence.terms for sentence in left))
        continued = continuation_of(excerpts.tx, exchange)
        if not (later := later_report(excerpts.tx, (continued or exchange).replies[-1], step) or continued):
            return [], chosen
        told = [sentence for sentence in _sentences(excerpts, later, set()) if not sentence.by_user]
        news = [sentence for sentence in told if sentence.terms & step or (sentence.is_open and later is continued)]
        covered = step.intersection(term for sentence in news for term in sentence.terms)
        # A report on one part of the work says nothing about the rest, so both are shown.
        is_partial = told and not continued and 2 * len(covered) <= len(step) and not any(part.is_open for part in news)
        is_asked = self.prompt.asks_for_state or any(sentence.coverage >= _ON_SUBJECT for sentence in left)
        terms = self.prompt.terms.keys()
        is_asked |= any(2 * len(sentence.terms & terms) >= len(terms) for sentence in news)
        kept = [sentence for sentence in chosen if not sentence.is_open or (is_partial and is_asked)]
        return _within_budget(news or told[:1]) if is_asked else [], kept

    def _merit(self, candidate: _Candidate, chosen: Sequence[Sentence]) -> float:
        return candidate.relevance + max(sentence.match + self._cue_points(sentence) for sentence in chosen) / 3

    def _may_update(self, candidate: _Candidate, best: _Candidate) -> bool:
        """Any later word on a subject may outdate a value, but a reason stands until the decision changes."""
        is_later = candidate.exchange.prompt.timestamp > best.exchange.prompt.timestamp
        on_subject = (sentence for sentence in candidate.sentences if 2 * sentence.coverage >= best.coverage)
        tells_change = any(has("tells_change", plain(sentence.text)) for sentence in on_subject)
        is_close = candidate.relevance >= _MIN_SHARE_FOR_LATER * best.relevance
        closest = max(best.sentences, key=lambda sentence: sentence.match)
        is_reason = self.prompt.asks_why or is_decline_reason(closest.entry)
        return is_later and is_close and (tells_change or not is_reason)

    def _cue_points(self, sentence: Sentence) -> float:
        """For a sentence of the kind that the prompt asks for."""
        prompt, text = self.prompt, plain(sentence.text)
        return _CUE_POINTS * (
            (prompt.asks_why and (has("gives_reason", text) or sentence.is_decision))
            or (prompt.orders_change and sentence.explains_choice)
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
        if candidate.relevance < _MIN_RELEVANCE and not (prompt.is_question or sentence.explains_choice):
            return False
        is_on_subject = sentence.coverage >= _ON_SUBJECT
        is_lasting = has("names_cause", text) or has("gives_warning", text)
        is_lasting |= (is_on_subject or candidate.has_warning) and has("gives_reason", text)
        if sentence.by_user:
            if not sentence.is_request:
                return prompt.is_question or is_lasting or (sentence.is_decision and bool(sentence.coverage))
            # A request is repeated for its motive, or for a name or a number that the reply doesn't have.
            replied = max((other.coverage for other in candidate.sentences if not other.by_user), default=0)
            has_value = bool(_VALUE.search(sentence.text)) and sentence.coverage > replied and not text.endswith("?")
            return prompt.is_question and (has_value or (prompt.asks_why and has("gives_motive", text)))
        if sentence.is_open:
            is_asked = prompt.asks_for_state or (prompt.is_question and not prompt.asks_for_value)
            return is_asked or sentence.match >= _MIN_RELEVANCE or (prompt.is_question and is_on_subject)
        earlier = candidate.prompt
        is_lasting |= prompt.reports_recurrence or (prompt.reports_problem and earlier.reports_problem)
        is_lasting |= earlier.asks_for_opinion or (prompt.orders_change and sentence.explains_choice)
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
    """The user's sentences, then those of the report and of the earlier replies that name a cause."""
    replies = [reply for reply in exchange.replies if reply.id in hit_ids or reply is exchange.replies[-1]]
    entries = {entry.id: entry for entry in [exchange.prompt, *exchange.reasons, *replies]}
    texts = excerpts.current_texts(entries, {id: entry.content[:_MAX_READ_CHARACTERS] for id, entry in entries.items()})
    # A reply tends to repeat its prompt, which may have been corrected.
    if exchange.prompt.id not in texts:
        return []
    # A reason that became a rule is a standing item, but it also answers a question about its subject.
    whole = [reason.id for reason in exchange.reasons if reason.id in texts and _stands(excerpts, reason)]
    texts |= {id: entries[id].content[:_MAX_READ_CHARACTERS] for id in whole}
    sentences = []
    for id, text in texts.items():
        entry, is_reply = entries[id], role_of(entries[id]) != "user"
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


def _stands(excerpts: Excerpts, message: LogEntry) -> bool:
    """Whether all that was learned from a message is still in effect."""
    ids = [row.record for row in evidence.from_sources(excerpts.tx, [message.id])]
    return all(
        entry.status not in ("retracted", "superseded") for entry in knowledge.with_ids(excerpts.tx, ids).values()
    )


def _decision_sentences(excerpts: Excerpts, candidate: _Candidate, decision: LogEntry) -> list[Sentence]:
    """The user's choice and reasons, without the other orders that came with them."""
    options = candidate.prompt.terms.keys() | {
        term for sentence in candidate.sentences if is_proposal(sentence.text) for term in sentence.terms
    }
    opening = typed_sentences(decision.content)[0]
    told = [
        sentence
        for sentence in _sentences(excerpts, Exchange(decision, [], []), set())
        if sentence.text == opening
        or sentence.terms & options
        or not (sentence.is_request or has("orders_change", plain(sentence.text)))
    ]
    return _within_budget([sentence for sentence in told if not sentence.text.endswith("?")])


def _not_overruled(candidate: _Candidate, chosen: Sequence[Sentence], decision: LogEntry) -> list[Sentence]:
    """Without a proposal that the user did not take, and without the case for it if they named another option."""
    text = plain(decision.content[:_MAX_CHARACTERS])
    named = subject_terms(text).keys()
    proposals = [sentence for sentence in candidate.sentences if not sentence.by_user and is_proposal(sentence.text)]
    proposed = set().union(*(sentence.terms for sentence in proposals))
    if has("agrees", text) or (named & proposed and not has("disagrees", text)):
        return list(chosen)
    if proposed and (named & candidate.prompt.terms.keys()) - proposed:
        return [sentence for sentence in chosen if sentence.coverage and sentence.terms.isdisjoint(proposed)]
    return [sentence for sentence in chosen if sentence not in proposals]


def _within_budget(sentences: Sequence[Sentence]) -> list[Sentence]:
    """The first sentence, and those after it that fit."""
    ends = accumulate(len(sentence.text) for sentence in sentences)
    return list(sentences[: max(1, sum(end <= _MAX_CHARACTERS for end in ends))])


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
