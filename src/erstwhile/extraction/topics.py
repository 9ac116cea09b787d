"""What an entity is a part of, which links a change's files and repository to the features that they affect."""

from erstwhile.extraction.names import entity_key
from erstwhile.model.extraction import Mention
from erstwhile.text.terms import index_terms

_PLAIN_FOLDERS = frozenset(
    {"src", "lib", "app", "apps", "pkg", "test", "tests", "spec", "main", "internal", "docs", "utils", "common", "."}
)


def topic(mention: Mention) -> str:
    """One topic for "billing page", "billing service", `src/billing/tax.py` and the repository `shop/billing`."""
    parts = mention.name.replace("\\", "/").split("/")
    if mention.kind == "feature":
        word = mention.name.rpartition(" ")[0] or mention.name
    elif mention.kind == "file" and (folders := [part for part in parts[:-1] if part.lower() not in _PLAIN_FOLDERS]):
        word = folders[-1]
    elif mention.kind == "other":
        word = parts[-1]
    else:
        return entity_key(mention.name)
    return " ".join(index_terms(word.replace("-", " ").replace("_", " "))) or entity_key(mention.name)
