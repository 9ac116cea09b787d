"""A map of the workspace's source files and the symbols that they define.

Definitions inside a named function are left out.
"""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, NamedTuple

from erstwhile.errors import InvalidError, NotFoundError, TooLargeError, quoted
from erstwhile.filesystem.disk import SETTLED_NS, decode_file, display_name, read_bytes
from erstwhile.filesystem.permissions import PathPolicy, holds_private_key, private_file_denial
from erstwhile.filesystem.search import list_files
from erstwhile.types.base import JsonObject

if TYPE_CHECKING:
    from tree_sitter import Node, Parser

_PYTHON = {"class_definition": "class", "function_definition": "function"}
_JAVASCRIPT = {
    "class_declaration": "class",
    "field_definition": "binding",
    "function_declaration": "function",
    "generator_function_declaration": "function",
    "method_definition": "method",
    "variable_declarator": "binding",
    "assignment_expression": "binding",
}
_TYPESCRIPT = _JAVASCRIPT | {
    "abstract_class_declaration": "class",
    "abstract_method_signature": "method",
    "enum_declaration": "enum",
    "function_signature": "function",
    "interface_declaration": "interface",
    "internal_module": "module",
    "method_signature": "method",
    "public_field_definition": "binding",
    "type_alias_declaration": "type",
}
_GO = {
    "function_declaration": "function",
    "method_declaration": "method",
    "method_elem": "method",
    "type_alias": "type",
    "type_spec": "type",
}
_RUST = {
    "const_item": "constant",
    "enum_item": "enum",
    "function_item": "function",
    "function_signature_item": "function",
    "impl_item": "impl",
    "macro_definition": "macro",
    "mod_item": "module",
    "struct_item": "struct",
    "trait_item": "trait",
    "type_item": "type",
    "union_item": "union",
}
_JAVA = {
    "annotation_type_declaration": "interface",
    "class_declaration": "class",
    "constructor_declaration": "constructor",
    "enum_declaration": "enum",
    "interface_declaration": "interface",
    "method_declaration": "method",
    "record_declaration": "class",
}
_C = {
    "enum_specifier": "enum",
    "function_definition": "function",
    "preproc_function_def": "macro",
    "struct_specifier": "struct",
    "type_definition": "type",
    "union_specifier": "union",
}
_RUBY = {"class": "class", "method": "function", "module": "module", "singleton_method": "method"}

MAX_SIGNATURE_LENGTH = 200
_FUNCTIONS = {"arrow_function", "function_expression", "generator_function"}
_HAS_METHODS = {"class", "impl", "trait"}
_HAS_LOCALS = {"function", "method", "constructor", "constant", "macro"}
_GO_TYPES = {"struct_type": "struct", "interface_type": "interface"}

MAX_FILE_BYTES = 1 << 20
MAX_FILES = 2_000
MAX_SYMBOLS = 20_000
_MAX_NOTICES = 20
_NEEDS_EXTRA = 'symbols need the code extra: in the clone, run pip install ".[code]"'


@dataclass(frozen=True, eq=False)
class Language:
    """`kinds` maps a type of node to a kind of symbol. `entry` is the function in `module` that loads the grammar."""

    name: str
    module: str
    kinds: Mapping[str, str]
    entry: str = "language"


_LANGUAGES_BY_SUFFIX = {
    suffix: language
    for suffixes, language in (
        (".py .pyi", Language("python", "tree_sitter_python", _PYTHON)),
        (".js .jsx .mjs .cjs", Language("javascript", "tree_sitter_javascript", _JAVASCRIPT)),
        (".ts .mts .cts", Language("typescript", "tree_sitter_typescript", _TYPESCRIPT, "language_typescript")),
        (".tsx", Language("tsx", "tree_sitter_typescript", _TYPESCRIPT, "language_tsx")),
        (".go", Language("go", "tree_sitter_go", _GO)),
        (".rs", Language("rust", "tree_sitter_rust", _RUST)),
        (".java", Language("java", "tree_sitter_java", _JAVA)),
        (".c .h", Language("c", "tree_sitter_c", _C)),
        (".rb", Language("ruby", "tree_sitter_ruby", _RUBY)),
    )
    for suffix in suffixes.split()
}


class Symbol(NamedTuple):
    name: str
    kind: str
    line: int
    parent: str | None
    signature: str


def _new_parser(language: Language) -> Parser:
    """A new parser, as threads can't share one. Raises ImportError without the extra `code`."""
    import tree_sitter

    grammar = getattr(import_module(language.module), language.entry)()
    return tree_sitter.Parser(tree_sitter.Language(grammar))


def _extract_symbols(text: str, language: Language, parser: Parser) -> tuple[Symbol, ...]:
    source = text.encode()
    tree = parser.parse(source)
    symbols = []
    pending: list[tuple[Node, Symbol | None]] = [(tree.root_node, None)]
    while pending:
        node, owner = pending.pop()
        symbol = _symbol(node, language, owner, source) if node.type in language.kinds else None
        if symbol and symbol.kind != "impl":
            symbols.append(symbol)
        if not symbol or symbol.kind not in _HAS_LOCALS:
            pending += [(child, symbol or owner) for child in reversed(node.named_children)]
    return tuple(symbols)


def _symbol(node: Node, language: Language, owner: Symbol | None, source: bytes) -> Symbol | None:
    kind, name, body = language.kinds[node.type], _name(node), node.child_by_field_name("body")
    if name is None or (node.type.endswith("_specifier") and body is None):
        return None
    if kind == "binding":
        value = _field(node, "value", "right")
        if value is None or value.type not in {*_FUNCTIONS, "class"}:
            return None
        kind, body = "class" if value.type == "class" else "function", value.child_by_field_name("body")
    if node.type == "type_spec" and (shape := node.child_by_field_name("type")):
        kind = _GO_TYPES.get(shape.type, kind)
    if kind == "function" and owner and owner.kind in _HAS_METHODS:
        kind = "method"
    receiver = node.child_by_field_name("receiver")
    parent = _type_name(receiver) if receiver else owner.name if owner else None
    label = _type_name(name) if kind == "impl" else _text(name)
    return Symbol(label, kind, name.start_point[0] + 1, parent, _signature(node, body, source))


def _name(node: Node) -> Node | None:
    if node.type == "impl_item":
        return node.child_by_field_name("type")
    name = _field(node, "name", "property", "left", "declarator")
    # C wraps a name in one declarator for each star, bracket and list of parameters.
    while name and name.type.endswith("_declarator"):
        name = name.child_by_field_name("declarator") or next(iter(name.named_children), None)
    return name


def _type_name(node: Node) -> str:
    """The bare name in a receiver such as `(s *Stack[T])`, or in the type of an `impl`."""
    pending = [node]
    while pending:
        current = pending.pop()
        if current.type == "type_identifier":
            return _text(current)
        pending += reversed(current.named_children)
    return _text(node)


def _signature(node: Node, body: Node | None, source: bytes) -> str:
    end = body.start_byte if body else node.end_byte
    # Comments between a heading and its body belong to the heading's node.
    if body and (before := [child for child in node.children if child.start_byte < end and not child.is_extra]):
        end = min(end, before[-1].end_byte)
    heading = source[node.start_byte : min(end, node.start_byte + 8 * MAX_SIGNATURE_LENGTH)].decode(errors="ignore")
    if body is None and node.child_by_field_name("parameters") is None:
        heading = heading.partition("\n")[0]
    return " ".join(heading.split()).rstrip(" {:;")[:MAX_SIGNATURE_LENGTH]


def _field(node: Node, *names: str) -> Node | None:
    return next((child for name in names if (child := node.child_by_field_name(name))), None)


def _text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")[:MAX_SIGNATURE_LENGTH]


def codemap(policy: PathPolicy, path: str | None = None) -> JsonObject:
    """The source files of the workspace, of one folder, or the one file that `path` names."""
    files: list[JsonObject] = []
    notices: list[str] = []
    remaining, truncated = MAX_SYMBOLS, False
    for name in _names(policy, path or "."):
        if (language := _language(name)) is None or policy.is_private_name(name):
            continue
        if len(files) == MAX_FILES or remaining <= 0:
            truncated = True
            break
        symbols, notice = _file_symbols(policy, name, language)
        if notice and notice not in notices and len(notices) < _MAX_NOTICES:
            notices.append(notice)
        files.append(
            {"path": display_name(name), "language": language.name, "symbols": list(map(_to_json, symbols[:remaining]))}
        )
        remaining -= len(symbols)
    if truncated := truncated or remaining < 0:
        notices.append(f"the map stops at {MAX_FILES:,} files or {MAX_SYMBOLS:,} symbols; ask for one folder")
    return {"files": files, "truncated": truncated, "notices": notices}


def _names(policy: PathPolicy, path: str) -> Iterable[str]:
    real = policy.for_reading(path)
    name = policy.name_of(real)
    if real.is_dir():
        return list_files(policy, name)
    if not real.exists():
        raise NotFoundError(f"{quoted(path)} doesn't exist")
    if policy.is_private_name(name) or policy.is_private_name(policy.name_of(path)):
        raise private_file_denial(path)
    if _language(name) is None:
        raise InvalidError(
            f"{quoted(path)} is in no language of the code map. Known: {', '.join(_LANGUAGES_BY_SUFFIX)}"
        )
    return [name]


def _language(name: str) -> Language | None:
    return _LANGUAGES_BY_SUFFIX.get(PurePosixPath(name).suffix.lower())


def _file_symbols(policy: PathPolicy, name: str, language: Language) -> tuple[tuple[Symbol, ...], str | None]:
    file = policy.root / name
    try:
        status = file.stat()
        parse = _parse_file if time.time_ns() - status.st_mtime_ns > SETTLED_NS else _parse_file.__wrapped__
        symbols, has_key = parse(file, language, (status.st_mtime_ns, status.st_ctime_ns, status.st_size))
    except ImportError:
        return (), _NEEDS_EXTRA
    except TooLargeError:
        return (), f"{quoted(name, 200)} is past the limit of {MAX_FILE_BYTES:,} bytes, so its symbols are left out"
    except (OSError, InvalidError):
        return (), f"{quoted(name, 200)} can't be read as text, so its symbols are left out"
    if has_key and not policy.exposes(name):
        return (), f"{quoted(name, 200)} holds a private key, so its symbols are left out"
    return symbols, None


@lru_cache(maxsize=2 * MAX_FILES)
def _parse_file(file: Path, language: Language, version: tuple[int, ...]) -> tuple[tuple[Symbol, ...], bool]:
    """The symbols, and whether the file holds a private key. `version` is here only as part of the cache's key."""
    parser, data = _new_parser(language), read_bytes(file, MAX_FILE_BYTES)
    return _extract_symbols(decode_file(data, file)[0], language, parser), holds_private_key(data)


def _to_json(symbol: Symbol) -> JsonObject:
    return {key: value for key, value in symbol._asdict().items() if value is not None}
