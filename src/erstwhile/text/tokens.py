"""Counting tokens without a model's own tokenizer."""

import regex

_PIECE = regex.compile(r"[A-Za-z]{1,7}|\d{1,3}|\n|\S")


def estimate_tokens(text: str) -> int:
    """A count that errs high: a token for each short word, each few digits, and each other character."""
    return max(len(_PIECE.findall(text)), -(-len(text.encode()) // 4))
