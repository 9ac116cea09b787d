"""Reading a YAML file of settings."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

from erstwhile.errors import InvalidError, quoted


def read_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InvalidError(f"can't read the config file {path}: {error.strerror}") from None


def read_yaml(path: Path) -> dict[str, Any]:
    return parse_yaml(path, read_file(path), lambda *_: True)


def parse_yaml(path: Path, content: bytes, is_ours: Callable[[Any, Any], bool]) -> dict[str, Any]:
    """The top-level sections that are ours. In those, a repeated key is an error: YAML would keep the last alone."""
    import yaml

    from erstwhile.text.decoding import decode

    class Loader(yaml.SafeLoader):
        """Reads past the custom tags in other programs' sections."""

    Loader.add_multi_constructor("", lambda *_: None)
    try:
        text = decode(content)
        settings = yaml.load(text, Loader) or {}
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InvalidError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    except (LookupError, AttributeError, TypeError):
        raise InvalidError(f"{path} is not valid YAML: a value doesn't fit its !! tag") from None
    if not isinstance(settings, dict):
        raise InvalidError(f"{path} must hold a mapping of settings")
    ours = {name: value for name, value in settings.items() if is_ours(name, value)}
    if ours:
        sections = cast(yaml.MappingNode, yaml.compose(text, Loader)).value
        _refuse_repeats(path, [(name, node) for name, node in sections if name.value in list(ours)])
    return ours


def _refuse_repeats(path: Path, sections: list[tuple[Any, Any]]) -> None:
    mappings, nodes, seen = [sections], [node for _, node in sections], set()
    for node in nodes:
        # An alias may lead back to its own anchor.
        if node not in seen and node.id != "scalar":
            seen.add(node)
            mappings += [node.value] if node.id == "mapping" else []
            nodes += [value for _, value in node.value] if node.id == "mapping" else node.value
    for pairs in mappings:
        lines: dict[object, int] = {}
        for key in (key for key, _ in pairs if key.id == "scalar" and key.value != "<<"):
            line = key.start_mark.line + 1
            if (name := (key.tag, key.value)) in lines:
                raise InvalidError(f"{path}: {quoted(key.value)} is given twice, on lines {lines[name]} and {line}")
            lines[name] = line
