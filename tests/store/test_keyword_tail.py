"""The newest passages, which SQLite's keyword index takes in a few dozen at a time."""

from erstwhile import Memory
from tests.support import NO_MODEL


def found(memory, query):
    return {hit.id for hit in memory.recall(query, 200)}


def test_each_write_and_erasure_shows_in_another_process_at_once(tmp_path):
    path, config = tmp_path / "memory.db", NO_MODEL | {"vacuum_on_forget": False}
    with Memory(path, config=config) as writer, Memory(path, config=config) as reader:
        ids = writer.remember([f"Pot {number} is in the kiln." for number in range(60)])
        for number in range(8):
            ids.append(writer.remember(f"The kiln holds vase{'x' * number}."))
            assert found(reader, f"vase{'x' * number}") == {ids[-1]}
            assert found(reader, "kiln") == set(ids)
        # One is the last that the index took in, and the other is still waiting.
        writer.forget(ids.pop(66))
        writer.forget(ids.pop(63))
        assert found(reader, "kiln") == set(ids)
        assert reader.check().ok
        ids += writer.remember([f"Jug {number} is in the kiln." for number in range(60)])
        assert found(reader, "kiln") == set(ids)
        assert reader.check().ok
