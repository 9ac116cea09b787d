"""Keys and what they permit."""

import base64
import binascii
from datetime import datetime
from typing import Literal, get_args

from erstwhile.model.fields import Record

# Each permission includes those before it.
Permission = Literal["read", "write", "admin"]
PERMISSIONS: tuple[Permission, ...] = get_args(Permission)

KEY_PREFIX = "ewk_"


class ApiKey(Record):
    """What is known of a key, which is never the key itself."""

    id: str
    workspace: str
    name: str | None
    permission: Permission
    created_at: datetime
    revoked_at: datetime | None = None

    def permits(self, needed: Permission) -> bool:
        return PERMISSIONS.index(self.permission) >= PERMISSIONS.index(needed)


def write_key(workspace: str, key_id: str, secret: str) -> str:
    """A key carries its workspace, so that checking it reads one shard."""
    return f"{KEY_PREFIX}{key_id}.{base64.urlsafe_b64encode(workspace.encode()).decode().rstrip('=')}.{secret}"


def read_key(key: str) -> tuple[str, str] | None:
    """The workspace and id that a key claims to have."""
    try:
        key_id, encoded, _ = key.removeprefix(KEY_PREFIX).split(".")
        workspace = base64.urlsafe_b64decode(f"{encoded}==").decode()
    except (ValueError, binascii.Error):
        return None
    return (workspace, key_id) if key.isascii() and key_id.isalnum() and workspace.isprintable() else None
