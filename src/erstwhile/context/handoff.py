"""Where a coding agent's recent work stopped: what was asked, what was done, and what remains."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import takewhile
from pathlib import PurePosixPath

from erstwhile.context.brief import Item
from erstwhile.context.excerpts import sentences_of, shortened
from erstwhile.context.prompts import is_filler, is_narration, typed_sentences
from erstwhile.extraction.phrases import has, plain
from erstwhile.extraction.project_rules import find_rules
from erstwhile.extraction.speakers import CODING_AGENTS, is_declined, role_of
from erstwhile.knowledge.facts import statements
from erstwhile.log.index import follows_removed_turn
from erstwhile.store import Transaction, conversations
from erstwhile.traces.files import file_use
from erstwhile.types.episodes import DEFAULT_STREAM, LogEntry
from erstwhile.types.filters import Selection
from erstwhile.types.traces import Call, Trace, trace_of

# Finished work matters over a weekend, and unfinished work over a holiday.
_MAX_AGE_IF_FINISHED, _MAX_AGE = timedelta(days=3), timedelta(days=14)
_MAX_CONVERSATIONS = 3
_MAX_REQUESTS = 60
_MAX_REPLIES = 200
_MAX_LINES = 500
_MAX_TRACES = 8
_MAX_LISTED = 4
_MAX_CHARACTERS = 200
_MIN_REPORT_WORDS = 3
_MAX_HEADING_WORDS = 5
_MAX_FAREWELL_WORDS = 14
_WHY = "where work stopped"

_DECORATION = re.compile(r"[\u2600-\u27bf\ufe0f\U0001f300-\U0001faff]+ ?")
_LIST_ITEM = re.compile(r"^\s*(?:[-*•]|\d{1,2}[.)])\s")


@dataclass
class _Handoff:
    items: list[Item]
    is_unfinished: bool
    did_work: bool


def handoff_items(tx: Transaction, now: datetime, conversation: str | None) -> list[Item]:
    """The latest other conversation, and an unfinished one that only questions have followed."""
    if tx.scopes.is_all:
        return []
    recent = Selection(stream=DEFAULT_STREAM, scopes=tx.scopes.owned, since=now - _MAX_AGE)
    requests = conversations.latest(tx, replace(recent, types=["message"], author="user"), CODING_AGENTS, _MAX_REQUESTS)
    names = dict.fromkeys(name for entry in requests if isinstance(name := entry.metadata.get("conversation_id"), str))
    items: list[Item] = []
    for name in [name for name in names if name != conversation][:_MAX_CONVERSATIONS]:
        if not (handoff := _read(tx, replace(recent, metadata={"conversation_id": name}))):
            continue
        is_fresh = now - max(item.at for item in handoff.items) <= _MAX_AGE_IF_FINISHED
        if handoff.is_unfinished or (is_fresh and not items):
            items += handoff.items
        if handoff.is_unfinished or handoff.did_work:
            break
    return items


def _read(tx: Transaction, conversation: Selection) -> _Handoff | None:
    messages = replace(conversation, types=["message"])
    prompts = conversations.latest(tx, replace(messages, author="user"), CODING_AGENTS, _MAX_REQUESTS)[::-1]
    withheld = statements.withheld(tx, [entry.id for entry in prompts])
    # A reply or a trace repeats its request, so it is used only while that request may be.
    usable = [entry for entry in prompts if entry.id not in withheld]
    work = [entry for entry in usable if not _is_aside(entry)]
    if not (turns := work or [entry for entry in usable if _request(entry)]):
        return None
    requests = [(entry, text) for entry in turns if (text := _request(entry))]
    items = [_item(entry, "asked", text) for entry, text in requests[:1]]
    items += [_item(entry, "last asked", text) for entry, text in requests[-1:] if text != requests[0][1]]
    reply = _last_reply(tx, messages, turns[-1], prompts)
    report, is_unfinished = _report(reply.content) if reply else ("", False)
    items += [_item(reply, "the agent", report)] if reply and report else []
    starts = {entry.timestamp for entry in usable}
    traces = conversations.latest(tx, replace(conversation, record_kind="trace"), CODING_AGENTS, _MAX_TRACES)
    traces = [entry for entry in traces if entry.timestamp in starts and not entry.metadata.get("subagent")]
    runs = [trace for entry in traces if (trace := trace_of(entry))]
    calls = [call for trace in reversed(runs) for call in trace.tool_graph]
    files, steps = _changed_files(runs), _open_steps(calls)
    parts = [f"Changed {_listed(files, ', ')}."] * bool(files) + [f"Still to do: {_listed(steps, '; ')}."] * bool(steps)
    items += [_item(traces[0], "tool calls", " ".join(parts))] if parts else []
    if not (files or (requests and (report or steps)) or (report and calls)):
        return None
    return _Handoff(items, is_unfinished or bool(steps), did_work=bool(work or files))


def _is_aside(prompt: LogEntry) -> bool:
    """Whether a prompt only thanks, says goodbye, asks for information or states a rule."""
    if prompt.content.startswith("/"):
        return False
    if len(prompt.content.split()) <= _MAX_FAREWELL_WORDS and has("farewell", plain(prompt.content)):
        return True
    rules = find_rules(prompt.content)
    others = [text for text in typed_sentences(prompt.content) if text not in rules]
    if is_filler(prompt.content):
        return has("closing_remark", plain(prompt.content))
    return all(has("asks_for_information", plain(text)) or is_filler(text) for text in others)


def _item(entry: LogEntry, label: str, text: str) -> Item:
    return Item(entry.id, entry.type, _WHY, entry.timestamp, f"earlier session, {label}", text)


def _request(prompt: LogEntry) -> str:
    """What a prompt asks for. Its rules are standing items already."""
    rules = find_rules(prompt.content)
    sentences = [text for text in typed_sentences(prompt.content) if text not in rules and not is_filler(text)]
    return shortened(" ".join(sentences), _MAX_CHARACTERS) if not prompt.content.startswith("/") else ""


def _last_reply(tx: Transaction, messages: Selection, prompt: LogEntry, prompts: Sequence[LogEntry]) -> LogEntry | None:
    end = next((later.timestamp for later in prompts if later.timestamp > prompt.timestamp), None)
    turn = conversations.latest(tx, replace(messages, since=prompt.timestamp, until=end), CODING_AGENTS, _MAX_REPLIES)
    # Some clients give a whole turn one time, so the period may hold other turns too.
    following = [entry for entry in reversed(turn) if entry.position > prompt.position]
    replies = takewhile(lambda entry: role_of(entry) == "assistant", following)
    # The replies after a gap answer a prompt that was forgotten.
    return next(reversed(list(takewhile(lambda reply: not follows_removed_turn(tx, reply), replies))), None)


def _report(reply: str) -> tuple[str, bool]:
    """What a turn's last message says was done and remains, and whether anything does."""
    text = _DECORATION.sub("", reply)
    sentences = [sentence for sentence in sentences_of(text) if not is_filler(sentence)]
    if sentences and is_narration(sentences[-1]):
        return f"(unfinished) {shortened(' '.join(sentences), _MAX_CHARACTERS)}", True
    told = [sentence for sentence in sentences if not has("lead_in_or_offer", plain(sentence))]
    first = next((number for number, sentence in enumerate(told) if len(sentence.split()) >= _MIN_REPORT_WORDS), 0)
    # A sentence that introduces a list says little without the first entry.
    done = told[first : first + 1 + told[first].endswith(":")] if told else []
    remaining = list(dict.fromkeys(_remaining(text)))[:_MAX_LISTED]
    rest = " ".join(sentence for sentence in remaining if sentence not in done)
    summary = f"{shortened(' '.join(done), _MAX_CHARACTERS)} {shortened(rest, 2 * _MAX_CHARACTERS)}"
    return summary.strip(), bool(remaining)


def _remaining(text: str) -> Iterator[str]:
    """The sentences that say what is left, and the lists under headings such as "Next steps"."""
    lines = [line for line in text.splitlines() if line.strip()][:_MAX_LINES]
    for number, line in enumerate(lines):
        heading = line.strip("#*_: ")
        if len(heading.split()) <= _MAX_HEADING_WORDS and has("remaining_heading", plain(heading)):
            listed = list(takewhile(_LIST_ITEM.match, lines[number + 1 :])) or lines[number + 1 : number + 2]
            steps = [step.rstrip(".:") for entry in listed for step in sentences_of(_LIST_ITEM.sub("", entry))[:1]]
            steps = [step for step in steps if not has("nothing_remains", plain(step))]
            yield from [f"{heading}: {_listed(steps, '; ')}."] * bool(steps)
    for sentence in sentences_of(text):
        words = plain(sentence)
        if has("work_remains", words) and not (has("nothing_remains", words) or sentence.endswith(":")):
            yield sentence


def _listed(names: Sequence[str], separator: str) -> str:
    more = f" and {len(names) - _MAX_LISTED} more" * (len(names) > _MAX_LISTED)
    return separator.join(shortened(name, _MAX_CHARACTERS // 2) for name in names[:_MAX_LISTED]) + more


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
