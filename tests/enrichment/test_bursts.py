from erstwhile.enrichment.worker import LONGEST_SECONDS, Bursts


def test_a_burst_goes_first_until_it_pauses_or_has_had_its_time():
    now = 0.0
    bursts = Bursts(lambda: now)
    assert not bursts.go_first()
    with bursts.writing():
        now += 1
        assert bursts.go_first()
    assert bursts.go_first()
    now += 1
    assert not bursts.go_first()

    began, turns = now, []
    while now < began + 2 * LONGEST_SECONDS:
        with bursts.writing():
            now += 0.25
        turns.append(bursts.go_first())
    assert turns == [True] * 19 + [False] * 21
