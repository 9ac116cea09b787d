"""Recall in chats between a user and an assistant, with the real model: roles, pairs, statements, updates, excerpts."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.support import contents

START = datetime(2026, 2, 2, tzinfo=UTC)
FILLER = " ".join(["Keep a notebook, and write down what you notice each week so that next season is easier."] * 10)
PLOT = "I rent a plot by the canal, and its soil is heavy clay."
COMPOST_QUESTION = "Something keeps going wrong with my compost heap, it smells awful."
COMPOST_ADVICE = "A sour smell means too little air. Fork in torn cardboard, and turn the compost heap every nine days."
COMPOST_REPLY = f"## First\n\n{FILLER}\n\n## The smell\n\n{COMPOST_ADVICE}\n\n## Last\n\n{FILLER}"


def say(memory, day, *texts, roles=("user", "assistant")):
    messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]
    return memory.add_messages(messages, conversation=f"day {day}", timestamp=START + timedelta(days=day))


def soil_lecture(crop):
    places = ["north", "south", "east", "west", "raised", "shaded", "damp", "sunny", "narrow"]
    sections = (f"## The {place} bed\n\nGood garden soil matters for {crop}." for place in places)
    return "\n\n".join([*sections, FILLER])


@pytest.fixture
def garden(real):
    say(real, 0, PLOT, "That sounds like a lovely place.")
    for day, crop in enumerate(["leeks", "beans", "squash", "chard"], 1):
        say(real, day, f"Tell me about {crop}.", soil_lecture(crop))
    say(real, 5, COMPOST_QUESTION, COMPOST_REPLY)
    real.flush()
    return real


def test_the_wording_of_a_question_decides_between_a_turn_and_its_long_reply(garden):
    assert PLOT in contents(garden.recall("What is my garden soil like?", k=2, type="message"))
    assert set(contents(garden.recall("What did you say about the awful thing?", k=2))) == {
        COMPOST_QUESTION,
        COMPOST_REPLY,
    }
    assert contents(garden.recall("What did you tell me to do about the compost?"))[0] == COMPOST_REPLY
    assert contents(garden.recall("What did I tell you about my compost?"))[0] == COMPOST_QUESTION
    assert COMPOST_REPLY in contents(garden.recall("How often should the heap be turned?", k=2, min_score=0.5))
    for unrelated in (
        "Which tyres fit a 2012 Fiesta?",
        "What did you say about mortgage rates?",
        "Recap the tax audit",
    ):
        assert garden.recall(unrelated, min_score=0.4) == []


def test_a_long_hit_keeps_its_content_and_shows_a_model_the_matching_passage(real):
    real.remember([COMPOST_REPLY, PLOT], author="assistant")
    real.flush()
    long, short = real.recall("torn cardboard for a sour heap")
    assert (long.content, long.excerpt, long.heading) == (COMPOST_REPLY, False, "The smell")
    assert long.passage.startswith(f"## The smell\n\n{COMPOST_ADVICE}")
    assert short.passage is None
    text = real.call("memory_recall", {"query": "torn cardboard for a sour heap"})["llmContent"]
    assert COMPOST_ADVICE in text
    assert " excerpt" in text
    assert "notebook" not in text


def test_a_passage_that_only_introduces_the_answer_brings_it_along(real):
    real.remember(
        f"Two mulches are right for strawberries:\n\n## One\n\nPine needles.\n\n## Notes\n\n{FILLER}\n\n{FILLER}"
    )
    (hit,) = real.recall("Which mulches are right for strawberries?")
    assert "Pine needles." in hit.passage
    assert "notebook" not in hit.passage


def test_a_role_in_the_metadata_counts_whatever_the_author_is_called(real):
    turns = [("Wren", "user", COMPOST_QUESTION), ("Sage", "assistant", COMPOST_REPLY)]
    real.remember([{"author": name, "metadata": {"role": role}, "content": text} for name, role, text in turns])
    real.flush()
    first = real.recall("What did you suggest for the compost?")[0]
    assert (first.author, "role" in first.why) == ("Sage", True)


def test_a_request_finds_the_instruction_that_applies_to_it(real):
    instruction = "Always give oven temperatures in Celsius."
    others = ["The bread at the market looked good.", "What makes bread rise?", "Is rye bread heavier than white?"]
    for day, text in enumerate([instruction, *others]):
        say(real, day, text)
    real.flush()
    first = real.recall("How hot should I bake a loaf?")[0]
    assert (first.content, "profile" in first.why) == (instruction, True)
    assert real.recall("Recommend a podcast about Roman history", min_score=0.4) == []


# A question, the message that first answered it, and a later message.
UPDATES = [
    ("How long is the hedge?", "The hedge will be 14 metres long.", "We shortened the hedge to 9 metres."),
    ("How many chairs am I renting?", "I'm renting 30 chairs.", "Make that 36 chairs, I forgot the band."),
    (
        "What is my budget for the kitchen renovation?",
        "My budget for the kitchen renovation is $9,000.",
        "Any cheap worktops? We had to cut the kitchen budget to $7,500.",
    ),
    (
        "How many guests are coming to the wedding?",
        "There are 80 guests coming to the wedding.",
        "The wedding list has grown to 95 guests, so is one cake enough?",
    ),
    (
        "When is the thesis draft due?",
        "The thesis draft is due on March 3.",
        "Good news, my supervisor pushed the thesis draft to March 17.",
    ),
    (
        "What time is the piano lesson?",
        "The piano lesson is at 4 pm.",
        "Plan my afternoon. The piano lesson moved to 5:30 pm.",
    ),
    (
        "What is the interest rate on the car loan?",
        "The interest rate on the car loan is 6.9%.",
        "The bank lowered the loan rate to 5.4%, should I still overpay?",
    ),
]
OTHER_SUBJECTS = [
    ("How much does room 12 cost a night?", "Room 12 costs $80 a night.", "Room 14 now costs $95 a night."),
    (
        "What is the staging API rate limit?",
        "The staging API rate limit is 50 requests.",
        "We raised the production API rate limit to 900 requests.",
    ),
    ("How many chairs are in the attic?", "There are 6 chairs in the attic.", "There are 4 chairs in the shed."),
    (
        "When is the dentist appointment?",
        "The dentist appointment is on May 6.",
        "After the dentist appointment I need a gift for the party on May 9.",
    ),
    (
        "What was the original bike repair quote?",
        "The bike repair quote was $120.",
        "They increased the bike repair to $160.",
    ),
]


def test_an_update_outranks_the_old_value_but_a_value_of_something_else_does_not(real):
    for day, texts in enumerate(list(zip(*UPDATES, *OTHER_SUBJECTS, strict=True))[1:]):
        episodes = [{"content": text, "channel": f"subject {number}"} for number, text in enumerate(texts)]
        real.remember(episodes, author="noor", timestamp=START + timedelta(days=day))
    real.flush()
    for question, old, new in UPDATES:
        assert contents(real.recall(question, k=2, type="message")) == [new, old]
        assert contents(real.recall(question, k=1, type="message")) == [new]
    for question, answer, _ in OTHER_SUBJECTS:
        assert contents(real.recall(question, type="message"))[0] == answer


def test_another_authors_value_is_no_update(real):
    real.remember("My step target is 8,000 steps a day.", author="ana", timestamp=START)
    real.remember("Raised the target to 12,000 steps.", author="raj", timestamp=START + timedelta(days=1))
    real.flush()
    assert real.recall("What is the step target a day?", type="message")[0].author == "ana"


def test_the_users_turn_is_a_candidate_when_an_assistants_passages_fill_both_searches(real):
    crops = [
        "leeks",
        "beans",
        "squash",
        "chard",
        "peas",
        "kale",
        "maize",
        "beets",
        "garlic",
        "fennel",
        "dill",
        "sage",
        "mint",
    ]
    # Shorter, and closer to the query, than what the user said.
    sections = [[f"## {crop} {bed}\n\nMy garden soil." for bed in ("north", "south")] for crop in crops]
    replies = ["\n\n".join([*texts, "## Notes", FILLER, FILLER]) for texts in sections]
    real.remember(replies, author="assistant", channel="earlier")
    said = real.remember("The builders parked a digger on the garden soil, and I lost the deposit.", author="user")
    real.flush()
    assert said in [hit.id for hit in real.recall("my garden soil", k=10, type="message")]
