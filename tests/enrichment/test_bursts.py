from erstwhile.enrichment.worker import BACKGROUND_SHARE, MAX_BURST_SECONDS, Bursts


def test_a_burst_has_priority_until_it_pauses_or_reaches_its_limit():
    now = 0.0
    bursts = Bursts(lambda: now)
    assert not bursts.has_priority()
    with bursts.writing():
        now += 1
        assert bursts.has_priority()
    assert bursts.has_priority()
    now += 1
    assert not bursts.has_priority()

    began, priorities = now, []
    while now < began + 2 * MAX_BURST_SECONDS:
        with bursts.writing():
            now += 0.25
        priorities.append(bursts.has_priority())
    assert priorities == [True] * 19 + [False] * 21


def test_work_that_holds_the_gil_takes_turns_with_continuous_writes():
    now = 0.0
    bursts = Bursts(lambda: now)

    def write_for(seconds):
        nonlocal now
        with bursts.writing():
            now += seconds

    write_for(MAX_BURST_SECONDS)
    assert not bursts.has_priority()
    bursts.charge(BACKGROUND_SHARE)
    write_for(0.9 * (1 - BACKGROUND_SHARE))
    assert bursts.has_priority()
    assert not bursts.has_priority(takes_turns=False)
    write_for(0.2 * (1 - BACKGROUND_SHARE))
    assert not bursts.has_priority()

    # Writers that leave gaps don't need a turn.
    bursts.charge(BACKGROUND_SHARE)
    assert bursts.has_priority()
    now += 0.01
    assert not bursts.has_priority()

    # One very slow batch doesn't stop enrichment for long.
    bursts.charge(3600)
    write_for(MAX_BURST_SECONDS)
    assert not bursts.has_priority()
