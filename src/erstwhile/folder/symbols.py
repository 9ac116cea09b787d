"""The symbols that a source file defines. What is local to a named function is left out."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from erstwhile.folder.languages import Language

if TYPE_CHECKING:
    from tree_sitter import Node, Parser

LONGEST_SIGNATURE = 200
_FUNCTIONS = {"arrow_function", "function_expression", "generator_function"}
_HAS_METHODS = {"class", "impl", "trait"}
_HAS_LOCALS = {"function", "method", "constructor", "constant", "macro"}
_GO_TYPES = {"struct_type": "struct", "interface_type": "interface"}


class Symbol(NamedTuple):
    name: str
    kind: str
    line: int
    parent: str | None
    signature: str


def parser_for(language: Language) -> Parser:
    """A new parser, as threads can't share one. Raises ImportError without the extra `code`."""
    import tree_sitter

    grammar = getattr(import_module(language.module), language.entry)()
    return tree_sitter.Parser(tree_sitter.Language(grammar))


def symbols_in(text: str, language: Language, parser: Parser) -> tuple[Symbol, ...]:
    source = text.encode()
    tree = parser.parse(source)
    found = []
    pending: list[tuple[Node, Symbol | None]] = [(tree.root_node, None)]
    while pending:
        node, owner = pending.pop()
        symbol = _symbol(node, language, owner, source) if node.type in language.kinds else None
        if symbol and symbol.kind != "impl":
            found.append(symbol)
        if not symbol or symbol.kind not in _HAS_LOCALS:
            pending += [(child, symbol or owner) for child in reversed(node.named_children)]
    return tuple(found)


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
    """The bare name in a receiver such as `(s *Stack[T])`, or in the subject of an `impl`."""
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
    if body and (before := [c for c in node.children if c.start_byte < end and not c.is_extra]):
        end = min(end, before[-1].end_byte)
    heading = source[node.start_byte : min(end, node.start_byte + 8 * LONGEST_SIGNATURE)].decode(errors="ignore")
    if body is None and node.child_by_field_name("parameters") is None:
        heading = heading.partition("\n")[0]
    return " ".join(heading.split()).rstrip(" {:;")[:LONGEST_SIGNATURE]


def _field(node: Node, *names: str) -> Node | None:
    return next((child for name in names if (child := node.child_by_field_name(name))), None)


def _text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")[:LONGEST_SIGNATURE]
