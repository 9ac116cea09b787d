"""API keys, and reports on a workspace, its queue and its stored credentials."""

import base64
import binascii
from datetime import datetime
from typing import Literal, get_args

from pydantic import Field

from erstwhile.config_files import KEY_PREFIX
from erstwhile.types.base import Record
from erstwhile.types.runs import Usage

# Each permission includes those before it.
Permission = Literal["read", "write", "admin"]
PERMISSIONS: tuple[Permission, ...] = get_args(Permission)


class ApiKey(Record):
    """An API key's details, without its secret."""

    id: str
    workspace: str
    name: str | None
    permission: Permission
    created_at: datetime
    revoked_at: datetime | None = None
    # If set, every call with the key is confined to this scope.
    scope: str | None = None

    def permits(self, needed: Permission) -> bool:
        return PERMISSIONS.index(self.permission) >= PERMISSIONS.index(needed)


def write_key(workspace: str, key_id: str, secret: str) -> str:
    """Formats a key. The key includes its workspace, so that checking it reads one shard."""
    return f"{KEY_PREFIX}{key_id}.{base64.urlsafe_b64encode(workspace.encode()).decode().rstrip('=')}.{secret}"


def read_key(key: str) -> tuple[str, str] | None:
    """The workspace and id that a key claims to have."""
    try:
        key_id, encoded, _ = key.removeprefix(KEY_PREFIX).split(".")
        workspace = base64.urlsafe_b64decode(f"{encoded}==").decode()
    except (ValueError, binascii.Error):
        return None
    return (workspace, key_id) if key.isascii() and key_id.isalnum() and workspace.isprintable() else None


class FoundSecret(Record):
    """The location of a stored credential, never the credential itself."""

    record: str = Field(description="The record's id, or a value's key.")
    table: str
    field: str
    kind: str
    masked: bool = False


class Scanned(Record):
    workspace: str
    found: int = Field(description="The fields that hold a credential, counted once for each kind.")
    masked: int = Field(description="How many of those this call masked.")
    secrets: list[FoundSecret] = Field(description="The first 1,000.")
    notices: list[str] = Field(default_factory=list)


class FailedJob(Record):
    episode: str
    attempts: int
    error: str


class Backlog(Record):
    """The episodes that are still waiting for enrichment."""

    pending: int = Field(description="Waiting episodes, including the failed ones.")
    failed: int = Field(description="Episodes whose last attempt failed. They are retried.")
    notices: list[str] = Field(default_factory=list)


class Flushed(Backlog):
    settled: bool = Field(description="True when no more can be done now; false when the time ran out.")
    through: int = Field(description="Pass this back to go on waiting for the same episodes.")


class Status(Backlog):
    """A workspace's size, models and pending work."""

    store: str
    workspace: str
    format: int
    episodes: int
    types: dict[str, int]
    streams: int
    knowledge: dict[str, int] = Field(default_factory=dict, description="The knowledge in effect, by kind.")
    unconsolidated: int = Field(0, description="Episodes that consolidation has yet to read.")
    last_consolidation: datetime | None = None
    next_consolidation: datetime | None = None
    model: str | None = Field(description="The model that made this workspace's vectors.")
    dimensions: int | None
    configured_model: str | None
    llm: str | None = Field(None, description="The name of this process's language model, if it has one.")
    llm_usage: Usage | None = Field(description="What this process has used of its language model, if it has one.")
    failures: list[FailedJob] = Field(description="The first of the failed jobs.")


class Problem(Record):
    """One kind of fault that a check found."""

    kind: str
    message: str
    count: int
    examples: list[str] = Field(description="The first few: ids of records, where the fault is in records.")
    remedy: str


class Checked(Record):
    """The result of an integrity check."""

    ok: bool
    records: int = Field(description="How many episodes and pieces of knowledge were compared with their indexes.")
    problems: list[Problem]
    notices: list[str] = Field(default_factory=list)
