"""The lasting rules in what a user tells a coding agent.

Nearly every prompt is an imperative, and many say how the program should always behave. So a rule must be about how the
agent works, must say that it lasts, and must not point at the work in hand.
"""

import re

from erstwhile.extraction.lexicon import list_lines
from erstwhile.extraction.own_words import own_paragraphs
from erstwhile.extraction.phrases import has, has_words, pattern, plain
from erstwhile.extraction.readings import key_terms
from erstwhile.extraction.statements import Sentence, stated_kind, without_request
from erstwhile.types.profile import MAX_STATEMENT_LENGTH

_MAX_PER_MESSAGE = 20
_RIVAL_TOOLS = [frozenset(key_terms(line)) for line in list_lines("rival_tools")]
_CLAUSE_START = re.compile(r"(?i)(?:[,;] | [–—-] |,? (?=(?:and|but) ))(?:(?:and|but) )?")
_CLAUSE_BREAK = re.compile(r"[,;] | (?=instead of|rather than|because)")


def find_rules(message: str) -> list[str]:
    return [sentence.text for sentence in read_prompt(message) if sentence.kind == "instruction"]


def read_prompt(message: str) -> list[Sentence]:
    """A prompt's rules, what the user says outright about themselves, and the sentences that withdraw a rule."""
    return _read(message, "lasting_rule")


def read_reason(reason: str, file: str | None) -> list[Sentence]:
    """Like `read_prompt`, for why the user declined a call. A plain prohibition lasts too."""
    text = plain(reason)
    if file and has("protected_file", text) and not has("only_for_now", text):
        # "That file is generated" means nothing without the file.
        rule = " ".join(reason.split()) + f" ({file})" * (file.rpartition("/")[2] not in reason)
        if len(rule) <= MAX_STATEMENT_LENGTH:
            return [Sentence(rule, "instruction")]
    return _read(reason, "lasting_reason")


def _read(message: str, wording: str) -> list[Sentence]:
    found = []
    for paragraph in own_paragraphs(message.replace("\\\n", "\n")):
        for sentence in (sentence for sentence in paragraph if len(sentence) <= MAX_STATEMENT_LENGTH):
            text = plain(sentence)
            if rule := _rule_in(sentence, wording):
                found.append(Sentence(rule, "instruction"))
            elif has("only_for_now", text):
                continue
            elif has("lifts_rule", text) or (has_words("retraction", text) and has("names_rule", text)):
                found.append(Sentence(without_request(sentence), None))
            elif has("about_developer", text) and not has("points_at_work", text):
                found += [Sentence(without_request(sentence), kind) for kind in [stated_kind(sentence)] if kind]
    return list(dict.fromkeys(found))[:_MAX_PER_MESSAGE]


def _rule_in(sentence: str, wording: str) -> str | None:
    """The sentence from the clause that begins its rule, which may follow a request."""
    for start in [0, *(match.end() for match in _CLAUSE_START.finditer(sentence))]:
        before, rule = plain(sentence[:start]), sentence[start:]
        # "No" opens a reply only before punctuation or another negation, and otherwise forbids.
        text = pattern(r"^(?:(?!no (?!do not|never|we |i ))(?:{rule_opener})\W+)+").sub("", plain(rule))
        if not has(wording, text) or has("lifts_rule", text):
            continue
        is_polite = pattern(r"^\W*(?:can|could|would) you|, (?:ok|okay|please)\?$").search(plain(sentence))
        is_question = text.endswith("?") and not is_polite
        # A reason may follow the rule, and be about the work in hand.
        main = pattern(r"[,;] (?:it|that|this|they)\b| (?:because|since) ").split(text)[0]
        is_local = has("points_at_work", main) and not has("explicitly_lasting", main)
        if is_question or has("specification", before) or has("only_for_now", f"{before} {main}"):
            return None
        if is_local:
            continue
        # An opening condition limits the rule and an opening reason explains it, so they stay.
        return sentence if has("rule_condition", before) or rule.startswith("so ") else rule
    return None


def overrules(new: str, old: str) -> bool:
    """Whether a sentence lifts, reverses or replaces a rule. Rules share many words, and nearly all of them add up."""
    text = plain(new)
    wanted, banned = _subjects(old)
    if has("lifts_rule", text) or has_words("retraction", text):
        lifted = _terms(text)
        return bool(lifted) and any(lifted <= terms or terms <= lifted for terms in (*wanted, *banned))
    now_wanted, now_banned = _subjects(new)
    is_rival = any(
        first.isdisjoint(second) and first | second <= tools
        for tools in _RIVAL_TOOLS
        for first in wanted
        for second in now_wanted
    )
    return is_rival or bool(wanted & now_banned or banned & now_wanted)


def _terms(text: str) -> frozenset[str]:
    return frozenset(key_terms(pattern(r"\b{rule_wording}\b").sub(" ", text)))


def _subjects(rule: str) -> tuple[set[frozenset[str]], set[frozenset[str]]]:
    """The terms of each clause that asks for something, and of each that forbids something."""
    clauses = [(_terms(text), has("forbids", text)) for text in _CLAUSE_BREAK.split(plain(rule))]
    wanted = {terms for terms, forbids in clauses if terms and not forbids}
    return wanted, {terms for terms, forbids in clauses if terms and forbids}
