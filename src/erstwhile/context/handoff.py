"""Where a coding agent's recent work stopped: what was asked, what was done, and what remains."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import PurePosixPath

from erstwhile.context.brief import Item
from erstwhile.context.excerpts import sentences_of, shortened
from erstwhile.context.exchanges import (
    conversation_of,
    exchange_of,
    latest_prompts,
    listed,
    remaining,
    turns_of,
    undecorated,
)
from erstwhile.context.follow_ups import is_taken_up
from erstwhile.context.prompts import Prompt, is_filler, is_narration, subject_terms, typed_sentences
from erstwhile.extraction.phrases import has, plain
from erstwhile.extraction.project_rules import find_rules
from erstwhile.extraction.speakers import CODING_AGENTS, is_declined
from erstwhile.knowledge.facts import statements
from erstwhile.store import Transaction, conversations, pagination
from erstwhile.traces.files import file_use
from erstwhile.types.episodes import LogEntry
from erstwhile.types.filters import Selection
from erstwhile.types.traces import Call, Trace, trace_of

EARLIER_SESSION = "earlier session"

# Finished work matters over a weekend, and unfinished work over a holiday.
_MAX_AGE_IF_FINISHED, _MAX_AGE = timedelta(days=3), timedelta(days=14)
_MAX_CONVERSATIONS = 3
_MAX_AGE_OF_OPEN_WORK = timedelta(days=60)
_MAX_OPEN_WORK_PROMPTS = 20
_MAX_TRACES = 8
_MAX_CHARACTERS = 200
_MIN_REPORT_WORDS = 3
_MAX_FAREWELL_WORDS = 14
_WHY = "where work stopped"


@dataclass
class _Handoff:
    items: list[Item]
    is_unfinished: bool
    did_work: bool


def handoff_items(tx: Transaction, now: datetime, conversation: str | None, *, is_asked: bool = False) -> list[Item]:
    """The latest other conversation, and an unfinished one that only questions have followed.

    Old work is left out, unless the user has asked where it stopped.
    """
    if tx.scopes.is_all:
        return []
    since = None if is_asked else now - _MAX_AGE
    names = dict.fromkeys(filter(None, map(conversation_of, latest_prompts(tx, turns_of(tx, since=since)))))
    items: list[Item] = []
    for name in [name for name in names if name != conversation][:_MAX_CONVERSATIONS]:
        if not (handoff := _read(tx, turns_of(tx, name, since))):
            continue
        is_fresh = is_asked or now - max(item.at for item in handoff.items) <= _MAX_AGE_IF_FINISHED
        if handoff.is_unfinished or (is_fresh and not items):
            items += handoff.items
        if handoff.is_unfinished or handoff.did_work:
            break
    return items


def state_items(tx: Transaction, now: datetime, conversation: str | None, prompt: Prompt) -> list[Item]:
    """What a question about where work stands gets, if it names no subject that the store knows."""
    # One unknown word may be wording, as in "what do we tackle next?", or another name for some open work.
    if len(prompt.terms) > 1 or (prompt.terms and tx.store.frequencies(tx, list(prompt.terms.values()))):
        return []
    items = _open_work(tx, now, conversation) if prompt.terms or prompt.asks_for_open_work else []
    return items if items or prompt.terms else handoff_items(tx, now, conversation, is_asked=True)


def _open_work(tx: Transaction, now: datetime, conversation: str | None) -> list[Item]:
    """What recent reports left to do, newest first, except what a later prompt took up."""
    if tx.scopes.is_all:
        return []
    prompts = latest_prompts(tx, turns_of(tx, since=now - _MAX_AGE_OF_OPEN_WORK), _MAX_OPEN_WORK_PROMPTS)
    withheld = statements.withheld(tx, [entry.id for entry in prompts])
    items: list[Item] = []
    later: list[set[str]] = []
    is_continued = False
    for prompt in prompts:
        reply = None if prompt.id in withheld else _last_reply(tx, prompt)
        steps = (
            remaining(reply.content) if reply and not is_continued and conversation_of(prompt) != conversation else []
        )
        steps = (
            []
            if reply and has("acknowledges", plain(reply.content[:_MAX_CHARACTERS])) and _is_remark(prompt)
            else steps
        )
        steps = [step for step in steps if not any(is_taken_up(subject_terms(step), terms) for terms in later)]
        if reply and steps and len(items) < _MAX_CONVERSATIONS:
            request = shortened(_request(prompt), _MAX_CHARACTERS // 2)
            text = shortened(" ".join(steps), 2 * _MAX_CHARACTERS)
            items.append(_item(reply, "left open", f'{text} (After "{request}")' if request else text))
        if not _is_aside(tx, prompt):
            later.append(set(subject_terms(f"{_request(prompt)} {_report(reply.content)[0] if reply else ''}")))
            is_continued = not Prompt(prompt.content).terms and reply is not None
    return items


def _is_remark(prompt: LogEntry) -> bool:
    """Whether a prompt tells the agent something, and asks for no work."""
    return not any(
        has("request", text) or has("work_order", text) for text in map(plain, typed_sentences(prompt.content))
    )


def has_called_tools(tx: Transaction, conversation: str) -> bool:
    return bool(pagination.positions(tx, replace(turns_of(tx, conversation), record_kind="trace"), limit=1))


def _read(tx: Transaction, conversation: Selection) -> _Handoff | None:
    prompts = latest_prompts(tx, conversation)[::-1]
    withheld = statements.withheld(tx, [entry.id for entry in prompts])
    # A reply or a trace repeats its request, so it is used only while that request may be.
    usable = [entry for entry in prompts if entry.id not in withheld]
    work = [entry for entry in usable if not _is_aside(tx, entry)]
    if not (turns := work or [entry for entry in usable if _request(entry)]):
        return None
    requests = [(entry, text) for entry in turns if (text := _request(entry))]
    items = [_item(entry, "asked", text) for entry, text in requests[:1]]
    items += [_item(entry, "last asked", text) for entry, text in requests[-1:] if text != requests[0][1]]
    reply = _last_reply(tx, turns[-1])
    report, is_unfinished = _report(reply.content) if reply else ("", False)
    items += [_item(reply, "the agent", report)] if reply and report else []
    starts = {entry.timestamp for entry in usable}
    traces = conversations.latest(tx, replace(conversation, record_kind="trace"), CODING_AGENTS, _MAX_TRACES)
    traces = [entry for entry in traces if entry.timestamp in starts and not entry.metadata.get("subagent")]
    runs = [trace for entry in traces if (trace := trace_of(entry))]
    calls = [call for trace in reversed(runs) for call in trace.tool_graph]
    files, steps = _changed_files(runs), _open_steps(calls)
    parts = [f"Changed {listed(files, ', ')}."] * bool(files) + [f"Still to do: {listed(steps, '; ')}."] * bool(steps)
    items += [_item(traces[0], "tool calls", " ".join(parts))] if parts else []
    if not (files or (requests and (report or steps)) or (report and calls)):
        return None
    return _Handoff(items, is_unfinished or bool(steps), did_work=bool(work or files))


def _is_aside(tx: Transaction, prompt: LogEntry) -> bool:
    """Whether a prompt only thanks, approves, says goodbye, asks for information or states a rule."""
    if prompt.content.startswith("/"):
        return False
    if len(prompt.content.split()) <= _MAX_FAREWELL_WORDS and has("farewell", plain(prompt.content)):
        return True
    rules = find_rules(prompt.content)
    others = [text for text in typed_sentences(prompt.content) if text not in rules]
    if is_filler(prompt.content):
        return not _set_off_work(tx, prompt)
    return all(has("asks_for_information", plain(text)) or is_filler(text) for text in others)


def _set_off_work(tx: Transaction, filler: LogEntry) -> bool:
    """ "Looks good" may close the work or approve a plan, and only the turn that follows shows which."""
    turn = replace(turns_of(tx, conversation_of(filler), filler.timestamp), until=filler.timestamp, record_kind="trace")
    if pagination.positions(tx, turn, limit=1):
        return True
    reply = None if has("closing_remark", plain(filler.content)) else _last_reply(tx, filler)
    return reply is not None and len(_report(reply.content)[0].split()) >= _MIN_REPORT_WORDS


def _item(entry: LogEntry, label: str, text: str) -> Item:
    return Item(entry.id, entry.type, _WHY, entry.local_time, f"{EARLIER_SESSION}, {label}", text)


def _request(prompt: LogEntry) -> str:
    """What a prompt asks for. Its rules are standing items already."""
    rules = find_rules(prompt.content)
    sentences = [text for text in typed_sentences(prompt.content) if text not in rules and not is_filler(text)]
    return shortened(" ".join(sentences), _MAX_CHARACTERS) if not prompt.content.startswith("/") else ""


def _last_reply(tx: Transaction, prompt: LogEntry) -> LogEntry | None:
    exchange = exchange_of(tx, prompt)
    return exchange.replies[-1] if exchange and exchange.replies else None


def _report(reply: str) -> tuple[str, bool]:
    """What a turn's last message says was done and remains, and whether anything does."""
    text = undecorated(reply)
    sentences = [sentence for sentence in sentences_of(text) if not is_filler(sentence)]
    if sentences and is_narration(sentences[-1]):
        return f"(unfinished) {shortened(' '.join(sentences), _MAX_CHARACTERS)}", True
    told = [sentence for sentence in sentences if not has("lead_in_or_offer", plain(sentence))]
    first = next((number for number, sentence in enumerate(told) if len(sentence.split()) >= _MIN_REPORT_WORDS), 0)
    # A sentence that introduces a list says little without the first entry.
    done = told[first : first + 1 + told[first].endswith(":")] if told else []
    left = remaining(reply)
    rest = " ".join(sentence for sentence in left if sentence not in done)
    summary = f"{shortened(' '.join(done), _MAX_CHARACTERS)} {shortened(rest, 2 * _MAX_CHARACTERS)}"
    return summary.strip(), bool(left)


def _changed_files(runs: Sequence[Trace]) -> list[str]:
    """The latest first, as `runs` are."""
    names: dict[str, None] = {}
    for run in runs:
        allowed = [call for call in run.tool_graph if not is_declined(call)]
        written = file_use(run.model_copy(update={"tool_graph": allowed})).written
        names |= dict.fromkeys(PurePosixPath(path).name for path in reversed(written))
    return list(names)


def _open_steps(calls: Sequence[Call]) -> list[str]:
    """The unfinished steps of the agent's last to-do list."""
    lists = [call.args.get("todos") or call.args.get("plan") for call in calls if isinstance(call.args, dict)]
    steps = next((steps for steps in reversed(lists) if isinstance(steps, list)), [])
    open_steps = [step for step in steps if isinstance(step, dict) and step.get("status") in ("pending", "in_progress")]
    texts = (step.get("content") or step.get("step") or step.get("description") for step in open_steps)
    return [text for text in texts if isinstance(text, str)]
