"""Uses the architecture page's "link" kind. test_architecture.py runs this on a copy of the source that has it."""

import json
import sys
from pathlib import Path

from erstwhile import Memory

URL = "https://example.com/glazes"
CONFIG = {"embedder": {"provider": "none"}, "background": False, "retention": {"link": "keep"}}


def main(address):
    with Memory(address, "original", CONFIG) as memory, Memory(address, "copy", CONFIG) as copy:
        sources = memory.remember([f"See {URL}.", f"The recipes are at {URL}", "Only once: https://example.com/clay"])
        memory.consolidate()

        (link,) = memory.knowledge("link").links
        assert link.id.startswith("link_")
        assert (link.url, link.support) == (URL, 2)
        assert f'{link.id} link sources=2: "{URL}"' in memory.call("memory_knowledge")["llmContent"]
        assert [hit.id for hit in memory.recall("often cited", type="link")] == [link.id]
        assert memory.get(link.id).url == URL
        assert {source.id for source in memory.sources(link.id)} == set(sources[:2])
        assert memory.revise(link.id, "retract").revision["status"] == "retracted"
        assert memory.revise(link.id, "restore").revision["status"] == "active"

        records = list(memory.export())
        Path("export.jsonl").write_text("".join(f"{json.dumps(record)}\n" for record in records))
        assert copy.import_path("export.jsonl").knowledge == 1
        assert copy.get(link.id).url == URL
        exported = next(record for record in records if record.get("id") == link.id)
        assert "malformed" in copy.call("memory_import", {"records": [exported | {"body": {}}]})["error"]["message"]

        assert memory.forget(sources[0]).knowledge == 1
        assert memory.knowledge("link").links == []
        memory.forget(sources[1])
        assert URL not in json.dumps(list(memory.export()))
        assert copy.forget(link.id).forgotten == 1
        assert memory.check().problems == copy.check().problems == []
    print("done")


if __name__ == "__main__":
    main(sys.argv[1])
