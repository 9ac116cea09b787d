import sys

import pytest

from erstwhile.errors import InvalidError, NotFoundError
from erstwhile.filesystem import code_map
from erstwhile.filesystem.code_map import codemap
from erstwhile.filesystem.permissions import Denial
from tests.filesystem.trees import plant

SOURCES = {
    "a.py": (
        "class A:\n  @x\n  async def m(self):\n    def local(): ...\ndef f(): ...\n",
        "class A, method A.m, function f",
    ),
    "a.js": (
        "export class A { m() {} n = () => 1 }\nconst f = () => { const local = () => 1 }, x = 1\n"
        "exports.g = function () {};\n(() => { function wrapped() {} })()",
        "class A, method A.m, method A.n, function f, function exports.g, function wrapped",
    ),
    "a.ts": (
        "interface I { m(): void }\ntype T = 1\nenum E {}\nnamespace N { export function f() {} }",
        "interface I, method I.m, type T, enum E, module N, function N.f",
    ),
    "a.tsx": ("export const App = () => <b>x</b>\nexport default function Page() {}", "function App, function Page"),
    "a.go": (
        "package a\ntype S[T any] struct{}\ntype I interface{ M() }\nfunc (s *S[T]) M() {}\nfunc F() {}\n",
        "struct S, interface I, method I.M, method S.M, function F",
    ),
    "a.rs": (
        "struct S<T>(T);\ntrait R { fn m(); }\nimpl<T> R for S<T> { fn m() {} }\nmod n { fn f() {} }",
        "struct S, trait R, method R.m, method S.m, module n, function n.f",
    ),
    "A.java": ("class A { A() {} @X void m() {} enum E {} }", "class A, constructor A.A, method A.m, enum A.E"),
    "a.c": (
        "struct s { int x; };\ntypedef int t;\nstruct s v;\nchar **f(struct s *p) { return 0; }",
        "struct s, type t, function f",
    ),
    "a.rb": (
        "module M\n class A\n  def m; end\n  def self.n; end\n end\nend\n",
        "module M, class M.A, method A.m, method A.n",
    ),
}


def outline(policy, path):
    symbols = codemap(policy, path)["files"][0]["symbols"]
    return ", ".join(f"{s['kind']} {'.'.join(filter(None, (s.get('parent'), s['name'])))}" for s in symbols)


@pytest.mark.parametrize("name", SOURCES)
def test_each_language_gives_its_symbols(policy, root, name):
    plant(root, {name: SOURCES[name][0]})
    assert outline(policy, name) == SOURCES[name][1]


def test_a_symbol_has_its_line_and_signature(policy, root):
    plant(root, {"a.py": ("\r\n" * 300 + "def é(a,\r\n  b) -> int:\r\n  # why\r\n  return 1\r\n").encode("utf-16")})
    symbol = {"name": "é", "kind": "function", "line": 301, "signature": "def é(a, b) -> int"}
    files = [{"path": "a.py", "language": "python", "symbols": [symbol]}]
    assert codemap(policy) == {"files": files, "truncated": False, "notices": []}


def test_the_map_leaves_out_what_is_ignored_or_unreadable(policy, root):
    plant(root, {".gitignore": "gen", "gen/a.py": "", "secrets/a.py": "", "src/a.py": "", "b.py": "", "c.md": ""})
    assert [file["path"] for file in codemap(policy)["files"]] == ["b.py", "src/a.py"]
    assert [file["path"] for file in codemap(policy, "src")["files"]] == ["src/a.py"]
    for path, error in [("secrets", Denial), ("..", Denial), ("no", NotFoundError), ("c.md", InvalidError)]:
        with pytest.raises(error):
            codemap(policy, path)


def test_a_changed_file_is_parsed_again_even_if_broken(policy, root, monkeypatch):
    monkeypatch.setattr(code_map, "SETTLED_NS", -(10**12))
    plant(root, {"a.py": "def f(): ..."})
    assert outline(policy, "a.py") == "function f"
    plant(root, {"a.py": "def g(): ...\n)(\n"})
    assert outline(policy, "a.py") == "function g"


def test_limits_are_reported(policy, root, monkeypatch):
    monkeypatch.setattr(code_map, "MAX_FILES", 2)
    plant(root, {"a.py": "#" * (code_map.MAX_FILE_BYTES + 1), "b.py": "", "c.py": ""})
    result = codemap(policy)
    assert (len(result["files"]), result["truncated"], len(result["notices"])) == (2, True, 2)


def test_without_the_extra_files_are_listed_with_a_notice(policy, root, monkeypatch):
    monkeypatch.setitem(sys.modules, "tree_sitter", None)
    plant(root, {"a.go": "func F() {}", "b.py": "def f(): ..."})
    result = codemap(policy)
    assert [file["symbols"] for file in result["files"]] == [[], []]
    assert [".[code]" in notice for notice in result["notices"]] == [True]
