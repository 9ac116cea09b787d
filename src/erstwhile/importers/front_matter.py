"""The YAML or TOML fields at the top of a Markdown file."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field

_BLOCK = re.compile(r"(?s)(?P<mark>---|\+\+\+)[ \t]*\n(?P<fields>.{0,20000}?)\n(?:(?P=mark)|\.\.\.)[ \t]*(?:\n|$)")
_TOP_LEVEL_FIELD = re.compile(r"(?m)^([^\W\d][\w -]{0,40}):(.*(?:\n[ \t-].*)*)")
_PLACEHOLDER = re.compile(r"\{.*|<.*>|<%.*|null|~", re.DOTALL)
_MAX_VALUES = 100
_MAX_VALUE_LENGTH = 300


@dataclass(frozen=True)
class FrontMatter:
    # Each field as a list of texts, under its name in lower case with spaces between the words.
    fields: Mapping[str, list[str]] = field(default_factory=dict)

    def values(self, *names: str) -> list[str]:
        """The values of the first of these fields that is filled in."""
        filled = ([text for text in self.fields.get(name, ()) if not _PLACEHOLDER.fullmatch(text)] for name in names)
        return next(filter(None, filled), [])

    def first(self, *names: str) -> str | None:
        return next(iter(self.values(*names)), None)

    def as_lines(self) -> str:
        return "".join(f"{name}: {', '.join(values)}\n" for name, values in self.fields.items() if values)


def split_front_matter(text: str) -> tuple[FrontMatter, str]:
    """A text's front matter, and the rest of it."""
    block = _BLOCK.match(text)
    parsed = block and (_parse_yaml if block["mark"] == "---" else _parse_toml)(block["fields"])
    if not (block and parsed):
        return FrontMatter(), text
    fields = {re.sub("[_-]", " ", str(name).lower()): _texts(value) for name, value in parsed.items()}
    return FrontMatter(fields), text[block.end() :]


def _parse_toml(text: str) -> dict[str, object]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError):
        return {}


def _parse_yaml(text: str) -> dict[str, object]:
    """Each field is parsed separately, because a title with a colon or a `#tag` must not lose the others."""
    # Imported late, because most files have no front matter.
    import yaml

    fields: dict[str, object] = {}
    for name, value in _TOP_LEVEL_FIELD.findall(text):
        try:
            # The base loader leaves every value as text, and builds no objects.
            parsed = yaml.load(f"value:{value.expandtabs(2)}", yaml.BaseLoader)["value"]
        except (yaml.YAMLError, ValueError, TypeError, RecursionError):
            parsed = None
        # YAML takes `{name}` for a mapping, `[[Name]]` for a list of lists and `#tag` for a comment.
        is_literal = value.lstrip().startswith(("{", "[[")) and "name:" not in value
        is_lost = parsed is None or (name.lower() == "tags" and not _texts(parsed))
        fields[name] = (
            [line.strip().removeprefix("- ") for line in value.split("\n")] if is_literal or is_lost else parsed
        )
    return fields


def _texts(value: object) -> list[str]:
    return [text for item in (value[:_MAX_VALUES] if isinstance(value, list) else [value]) if (text := _text(item))]


def _text(item: object) -> str:
    """A scalar, the name in a mapping, or the target of an unquoted wiki link."""
    for _ in range(2):
        item = item.get("name", "") if isinstance(item, dict) else item[0] if isinstance(item, list) and item else item
    # YAML aliases can make a small text into a huge tree, which must not be printed.
    return "" if isinstance(item, list | dict) else " ".join(str(item).split())[:_MAX_VALUE_LENGTH]
