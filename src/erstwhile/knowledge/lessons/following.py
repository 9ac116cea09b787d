"""Whether a run did what a lesson says. Only a lesson about a call can be checked."""

import re
from collections.abc import Sequence

from erstwhile.knowledge.lessons.composition import wordings
from erstwhile.text.terms import STOP_WORDS
from erstwhile.traces.commands import command_of
from erstwhile.traces.error_recovery import Remedy
from erstwhile.traces.memory_calls import is_memory_tool
from erstwhile.traces.results import error_signature, signature_key
from erstwhile.types.knowledge import KnowledgeEntry
from erstwhile.types.traces import Call

_NAME = r"`[^`\n]{1,200}`|\w[\w.-]{0,200}\w"
# A name with the word that makes it something to call, or something to avoid.
_MENTION = re.compile(
    r"(?i)(?P<avoid>\b(?:instead of|rather than|avoid|never|not|don['’]t)\s+)?"
    r"(?P<verb>\b(?:call|invok|run|us|retry|try)(?:e|ing|ning)?\s+|\b(?:with|via|then|before|after|without|until|and)\s+)?"
    rf"(?=(?P<name>{_NAME}))(?:`[^`]*`|(?(verb)|(?P=name)))"
)
_IDENTIFIER = re.compile(r"`.*|[a-z\d]+(?:_+[a-z\d]+)+|[a-z]+(?:[A-Z][a-z]+)+")
_CONDITION = re.compile(r"(?i)\b(?:before|without|until|after|unless|when|if|with|on|for)\b")
_EXAMPLE = re.compile(r"(?: \(as in |, as in `).*", re.DOTALL)
_MAX_CHARACTERS = 2000


def is_followed(lesson: KnowledgeEntry, calls: Sequence[Call]) -> bool:
    """True for a lesson that names no call, since nothing shows that the run ignored it."""
    body = lesson.body
    fix = _EXAMPLE.sub("", body.get("fix") or "")
    if not lesson.wording and body.get("tool") and (remedy := Remedy.described_by(fix, body["tool"])):
        alternatives = [_EXAMPLE.sub("", text).rstrip(".") for text in lesson.content.split("; or ")[1:]]
        others = filter(None, (Remedy.described_by(text, body["tool"]) for text in alternatives))
        if any(_applies(each, body["tool"], body.get("error") or "", calls) for each in [remedy, *others]):
            return True
        if body["written_by"] == "rules":
            return False
    text = wordings(lesson.text)[0][:_MAX_CHARACTERS]
    if body["written_by"] == "rules" and not lesson.wording:
        match body.get("form"):
            case "approach" | "attempt":
                return _took_approach(text, calls)
            case "command" | "command_error":
                commands = re.findall(r"`[^`]+`", fix or _EXAMPLE.sub("", text))[:1]
                return all(_position(name, calls) is not None for name in commands)
    wanted, avoided = _mentions(text, calls)
    if not (wanted or avoided) and body.get("tool"):
        wanted = [body["tool"]]
    if len(avoided) == 1 and (condition := _CONDITION.search(text, text.find(avoided[0]))):
        banned_at = _position(avoided[0], calls)
        if wanted and condition[0].lower() in ("before", "without", "until"):
            return banned_at is None or all(_position(name, calls[:banned_at]) is not None for name in wanted)
        if not wanted:
            # A trace can't show whether the ban's condition held.
            return True
    return all(_position(name, calls) is None for name in avoided) and _are_in_order(wanted, text, calls)


def _applies(remedy: Remedy, tool: str, error: str, calls: Sequence[Call]) -> bool:
    """Whether the run made the remedy's calls, and got past the error."""
    key, called = signature_key(error), set[str]()
    for call in calls:
        is_prepared = call.tool == (remedy.instead or tool) and called.issuperset(remedy.called_first)
        if is_prepared and not (call.failed and signature_key(error_signature(call.error or "", call.args)) == key):
            return True
        called.add(call.tool)
    return False


def _took_approach(text: str, calls: Sequence[Call]) -> bool:
    used = {call.tool for call in calls}
    if failed := re.match(r"Calling (.*) has not been enough", text):
        tools = set(failed[1].split(", then "))
        return bool(used & tools and used - tools)
    return used.issuperset(text.removeprefix("Call ").partition(". ")[0].rstrip(".").split(", then "))


def _mentions(text: str, calls: Sequence[Call]) -> tuple[list[str], list[str]]:
    """The tools and commands that a text says to call, and those that it says to avoid."""
    used = {call.tool for call in calls}
    wanted, avoided = list[str](), list[str]()
    for mention in _MENTION.finditer(text):
        name, verb = mention["name"], (mention["verb"] or "").strip().lower()
        is_called = verb in ("call", "calling", "invoke", "invoking") and name.lower() not in STOP_WORDS
        is_linked = bool(verb or mention["avoid"]) and (name in used or _IDENTIFIER.fullmatch(name))
        # "With" and "and" introduce arguments and settings as often as tools.
        is_doubtful = verb in ("with", "and") and name not in used and not name.startswith("`")
        if (is_called or is_linked) and not (is_doubtful or is_memory_tool(name)):
            (avoided if mention["avoid"] else wanted).append(name)
    return wanted, avoided


def _are_in_order(names: Sequence[str], text: str, calls: Sequence[Call]) -> bool:
    if any(_position(name, calls) is None for name in names):
        return False
    if len(names) != 2 or not (link := re.search(r"\b(before|after|then)\b", text[text.find(names[0]) :])):
        return True
    first, second = reversed(names) if link[1] == "after" else names
    return _position(second, calls[_position(first, calls) :]) is not None


def _position(name: str, calls: Sequence[Call]) -> int | None:
    """The index of the first call that is of this tool, has this argument, or runs this command."""
    name = " ".join(name.strip("`").removesuffix("()").split())
    for index, call in enumerate(calls):
        is_tool = name.replace(".", "_") in (call.tool.replace(".", "_"), call.tool.rpartition("__")[2])
        is_argument = isinstance(call.args, dict) and name in call.args
        if is_tool or is_argument or name in " ".join((command_of(call) or "").split()):
            return index
    return None
