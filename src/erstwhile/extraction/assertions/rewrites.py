"""Rewriting the short forms of chat as clauses with a subject and a verb."""

from erstwhile.extraction.phrases import pattern

_NAME = r"(?-i:[A-Z][\w-]+(?: [A-Z][\w-]+)?)"
_COUNT = r"(?:\d+|one|two|three|four|five)"
_FOR_GOOD = "(?=.* (?:from now on|going forward|for good|as of today))"
_THING = r"[^,;:]{2,60}?"
_SPEAKER = r"(?:(?:i|we)(?:'?m|'re|'ve| am| are| have)? )?(?:just )?"
_REWRITES = (
    (r"^you(?:'ll| will| can) find (.+?) (at|in|on|under|by) ", r"\1 is \2 "),
    (rf"^{_SPEAKER}hand(?:ing|ed) (?:over |off )?({_THING}) (?:over |off )?to ({_NAME})\b.*", r"\2 has taken over \1"),
    (rf"^({_THING}) is ({_NAME})'s now\b", r"\2 has taken over \1"),
    (rf"^we(?:'re| are) (?:off|done with) ({_NAME})(?=,|[.!]*$)", r"We no longer use \1"),
    (rf"^{_SPEAKER}(?:reverted|undid|rolled back) (?:that )?({_THING})(?: change)?, back to ", r"\1 is now "),
    (r"^no more (?![^,]*\b(?:than|until|till|for now|please|left)\b)", "We no longer have "),
    (
        rf"^({_COUNT} {_THING}) (?:is|are) enough for ({_THING})( now)?[.!]*$",
        r"\2 must have \1\3",
    ),
    (rf"^({_THING})[:,]? (\W?\d[\w.:%]*(?: \w+)?) (?:->|→|=>) (\W?\d)", r"\1 changed from \2 to \3"),
    (rf"^{_SPEAKER}(?:changed|updated|moved|raised|lowered) ({_THING}), it(?:'s| is) ", r"\1 is "),
    (rf"^{_SPEAKER}(?:finished|done) (mov|migrat|switch)ing ", r"We \1ed "),
    (
        rf"^{_SPEAKER}(mov|migrat|switch|chang)ing {_FOR_GOOD}",
        r"We \1ed ",
    ),
    (rf"^{_SPEAKER}(?:doing|having) {_FOR_GOOD}", "We have "),
    (rf"^{_SPEAKER}dropped ({_THING}) to (\W?\d)", r"We lowered \1 to \2"),
)


def as_clause(sentence: str) -> str:
    for short_form, clause in _REWRITES:
        if found := pattern(short_form).match(sentence):
            return found.expand(clause) + sentence[found.end() :]
    return sentence
