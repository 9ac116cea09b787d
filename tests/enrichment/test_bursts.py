from erstwhile.enrichment.worker import MAX_BURST_SECONDS, Bursts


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
