import pytest

from tests.support import sqlite_only

WORDINGS = [
    "Run migrations before deploying",
    "Always run the migrations before you deploy.",
    "Before deploying, run migrations.",
    "Never deploy without running migrations first.",
    "Migrations must be applied prior to deployment.",
]
CORRECTION = "Never run migrations before deploying; they now run afterwards"


def texts(memory):
    return sorted(lesson.content for lesson in memory.lessons())


@pytest.mark.parametrize("algorithm", ["ACE", "ReasoningBank", "ReMe"])
def test_wordings_are_one_lesson_which_a_correction_supersedes(open_memory, algorithm):
    memory = open_memory(config={"task_memory": {"summary_algo": algorithm, "retrieval_algo": algorithm}})
    (old,) = {memory.learn(text).memory_id for text in WORDINGS}
    new = memory.learn(CORRECTION).memory_id
    assert [lesson.id for lesson in memory.retrieve("migrations when deploying").retrieved_memory] == [new]
    record = memory.get(old)
    assert (record.support, record.revision["status"], record.revision["superseded_by"]) == (5, "superseded", new)
    assert memory.check().problems == []


@sqlite_only
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Install packages with pip.", "Install packages with uv instead of pip."),
        ("Set the carrier timeout to 10 seconds.", "Set the carrier timeout to 30 seconds; 10 was too short."),
        ("Retry webhooks up to 3 times.", "Retry webhooks up to 5 times; 3 was not enough."),
        ("Prefer tabs over spaces.", "Prefer spaces over tabs."),
        ("Warm the cache before the import.", "Warm the cache after the import."),
        ("Resize the photos with ImageMagick.", "ImageMagick corrupts the colours, so resize photos with vips."),
        ("The staging database is on port 5433.", "The staging database moved to port 6543."),
    ],
)
def test_a_correction_leaves_only_itself(keywords_only, old, new):
    keywords_only.learn(old), keywords_only.learn(new)
    assert texts(keywords_only) == [new]


@sqlite_only
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Close the spreadsheet before exporting it.", "The spreadsheet has to be shut prior to an export."),
        ("Compress the log archive before uploading it.", "Don't upload the log archive until it has been zipped."),
        ("Label each sample jar with its date.", "Every sample jar should carry a label showing the date."),
    ],
)
def test_a_paraphrase_in_other_words_is_the_same_lesson(keywords_only, old, new):
    assert keywords_only.learn(old).memory_id == keywords_only.learn(new).memory_id


@sqlite_only
@pytest.mark.parametrize(
    "other",
    [
        "Run the tests before deploying",
        "Run migrations after deploying too.",
        "Never run migrations before deploying on Fridays",
        "Run migrations before deploying to staging",
        "Run migrations with --dry-run before deploying",
    ],
)
def test_a_narrower_or_different_lesson_changes_nothing(keywords_only, other):
    keywords_only.learn(WORDINGS[0]), keywords_only.learn(other)
    assert texts(keywords_only) == sorted([WORDINGS[0], other])


@pytest.mark.parametrize("undo", ["forget", "retract", "restore", "learn"])
def test_a_superseded_lesson_can_come_back(memory, undo):
    old, new = (memory.learn(text).memory_id for text in (WORDINGS[0], CORRECTION))
    actions = {
        "forget": lambda: memory.forget(new),
        "retract": lambda: memory.revise(new, "retract"),
        "restore": lambda: memory.revise(old, "restore"),
        "learn": lambda: memory.learn(WORDINGS[0]),
    }
    actions[undo]()
    assert texts(memory) == sorted([WORDINGS[0], *[CORRECTION] * (undo == "restore")])


def test_a_correction_applies_only_in_its_own_scope(memory):
    memory.learn(WORDINGS[0]), memory.learn(CORRECTION, scope="other")
    assert texts(memory) == [WORDINGS[0]]


@sqlite_only
def test_a_lesson_that_may_correct_others_is_retrieved_first_and_they_take_one_place(keywords_only):
    old = ["Restart the label printer when it jams.", "If the label printer jams, switch it off and on again."]
    other = "Order label printer ribbons in boxes of ten."
    new = "Restarting a jammed label printer tears the roll, so open the lid and pull the label out."
    for text in [*old, other, new]:
        keywords_only.learn(text)
    found = [lesson.content for lesson in keywords_only.retrieve(old[0]).retrieved_memory]
    assert found[0].startswith(new)
    assert other in found[:3]


@sqlite_only
def test_a_lesson_that_a_newer_one_may_correct_says_so(keywords_only):
    old = keywords_only.learn("Clean the stone worktops with vinegar.").memory_id
    new = keywords_only.learn("Vinegar etches the stone worktops, so use pH-neutral cleaner.").memory_id
    retrieved = keywords_only.retrieve("clean the worktops")
    assert [(lesson.id, lesson.newer_lesson) for lesson in retrieved.retrieved_memory] == [(new, None), (old, new)]
    assert retrieved.memory_string.count("newer lesson") == 1
    first, second = keywords_only.brief("clean the stone worktops").text.splitlines()[2:4]
    assert ("pH-neutral" in first, "lesson (older;" in second) == (True, True)


def test_a_lesson_keeps_a_wording_that_may_say_something_else_until_its_source_is_forgotten(keywords_only):
    old, new = "Mark each sample jar with its date.", "Put the date on every sample jar."
    first, _ = keywords_only.learn(old), keywords_only.learn(new)
    assert texts(keywords_only) == [f"{new}\nEarlier: {old}"]
    assert keywords_only.learn(new).memory_id == first.memory_id
    keywords_only.forget(first.episode_id)
    assert texts(keywords_only) == [new]


@sqlite_only
def test_plain_rewordings_leave_one_text(keywords_only):
    for text in WORDINGS:
        keywords_only.learn(text)
    assert texts(keywords_only) == WORDINGS[-1:]
