"""The languages of the code map: their files, their grammars, and the nodes that define a symbol."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Language:
    """`kinds` maps a type of node to a kind of symbol. `module` and `entry` lead to the grammar."""

    name: str
    module: str
    kinds: Mapping[str, str]
    entry: str = "language"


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

BY_SUFFIX = {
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
