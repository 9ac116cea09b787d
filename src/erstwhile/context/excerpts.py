"""The episodes and facts of a brief: the sentences of recall's hits that bear on the task and still hold."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

from erstwhile.context.brief import Item
from erstwhile.extraction.assertions.decisions import outcome_of
from erstwhile.extraction.layout import unwrapped
from erstwhile.extraction.own_words import own_paragraphs, split_sentences
from erstwhile.extraction.phrases import has, plain
from erstwhile.extraction.readings import asked_terms, asks_for_record, key_terms, read
from erstwhile.extraction.speakers import is_from_coding_agent, is_user_turn, role_of
from erstwhile.extraction.statements import without_request
from erstwhile.extraction.tokens import GAP, without_code_blocks
from erstwhile.knowledge.facts import statements
from erstwhile.log.index import earlier_turns, follows_removed_turn, later_turns
from erstwhile.search.fact_sources import claim_text, without
from erstwhile.store import Transaction, episodes, evidence, knowledge
from erstwhile.text.dates import DatePhrase, day_bounds, find_dates
from erstwhile.text.masking import mask_excerpt, mask_start
from erstwhile.types import conventions
from erstwhile.types.episodes import LogEntry
from erstwhile.types.knowledge import KnowledgeEntry
from erstwhile.types.search import Hit

_MIN_SCORE = 0.45
# These are short, and were written to be remembered.
_CONCLUSIONS, _MIN_CONCLUSION_SCORE = ("fact", "decision"), 0.35
# What an assistant once answered is seldom worth repeating, unless the task asks about it.
_MIN_ASSISTANT_SCORE = 0.8
_MIN_SHARE_OF_BEST = 0.7
_MIN_CONCLUSION_SHARE = 0.5
_STRONG_SCORE = 0.65
_MIN_TERMS = 2
_MAX_ADDED_TERMS = 2
_MAX_ITEMS = 5
_MAX_CHARACTERS = 320
_MAX_READ_CHARACTERS = 20_000
_MAX_ANSWERED = 2
_MAX_AMENDMENT = 100
_ADVICE = set(key_terms("recommend suggest advise"))
_SPECIFIC = re.compile(r"[a-z,] [A-Z]|\d")


@dataclass
class Excerpts:
    tx: Transaction
    now: datetime
    task: str
    conversation: str | None

    @cached_property
    def _terms(self) -> set[str]:
        return asked_terms(self.task)

    @cached_property
    def _dates(self) -> list[DatePhrase]:
        return find_dates(self.task, self.now)

    @cached_property
    def _refers_back(self) -> bool:
        return has("refers_back", plain(self.task))

    @cached_property
    def _asks_for_reply(self) -> bool:
        return self._refers_back and not {"you", "your", "we"}.isdisjoint(plain(self.task).split())

    @cached_property
    def _closed(self) -> list[KnowledgeEntry]:
        closed = statements.visible(self.tx, status="superseded")
        return [entry for entry in closed if entry.periods]

    def items(self, hits: Sequence[Hit]) -> Iterator[Item]:
        hits = [hit for hit in hits if hit.type != "message" or plain(hit.content) != plain(self.task)]
        floor = max(_MIN_SCORE, _MIN_SHARE_OF_BEST * hits[0].score) if hits else 0
        conclusion_floor = max(_MIN_CONCLUSION_SCORE, _MIN_CONCLUSION_SHARE * hits[0].score) if hits else 0
        hits = [
            hit
            for hit in hits
            if hit.score >= floor
            or (hit.score >= conclusion_floor and _is_conclusion(hit) and (hit is hits[0] or self._shares_term(hit)))
        ]
        if not hits:
            return
        entries = episodes.with_ids(self.tx, [hit.id for hit in hits if hit.type != "fact"])
        facts = self._facts(hits)
        texts = self.current_texts(entries, {hit.id: hit.content for hit in hits}, {fact.id for fact in facts.values()})
        seen: set[str] = set()
        count = 0
        for hit in hits:
            item, names = None, set()
            if (fact := facts.get(hit.id)) and not fact.statement_kind:
                item = fact_item(self.tx, fact, self.now, "relevant fact")
                item = replace(item, text=self._amended(item.text, entries[hit.id])) if hit.id in entries else item
            elif hit.id in texts:
                item = self._excerpt(hit, entries[hit.id], texts[hit.id])
                # A ticket's latest update ranks first, and outdates the others.
                names = {conventions.ticket_group(entries[hit.id])} if hit.type == "task" else set()
            is_reply = hit.id in entries and role_of(entries[hit.id]) == "assistant"
            is_wanted = self._asks_for_reply or not is_reply
            if (
                item
                and count < (_MAX_ITEMS if is_wanted else 1)
                and seen.isdisjoint(names := names | {plain(item.text)})
            ):
                seen |= names
                count += 1
                yield replace(item, is_strong=hit.score >= _STRONG_SCORE and is_wanted)
        if asks_for_record(plain(self.task)):
            yield from self._replies([entries[hit.id] for hit in hits[:_MAX_ANSWERED] if hit.id in texts], seen)

    def _shares_term(self, hit: Hit) -> bool:
        return not self._terms.isdisjoint(key_terms(f"{hit.fact_text or ''} {hit.passage or hit.content}"))

    def _replies(self, requests: Sequence[LogEntry], seen: set[str]) -> Iterator[Item]:
        """The short replies to the user's matching messages. A reply seldom repeats the words of its request."""
        for request in requests:
            if is_from_coding_agent(request) or not is_user_turn(request) or request.scope not in self.tx.scopes.owned:
                continue
            reply = next(iter(later_turns(self.tx, request, 1)), None)
            if not (reply and role_of(reply) == "assistant" and len(reply.content) <= _MAX_CHARACTERS):
                continue
            sentences = [sentence for sentence in sentences_of(reply.content) if self._informs(sentence, reply)]
            # Without a name or a number, it is an acknowledgement.
            if _SPECIFIC.search(text := " ".join(sentences)) and plain(text) not in seen:
                yield replace(episode_item(self.tx, reply, text, f"reply to {request.id}"), is_strong=True)

    def _amended(self, text: str, message: LogEntry) -> str:
        """Adds the author's next message, if it corrects this one, as "actually, make that 150" does."""
        if message.type != "message" or role_of(message) == "assistant":
            return text
        following = next((turn for turn in later_turns(self.tx, message, 3) if turn.author == message.author), None)
        if following is None or len(following.content) > _MAX_AMENDMENT:
            return text
        if not has("amends_last", plain(following.content)) or statements.withheld(self.tx, [following.id]):
            return text
        return f"{text} (Then: {mask_excerpt(following.content)})"

    def _facts(self, hits: Sequence[Hit]) -> dict[str, KnowledgeEntry]:
        """For each hit that is a fact, or that adds nothing to the fact that it stands for, that fact."""
        stored = knowledge.with_ids(self.tx, [hit.fact or hit.id for hit in hits if hit.fact or hit.type == "fact"])
        facts: dict[str, KnowledgeEntry] = {}
        for hit in hits:
            if (fact := stored.get(hit.fact or hit.id)) and fact.status_at(self.now) in ("active", "contested"):
                added = set(key_terms(hit.content)) - set(key_terms(fact.text))
                is_copy = hit.type != "decision" and (hit.fact_text or len(added) <= _MAX_ADDED_TERMS)
                facts |= {hit.id: fact} if is_copy else {}
        return facts

    def current_texts(
        self, entries: Mapping[str, LogEntry], texts: Mapping[str, str], shown_facts: Collection[str] = ()
    ) -> dict[str, str]:
        """The texts of those episodes that the model may see and lacks, without the sentences that facts stand for."""
        rows = [row for row in evidence.from_sources(self.tx, entries) if row.kind == "fact"]
        facts = knowledge.with_ids(self.tx, [row.record for row in rows]).values()
        replacing = {
            fact.id
            for fact in facts
            if fact.id in shown_facts
            or fact.status == "retracted"
            or (fact.status == "superseded" and not self._held_then(fact))
            or (fact.statement_kind and not all(entries[row.source].pinned for row in rows if row.record == fact.id))
        }
        # A sentence that gives a superseded value again is the newer side of a dispute.
        ends = {fact.id: fact.periods[-1].valid_to for fact in facts if fact.status == "superseded" and fact.exclusive}
        replaced = [row for row in rows if row.record in replacing and row.at <= (ends.get(row.record) or row.at)]
        withheld = statements.withheld(self.tx, entries)
        return {
            id: without(texts[id], [claim_text(row) for row in replaced if row.source == id])
            for id, entry in entries.items()
            if id not in withheld
            and not (self.conversation and entry.metadata.get("conversation_id") == self.conversation)
        }

    def _held_then(self, fact: KnowledgeEntry) -> bool:
        """Whether the task names a past date on which a team's fact held."""
        ends = (day_bounds(day, phrase.zone)[1] for phrase in self._dates for day in (phrase.first, phrase.last))
        return not (fact.statement_kind or fact.is_corrected) and any(map(fact.period_at, ends))

    def _excerpt(self, hit: Hit, entry: LogEntry, text: str) -> Item | None:
        # That something was rejected still holds.
        is_rejected = entry.type == "decision" and plain(conventions.first_text(entry, "status") or "") == "rejected"
        is_retired = entry.type == "decision" and (hit.status == "superseded" or conventions.is_retired(entry))
        is_retired &= not is_rejected
        # A claim that never became a fact can be superseded too, and its sentence is still in the text.
        is_retired |= hit.status == "superseded" and entry.type == "message" and text == hit.content and not self._dates
        # In a scope, "I" is that scope's user, and not whoever wrote a shared message.
        is_anothers = is_user_turn(entry) and entry.scope not in self.tx.scopes.owned
        # `Answers` reads a coding agent's messages, and what its traces taught is in lessons.
        is_coding = is_from_coding_agent(entry) and bool(entry.record_kind == "trace" or role_of(entry))
        if is_retired or is_anothers or is_coding or not self._is_usable_reply(hit, entry):
            return None
        sentences = sentences_of(text)
        if is_user_turn(entry) and not self._refers_back:
            # Most of what a user sends is a request and its material, which mattered only then.
            own = {sentence for paragraph in own_paragraphs(text) for sentence in paragraph}
            is_request = any(has("request", plain(sentence)) or sentence.endswith("?") for sentence in sentences)
            told = (without_request(sentence) for sentence in sentences if sentence in own)
            sentences = [sentence for sentence in told if not is_request or has("first_person", plain(sentence))]
        if entry.type == "message":
            sentences = [sentence for sentence in sentences if self._informs(sentence, entry)]
        is_reply = role_of(entry) == "assistant"
        terms = self._reply_terms(entry) if is_reply else self._terms
        if not (excerpt := best_sentences(sentences, terms, whole_if_short=not is_reply)):
            return None
        excerpt = self._amended(excerpt, entry)
        if entry.type == "decision":
            excerpt = self._with_outcome(entry, excerpt, sentences)
        title = conventions.first_text(entry, "title") or conventions.first_text(entry, "ticket_id")
        excerpt = f"{title}: {excerpt}" if title and title not in excerpt else excerpt
        # An episode's outdated sentences have been left out, unless the task asks about the past.
        status = None if hit.status == "superseded" and not self._dates else hit.status
        return episode_item(self.tx, entry, excerpt, f"relevant {entry.type}", "rejected" if is_rejected else status)

    def _reply_terms(self, reply: LogEntry) -> set[str]:
        """A verb of advice finds the sentence to show, but only in a reply on the task's subject."""
        subject = self._terms - _ADVICE
        if subject in (self._terms, set()):
            return self._terms
        exchange = " ".join(turn.content[:_MAX_READ_CHARACTERS] for turn in (*earlier_turns(self.tx, reply, 1), reply))
        return subject if subject.isdisjoint(key_terms(exchange)) else subject | _ADVICE

    def _with_outcome(self, decision: LogEntry, excerpt: str, sentences: Sequence[str]) -> str:
        """What a long record decided, and one more sentence if that matches the task better."""
        outcome = outcome_of(mask_excerpt(decision.content[:_MAX_READ_CHARACTERS]))
        if not outcome or len(decision.content) <= _MAX_CHARACTERS:
            return excerpt
        best = max([outcome, *sentences], key=lambda text: len(self._terms.intersection(key_terms(text))))
        is_in_outcome = set(key_terms(best)) <= set(key_terms(outcome))
        return outcome if is_in_outcome else f"{outcome} … {shortened(best)}"

    def _is_usable_reply(self, hit: Hit, entry: LogEntry) -> bool:
        if role_of(entry) != "assistant":
            return role_of(entry) in (None, "user")
        if hit.score < _MIN_ASSISTANT_SCORE and not self._asks_for_reply:
            return False
        # A reply tends to repeat the message before it, which may have been erased or corrected.
        previous = [turn.id for turn in earlier_turns(self.tx, entry, 1)]
        return not (follows_removed_turn(self.tx, entry) or statements.withheld(self.tx, previous))

    def _informs(self, sentence: str, entry: LogEntry) -> bool:
        """False for a question, a request, a pleasantry, and an echo of what the user said or has since changed."""
        text = plain(sentence)
        is_request = is_user_turn(entry) and has("request", text)
        if not self._refers_back and (text.endswith("?") or is_request):
            return False
        terms = set(key_terms(sentence))
        if not (role_of(entry) or is_user_turn(entry)):
            # What is left of a message without its question may be only "not sure", and a reply only "nah".
            is_aside = (
                ("?" in entry.content or entry.content.islower())
                and len(terms) < _MIN_TERMS
                and terms.isdisjoint(self._terms)
            )
            return not is_aside or any(map(str.isdigit, text))
        if (
            len(terms) < _MIN_TERMS
            or has("acknowledgement", text)
            or (role_of(entry) == "assistant" and has("describes_user", text))
        ):
            return False
        return self.still_holds(sentence, entry)

    def still_holds(self, sentence: str, entry: LogEntry) -> bool:
        """False for a sentence that echoes a statement which the user has since changed."""
        terms = set(key_terms(sentence))
        for old in self._closed:
            closed_at, old_terms = old.periods[-1].valid_to, read(old.text).terms
            if (
                closed_at
                and entry.timestamp <= closed_at
                and 2 * len(terms.intersection(old_terms)) >= len(old_terms) > 0
            ):
                return False
        return True


def _is_conclusion(hit: Hit) -> bool:
    return hit.type in _CONCLUSIONS or hit.fact is not None


def sentences_of(text: str) -> list[str]:
    prose = without_code_blocks(mask_excerpt(text[:_MAX_READ_CHARACTERS])).replace(GAP, "")
    return [sentence for part in split_sentences(unwrapped(prose)) if (sentence := part.replace("**", "").lstrip("# "))]


def best_sentences(sentences: Sequence[str], terms: set[str], *, whole_if_short: bool = True) -> str:
    """A short text whole. Of a long one, the sentences that share most words with the task, in their order."""
    if whole_if_short and len(whole := " ".join(sentences)) <= _MAX_CHARACTERS:
        return whole
    matches = [len(terms.intersection(key_terms(sentence))) for sentence in sentences]
    best = max(matches, default=0)
    order = sorted(range(len(sentences)), key=lambda index: -matches[index])
    chosen: dict[int, str] = {}
    available = _MAX_CHARACTERS
    for index in order if best or whole_if_short else ():
        is_close = 2 * matches[index] >= best
        if is_close and (not chosen or len(sentences[index]) <= available):
            chosen[index] = shortened(sentences[index])
            available -= len(sentences[index])
    return " ".join(f"{'… ' * bool(index and index - 1 not in chosen)}{chosen[index]}" for index in sorted(chosen))


def shortened(text: str, max_length: int = _MAX_CHARACTERS) -> str:
    return text if len(text) <= max_length else f"{mask_start(text, max_length)}…"


def episode_item(tx: Transaction, entry: LogEntry, text: str, why: str, status: str | None = None) -> Item:
    author = "reported" if entry.by_model and is_user_turn(entry) else entry.author
    details = ", ".join(filter(None, [author, status, entry.scope if tx.scopes.is_all else None]))
    label = f"{entry.type} ({shortened(details, 80)})" if details else entry.type
    return Item(entry.id, entry.type, why, entry.local_time, label, text)


def fact_item(tx: Transaction, entry: KnowledgeEntry, now: datetime, why: str) -> Item:
    """A knowledge record of any kind, dated by its period or else by its latest source."""
    if period := entry.period_at(now):
        at = period.valid_from
    else:
        at = min(next((row.at for row in evidence.latest(tx, entry.id, 1)), entry.created_at), now)
    return dated_item(entry, at, why)


def dated_item(entry: KnowledgeEntry, at: datetime, why: str) -> Item:
    label = f"{entry.kind} (in doubt)" if entry.status == "contested" else entry.kind
    return Item(entry.id, entry.kind, why, at, label, entry.text)
