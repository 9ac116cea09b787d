def say(memory, text, date=None, scope="u1", role="user", conversation=None):
    """Adds one message as a conversation of its own, waits for it to be read, and returns its id."""
    name = conversation or f"{date} {text}"[:200]
    (id,) = memory.add_messages([{"role": role, "content": text}], scope, conversation=name, timestamp=date)
    memory.flush()
    return id


def texts(memory, scope="u1", **options):
    return sorted(statement.text for statement in memory.profile(scope, **options).statements)


def lines(brief):
    """The items' lines, without their dates."""
    return [line.partition(" ")[2] for line in brief.text.splitlines()[2:-1]]
