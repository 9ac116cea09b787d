"""A correction is a claim like any other: it can be replaced, and what it corrected stays wrong."""

import pytest

from erstwhile.errors import InvalidError


def say(memory, *texts, scope="ada", **options):
    ids = [memory.add_messages([{"role": "user", "content": text}], scope, **options)[0] for text in texts]
    memory.flush()
    return ids


def profile(memory, scope="ada"):
    return [statement.text for statement in memory.profile(scope).statements]


def correct_statement(memory, text, scope="ada"):
    return memory.correct(memory.profile(scope).statements[0].id, text, scope=scope)


@pytest.mark.parametrize("correction", ["The returns window is 14 days.", "14 days", "Returns last 14 days."])
def test_a_later_change_replaces_a_corrected_fact(memory, correction):
    memory.remember("The returns window is 30 days.", author="kim")
    memory.remember("Our returns window is 30 days.", author="lee")
    memory.consolidate()
    id = memory.correct(memory.facts()[0].id, correction)
    (fact,) = memory.facts()
    assert (fact.object, fact.author) == ("14 days", "caller")
    assert [(line["action"], line["actor"]) for line in memory.get(id).audit_log] == [("create", "caller")]
    assert [source.author for source in memory.sources(id)] == ["caller"]
    memory.remember("We changed the returns window to 21 days.", author="lee")
    memory.remember("The returns window is 21 days.", author="sam")
    memory.consolidate()
    assert [fact.object for fact in memory.facts()] == ["21 days"]
    brief = memory.brief("How long is the returns window?").text
    assert "21 days" in brief
    assert "14 days" not in brief
    assert "30 days" not in brief


@pytest.mark.parametrize(
    "remove", [lambda memory, id: memory.revise(id, "retract"), lambda memory, id: memory.forget(id)]
)
def test_a_corrected_value_stays_wrong_without_its_correction(memory, remove):
    claim = {"subject": "parcel carrier", "predicate": "is", "object": "Evri", "exclusive": True}
    memory.remember("Our parcel carrier is Evri.", claims=[claim])
    memory.consolidate()
    remove(memory, memory.correct(memory.facts()[0].id, "Royal Mail"))
    assert memory.facts() == []
    assert not any("Evri" in hit.content for hit in memory.recall("parcel carrier"))
    memory.remember("Our parcel carrier is Evri.", claims=[claim])
    memory.consolidate()
    assert [fact.object for fact in memory.facts()] == ["Evri"]


def test_a_correction_about_the_user_is_replaced_by_their_next_move(memory):
    for scope, correction in enumerate(["Lives in Bath.", "The user lives in Bath", "Bath"]):
        say(memory, "I live in Leeds.", scope=f"u{scope}")
        correct_statement(memory, correction, f"u{scope}")
        assert profile(memory, f"u{scope}") == ["I live in Bath."]
        say(memory, "I moved to York yesterday.", scope=f"u{scope}")
        assert profile(memory, f"u{scope}") == ["I moved to York yesterday."]


def test_a_value_that_could_replace_either_of_two_is_refused(memory):
    say(memory, "I'm allergic to peanuts and shellfish.")
    with pytest.raises(InvalidError, match="full sentence"):
        correct_statement(memory, "mango")


RUN = "run_" + "a" * 23


@pytest.mark.parametrize("is_forgotten", [False, True])
def test_a_runs_trace_follows_its_request(memory, is_forgotten):
    (message,) = say(memory, "I'm allergic to kiwi.", conversation=RUN)
    fields = {"goal": "I'm allergic to kiwi.", "tool_graph": [], "metadata": {"run_id": RUN}}
    memory.call("experience_record", fields | {"outcome": "success", "scope": "ada"})
    if is_forgotten:
        memory.forget(message, scope="ada")
    else:
        correct_statement(memory, "mango")
    memory.flush()
    hits = [hit.content for hit in memory.recall("what am I allergic to", scope="ada")]
    assert "kiwi" not in " ".join(hits)
    assert ("I'm allergic to mango." in hits) != is_forgotten


def test_a_trace_that_is_stored_after_a_correction_leaves_the_old_claim_out(memory):
    request = "I'm allergic to kiwi. Which snack is in stock?"
    say(memory, request, conversation="c")
    correct_statement(memory, "mango")
    call = {"id": "t", "type": "function", "function": {"name": "stock", "arguments": "{}"}}
    calls = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "t", "content": "Oats"}]
    memory.add_messages([{"role": "user", "content": request}, *calls], "ada", conversation="c")
    (trace,) = memory.recall("snack", scope="ada", type="event")
    assert trace.content.startswith("Which snack")


def test_statements_on_other_matters_are_no_updates(memory):
    say(
        memory,
        "I'm allergic to peanuts.",
        "I prefer to be contacted by email.",
        "I live in Leeds. I love dark chocolate.",
        "Actually, I now prefer to be contacted by phone instead of email.",
        "I moved to Bristol last week.",
    )
    brief = memory.brief("Suggest a snack and refund my order, contact me", scope="ada")
    assert "peanuts" in brief.text
    assert not any("may update" in item.why for item in brief.items)


def test_a_user_counts_once_on_a_shared_record(memory):
    id = memory.learn("Check the order before a refund.").memory_id
    for scope in ("ada", "ada", "ada", "bob"):
        lesson = memory.feedback(id, False, scope=scope)
    assert lesson.harmful == 2
    assert memory.feedback(id, True, scope="ada").helpful == lesson.helpful + 1


def test_an_imported_lesson_is_dated_by_its_source(memory):
    def call(number, order, result):
        use = {"id": number, "type": "function", "function": {"name": "find", "arguments": order}}
        return [{"role": "assistant", "tool_calls": [use]}, {"role": "tool", "tool_call_id": number, "content": result}]

    messages = [{"role": "user", "content": "Find order 7"}, *call("1", '{"order": "7"}', "Error: ids start with A-")]
    messages += call("2", '{"order": "A-7"}', "A hamper")
    memory.call("experience_record", {"messages": messages, "outcome": "success", "timestamp": "2024-03-05T10:00:00Z"})
    for lesson in memory.knowledge("lesson").lessons:
        memory.pin(lesson.id)
    assert "2024-03-05 lesson" in memory.brief("Hello").text
