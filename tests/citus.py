"""Citus's rules for tables distributed by workspace, as a check on the SQL that reaches PostgreSQL."""

import re

from erstwhile.store.schema import metadata

TABLE = re.compile(rf"(?:\b(?:FROM|JOIN|UPDATE)|,) ({'|'.join(metadata.tables)})\b(?![.(=])(?: AS (\w+))?")
EQUAL = re.compile(r"\b(\w+)\.workspace = (?:%\((ws)\)s|(\w+)\.workspace)")


def violation(statement):
    """Why Citus couldn't send the statement to one workspace's shard, or to each shard on its own."""
    sql = " ".join(statement.split())
    if insert := re.match(r"INSERT INTO (\w+) \(([^)]*)\)", sql):
        is_store_table = insert[1] in metadata.tables
        return "an insert without a workspace" if is_store_table and "workspace" not in insert[2].split(", ") else None
    if not sql.startswith(("SELECT", "UPDATE", "DELETE")):
        return "a trigger" if re.match(r"CREATE (\w+ )*TRIGGER", sql) else None
    if re.match(r"UPDATE \w+ SET (?:(?! WHERE ).)*\bworkspace=", sql):
        return "a change of workspace"
    tables = [alias or name for name, alias in TABLE.findall(sql)]
    pinned = {"ws"}
    pairs = [{left, parameter or right} for left, parameter, right in EQUAL.findall(sql)]
    for _ in pairs:
        pinned.update(*(pair for pair in pairs if pair & pinned))
    if set(tables) <= pinned:
        return None
    if len(tables) > 1:
        return "a join without the workspace"
    return None if sql.startswith("SELECT") and " FOR UPDATE" not in sql else "a lock or a change across workspaces"
