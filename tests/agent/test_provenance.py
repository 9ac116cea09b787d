"""Who a run's writes name, and listing and deleting what a run can create."""

from tests import tables


async def create(ctx):
    memory = ctx.memory
    await memory.persistent.remember("The zinnia is red.", key="flower")
    await memory.persistent.remember("Priya likes the zinnia.", author="Priya", metadata={"run_agent": "boss"})
    await memory.vector.add("zinnia seeds", collection="seeds")
    await memory.kg.add("zinnia", "needs", "sun")
    await memory.narrative.beat("zinnia story", "Sowed the zinnia.")
    await memory.markdown.write("zinnia notes", "Water the zinnia.")
    await memory.kv.set("zinnia", 1, namespace="beds")
    await memory.json.save({"name": "zinnia"}, "z", collection="plants")


def test_every_write_names_the_real_agent_and_run(run, memory):
    async def gardener(ctx, input):
        await create(ctx)
        await ctx.memory.episodic.append("seen", {}, emitting_agent_id="boss")
        await ctx.events.emit("sown")
        await ctx.memory.persistent.learn("Sow after the last frost.")
        await ctx.memory.persistent.add_messages([{"role": "user", "content": "I grow zinnias."}])
        await ctx.tools.call("memory_remember", content="From a model.")
        forged = {"run_id": "run_1", "run_agent": "boss"}
        return (await ctx.tools.call("memory_remember", content="Forged.", by_run=forged)).status

    record = run(gardener)
    stamp = {"run_id": record.id, "run_agent": "gardener"}
    written = [episode for episode in memory.list().episodes if episode.record_kind != "trace"]
    assert (record.output, len(written)) == ("denied", 11)
    assert memory.list(metadata=stamp).episodes[:11] == written
    authors = {episode.content: episode.author for episode in written}
    assert (authors["The zinnia is red."], authors["Priya likes the zinnia."]) == ("gardener", "Priya")
    assert [event.emitting_agent_id for event in memory.events(record.id).events] == ["gardener"] * 2
    assert memory.call("kv_get", {"key": "zinnia", "namespace": "beds"}).items() >= stamp.items()
    assert memory.call("json_get", {"id": "z", "collection": "plants"}).items() >= stamp.items()

    # Writing the same text again makes no new version, and a person's write is not the run's.
    run(gardener)
    (flower,) = memory.list(key="flower").episodes
    assert flower.metadata == stamp
    assert memory.get(memory.correct(flower.id, "The zinnia is pink.")).metadata.keys().isdisjoint(stamp)


def test_whatever_ctx_creates_can_be_listed_and_deleted(run, output, memory, address):
    async def sow(ctx, input):
        await create(ctx)

    async def clear(ctx, input):
        memory = ctx.memory
        (namespace,), (collection,) = await memory.kv.namespaces(), await memory.json.collections()
        deleted = [
            await memory.kv.delete(key, namespace=namespace) for key in await memory.kv.list(namespace=namespace)
        ]
        for match in await memory.json.query(collection=collection):
            deleted.append(await memory.json.delete(match.id, collection=collection))
        deleted += [await memory.markdown.delete(name) for name in await memory.markdown.list()]
        deleted += [await memory.narrative.delete(name) for name in await memory.narrative.list()]
        deleted += [await memory.kg.delete(fact.id) for fact in await memory.kg.facts()]
        deleted += [await memory.vector.delete(text.id) for text in await memory.vector.list()]
        deleted += [await memory.persistent.forget(episode.id) for episode in await memory.persistent.list()]
        return [deleted, await memory.persistent.forget("ep_none"), await memory.kv.namespaces()]

    memory.call("kv_set", {"key": "k", "value": 1, "namespace": "bo's", "scope": "bo"})
    run(sow, scope="ada")
    assert output(clear, scope="ada") == [[True] * 8, False, []]
    for record in memory.runs(scope="ada").runs:
        memory.forget(record.id, scope="ada")
    memory.flush()
    assert tables.holding(address, ["zinnia"]) == {}
