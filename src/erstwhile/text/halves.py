"""Splitting a text that is too long for a model."""


def halves(text: str) -> list[str]:
    """Splits near the middle, after a space if there is one."""
    middle = text.rfind(" ", len(text) // 4, len(text) // 2) + 1 or len(text) // 2
    return [text[:middle], text[middle:]]
