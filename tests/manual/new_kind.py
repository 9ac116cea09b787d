"""Uses the architecture page's "link" kind. test_architecture.py runs this on a copy of the source that has it."""

import json
import sys
from contextlib import closing
from pathlib import Path

from starlette.testclient import TestClient

from erstwhile import Memory
from erstwhile.backends.local import Local
from erstwhile.config import load_config
from erstwhile.server.service import Service
from erstwhile.web import create_page
from erstwhile.web.sessions import LinkAuthenticator

URL = "https://example.com/glazes"
CONFIG = {"embedder": {"provider": "none"}, "background": False, "retention": {"link": "keep"}}


def web_page(address, path):
    authenticator = LinkAuthenticator("original")
    with (
        closing(Local(address, load_config(CONFIG))) as local,
        TestClient(create_page(Service(local), authenticator)) as client,
    ):
        client.get(authenticator.link)
        return client.get(path).raise_for_status().text


def main(address):
    with Memory(address, "original", CONFIG) as memory, Memory(address, "copy", CONFIG) as copy:
        sources = memory.remember([f"See {URL}.", f"The recipes are at {URL}", "Only once: https://example.com/clay"])
        assert "links_extracted 1" in memory.call("memory_consolidate")["llmContent"]

        (link,) = memory.knowledge("link").links
        assert link.id.startswith("link_")
        assert (link.url, link.support) == (URL, 2)
        assert f'{link.id} link sources=2: "{URL}"' in memory.call("memory_knowledge")["llmContent"]
        assert [hit.id for hit in memory.recall("often cited", type="link")] == [link.id]
        assert memory.get(link.id).url == URL
        assert {source.id for source in memory.sources(link.id)} == set(sources[:2])
        assert memory.revise(link.id, "retract").revision["status"] == "retracted"
        assert memory.revise(link.id, "restore").revision["status"] == "active"

        for path in ("/", "/ui/knowledge?kind=link", f"/ui/records/{link.id}"):
            assert f"Often cited: {URL}" in web_page(address, path)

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
