"""`python -m tests.promises.save_store` saves a store in the current format, with its export, for the tests."""

import gzip
import json
import tempfile
from contextlib import closing
from pathlib import Path

from erstwhile import Memory, auth
from erstwhile.store import open_store
from erstwhile.store.migrate import FORMAT
from tests.promises.everything import fill
from tests.support import Clock, WordEmbedder

STORES = Path(__file__).with_name("stores")

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "store.db")
        with Memory(path, "saved", {"background": False}, Clock(), WordEmbedder()) as memory:
            fill(memory)
            exported = "".join(json.dumps(record) + "\n" for record in memory.export())
        with closing(open_store(str(path))) as store:
            auth.create_key(store, "saved", "read", "saved key")
        # Exclusive creation: the store of a released format is never written again.
        with (STORES / f"format-{FORMAT}.db.gz").open("xb") as saved:
            saved.write(gzip.compress(path.read_bytes(), mtime=0))
        (STORES / f"format-{FORMAT}.jsonl").write_text(exported)
