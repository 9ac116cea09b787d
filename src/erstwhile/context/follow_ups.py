"""What became of an exchange: the user's reply to a proposal, and later reports on the work that it left open."""

from collections.abc import Collection
from dataclasses import replace

from erstwhile.context.excerpts import sentences_of
from erstwhile.context.exchanges import Exchange, exchange_of, next_prompts, remaining, turns_of
from erstwhile.context.prompts import Prompt, is_filler, is_narration, may_contain, subject_terms, typed_sentences
from erstwhile.extraction.phrases import has, plain
from erstwhile.extraction.speakers import CODING_AGENTS
from erstwhile.store import Transaction, conversations
from erstwhile.types.episodes import LogEntry

_MAX_PROMPTS_TO_DECIDE = 3
_MAX_LATER_REPLIES = 100
_MAX_READ_REPLIES = 10
_MAX_READ_CHARACTERS = 6000


def is_proposal(sentence: str) -> bool:
    return has("proposes", plain(sentence))


def decision_on(tx: Transaction, exchange: Exchange) -> LogEntry | None:
    """The prompt in which the user last took a side on what the agent advised or offered."""
    reply = exchange.replies[-1].content[:_MAX_READ_CHARACTERS] if exchange.replies else ""
    question, proposals = Prompt(exchange.prompt.content), list(filter(is_proposal, sentences_of(reply)))
    if not (proposals or question.asks_for_opinion):
        return None
    options = subject_terms(" ".join(proposals)).keys() | (question.terms if question.asks_for_opinion else ())
    decision, is_next = None, True
    typed = [prompt for prompt in next_prompts(tx, exchange.prompt) if not prompt.content.startswith("/")]
    for prompt in typed[:_MAX_PROMPTS_TO_DECIDE]:
        told = [text for text in map(plain, typed_sentences(prompt.content)) if not has("asks_for_information", text)]
        names_option = not options.isdisjoint(subject_terms(" ".join(told)))
        chooses = any(has("states_choice", text) for text in told)
        answers = any(has("agrees", text) or has("disagrees", text) for text in told[:1])
        if (chooses and names_option) or (is_next and (chooses or answers or (names_option and proposals))):
            decision = prompt
        # A question about the options only puts the decision off.
        is_next &= not told
    return decision


def is_taken_up(step: Collection[str], later: Collection[str]) -> bool:
    """Whether later words are about a step of the work. Both are given as their terms."""
    return len(set(step).intersection(later)) >= max(1, len(step) / 3)


def continuation_of(tx: Transaction, exchange: Exchange) -> Exchange | None:
    """The last exchange in which the user only told the agent to go on with this one's work."""
    latest = None
    for entry in next_prompts(tx, exchange.prompt):
        prompt = Prompt(entry.content)
        if is_filler(entry.content) and has("asks_to_go_on", plain(entry.content)):
            following = exchange_of(tx, entry)
            latest = following if following and following.replies else latest
        elif prompt.terms and not prompt.is_question:
            break
    return latest


def later_report(tx: Transaction, after: LogEntry, step: Collection[str]) -> Exchange | None:
    """The latest exchange, in any conversation, whose report says that a step is done or still open."""
    selection = replace(turns_of(tx, since=after.timestamp), types=["message"], author="assistant")
    replies = conversations.latest(tx, selection, CODING_AGENTS, _MAX_LATER_REPLIES)
    replies = [reply for reply in replies if (reply.timestamp, reply.position) > (after.timestamp, after.position)]
    likely = [reply for reply in replies if is_taken_up(step, may_contain(reply.content[:_MAX_READ_CHARACTERS], step))]
    for reply in likely[:_MAX_READ_REPLIES]:
        text = reply.content[:_MAX_READ_CHARACTERS]
        done = [part for part in sentences_of(text) if has("tells_done", plain(part)) and not is_narration(part)]
        if is_taken_up(step, subject_terms(" ".join([*done, *remaining(text)]))):
            exchange = exchange_of(tx, reply)
            if exchange and exchange.replies[-1].id == reply.id:
                return exchange
    return None
