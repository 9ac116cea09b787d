"""The report of a scan for credentials."""

from pydantic import Field

from erstwhile.model.fields import Record


class FoundSecret(Record):
    """Where a credential is. It never holds the credential."""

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
