"""Finding the credentials that a workspace holds, and masking them in its records and indexes."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from erstwhile.log import index
from erstwhile.store import Store, Transaction, episodes, knowledge, stored_text, tasks
from erstwhile.store.base import batches
from erstwhile.store.stored_text import TABLES, Key, Row, TextTable
from erstwhile.text.hashing import digest
from erstwhile.text.masking import Secret, find_secrets, map_strings, mask, replace
from erstwhile.text.masking.values import KnownSecrets, is_distinctive
from erstwhile.types.administration import FoundSecret, Scanned

_MAX_LISTED = 1000
_ROWS_PER_COMMIT = 50
_DERIVED_TABLES = ("evidence", "knowledge")
_REFERENCE_NOTICE = (
    "A credential is part of a scope, a stream's id, a swarm's id or a namespace. Programs refer to those names, "
    "so they are not masked: forget or delete what has that name."
)


class Scan:
    """One scan of a workspace. Its transactions are short, and an interrupted scan can be run again."""

    def __init__(self, store: Store, workspace: str) -> None:
        self._store = store
        self._workspace = workspace
        self._known = KnownSecrets()
        # A password such as `postgres` is masked without its name only in what was derived from its own record.
        self._weak: defaultdict[str, set[tuple[str, str]]] = defaultdict(set)

    def run(self, *, confirm: bool) -> Scanned:
        listed: list[FoundSecret] = []
        found = maskable = 0
        affected: defaultdict[str, list[Key]] = defaultdict(list)
        for source, row in self._rows() if self._collect() else ():
            fields = self._findings(source, row)
            changes = [field for field, _ in fields if field in source.texts]
            found, maskable = found + len(fields), maskable + len(changes)
            if changes:
                affected[source.name].append(source.key_of(row))
            place = {"record": self._masked(str(row[source.record]), "", None), "table": source.name}
            listed += [
                FoundSecret(**place, field=field, kind=kind, masked=confirm and field in source.texts)
                for field, kind in fields[: _MAX_LISTED - len(listed)]
            ]
        if confirm:
            # Copies go first: once an original is masked, a later scan could no longer recognise them.
            for copies_only in (True, False):
                for source in TABLES:
                    for keys in batches(affected[source.name], _ROWS_PER_COMMIT):
                        with self._store.write(self._workspace) as tx:
                            for key in keys:
                                self._mask_row(tx, source, key, copies_only)
        notices = [_REFERENCE_NOTICE] if found > maskable else []
        masked = maskable if confirm else 0
        return Scanned(workspace=self._workspace, found=found, masked=masked, secrets=listed, notices=notices)

    def _rows(self) -> Iterator[tuple[TextTable, Row]]:
        for source in TABLES:
            after = None
            while True:
                with self._store.read(self._workspace) as tx:
                    rows = stored_text.page(tx, source, after)
                if not rows:
                    break
                yield from ((source, row) for row in rows)
                after = source.key_of(rows[-1])

    def _collect(self) -> bool:
        """Collects the credentials' values, so that their copies can be found. Returns whether there are any."""
        has_any = False
        for source, row in self._rows():
            record = str(row[source.record])
            if source.name == "evidence" and row["source"] in self._weak:
                self._weak[record] |= self._weak[row["source"]]
            for field in (*source.texts, *source.references):
                for text, name in _strings(source, row, field):
                    for secret in find_secrets(text, name):
                        has_any, value = True, text[secret.start : secret.end]
                        if is_distinctive(value):
                            self._known.add(value, secret.kind)
                        else:
                            self._weak[record].add((value, secret.kind))
        return has_any

    def _weak_secrets(self, source: TextTable, row: Row, field: str) -> KnownSecrets | None:
        values = self._weak.get(str(row[source.record]))
        if not values or not (source.name in _DERIVED_TABLES or field == "claims"):
            return None
        known = KnownSecrets()
        for value, kind in values:
            known.add(value, kind)
        return known

    def _copies(self, text: str, originals: list[Secret], weak: KnownSecrets | None) -> list[Secret]:
        copies = [*self._known.find(text), *(weak.find(text) if weak else ())]
        covered = {offset for secret in originals for offset in range(secret.start, secret.end)} if copies else ()
        return [copy for copy in copies if copy.start not in covered or copy.end - 1 not in covered]

    def _findings(self, source: TextTable, row: Row) -> list[tuple[str, str]]:
        """Each field that holds a credential, with its kind."""
        findings: dict[tuple[str, str], None] = {}
        for field in (*source.texts, *source.references):
            weak = self._weak_secrets(source, row, field)
            for text, name in _strings(source, row, field):
                originals = find_secrets(text, name)
                findings |= {
                    (field, secret.kind): None for secret in [*originals, *self._copies(text, originals, weak)]
                }
        return list(findings)

    def _masked(self, text: str, name: str, weak: KnownSecrets | None, copies_only: bool = False) -> str:
        text = replace(text, self._copies(text, find_secrets(text, name), weak))
        return text if copies_only else mask(text, name)

    def _masked_field(self, source: TextTable, row: Row, field: str, copies_only: bool) -> Any:
        weak = self._weak_secrets(source, row, field)

        def change(text: str, name: str) -> str:
            return text if _is_count(source, text) else self._masked(text, name, weak, copies_only)

        return map_strings(row[field], change, _name_of(source, row, field))

    def _mask_row(self, tx: Transaction, source: TextTable, key: Key, copies_only: bool) -> None:
        # Read again under the lock, because the row may have changed or gone since it was listed.
        if (row := stored_text.find(tx, source, key)) is None:
            return
        # A key changes once, in the last pass, because a value's key is also how its row is found.
        fields = [field for field in source.texts if not (copies_only and field == "key")]
        masked = {field: self._masked_field(source, row, field, copies_only) for field in fields}
        if changed := {field: value for field, value in masked.items() if value != row[field]}:
            stored_text.rewrite(tx, source, key, _with_dependent_columns(source, row, changed))
            _update_indexes(tx, source, row)


def _strings(source: TextTable, row: Row, field: str) -> list[tuple[str, str]]:
    """Each string in a column, with the name of the JSON field that holds it."""
    strings = []

    def collect(text: str, name: str) -> str:
        if not _is_count(source, text):
            strings.append((text, name))
        return text

    map_strings(row[field], collect, _name_of(source, row, field))
    return strings


def _name_of(source: TextTable, row: Row, field: str) -> str:
    """A value's key names it, as a field's name does."""
    return str(row["key"]) if (source.name, field) == ("notes", "value") else ""


def _is_count(source: TextTable, text: str) -> bool:
    """Knowledge counts calls by their tools' names, and the count for `reset_password` is no password."""
    return source.name in _DERIVED_TABLES and text.isdigit()


def _with_dependent_columns(source: TextTable, row: Row, changed: Row) -> Row:
    if "key" in changed:
        # Two keys that differed only in a credential must stay two keys.
        changed["key"] += f" {digest(row['key'])[:8]}"
        if source.name == "episodes":
            changed["key_hash"] = episodes.key_hash(row["scope"], changed["key"])
    if "tags" in changed:
        changed["tags"] = list(dict.fromkeys(changed["tags"]))
    if source.name == "steps" and changed["body"].get("reply") != row["body"].get("reply"):
        changed["body"]["masked"] = True
    return changed


def _update_indexes(tx: Transaction, source: TextTable, row: Row) -> None:
    if source.name == "episodes":
        entry = episodes.at(tx, [row["position"]])[row["position"]]
        episodes.set_metadata(tx, entry)
        tasks.remove(tx, [entry.position])
        tasks.add(tx, [entry])
        index.unindex(tx, [entry.position])
        index.index(tx, [] if entry.replaced_by else [entry])
    elif source.name == "knowledge":
        indexed = [entry for entry in knowledge.at(tx, [row["position"]]).values() if entry.is_indexed]
        index.unindex(tx, [row["position"]])
        knowledge.set_facets(tx, indexed, [row["position"]])
        index.index_knowledge(tx, indexed)
    if source.name in _DERIVED_TABLES:
        # These counters make every process drop its cached suggestions and rewrite task-data.json.
        tx.state.last_sketch += row["kind"] == "competence"
        tx.state.last_lesson += row["kind"] == "lesson"
