import json
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytest

from erstwhile.traces.forecaster import Forecaster, Step, run_features


def call(tool: str, args: Any = None, result: Any = None, *, failed: bool = False) -> Step:
    return Step(tool, args, result, failed)


def steps(*calls: str | Step) -> list[Step]:
    return [call(item) if isinstance(item, str) else item for item in calls]


def run(goal: str, *calls: str | Step, outcome: str = "success") -> tuple[dict[str, Any], str]:
    return json.loads(json.dumps(run_features(goal, steps(*calls)))), outcome


def best(runs: list[tuple[dict[str, Any], str]], goal: str, *calls: str | Step) -> str:
    return Forecaster(runs).next_tools(goal, steps(*calls))[0][0]


def test_nothing_is_forecast_without_past_calls() -> None:
    assert Forecaster([]).next_tools("ship it", []) == []
    assert Forecaster([run("ship it")]).next_tools("ship it", steps("a")) == []


@pytest.mark.parametrize("copies", [1, 2, 300])
@pytest.mark.parametrize("goal", ["ship the release", "something else", ""])
@pytest.mark.parametrize("path", ["abc", "abacad", "aaaab"])
def test_a_recorded_path_is_followed(path: str, goal: str, copies: int) -> None:
    runs = [run("ship the release", *path)] * copies + [run("no calls")]
    assert "".join(best(runs, goal, *path[:done]) for done in range(len(path))) == path


def test_the_goal_picks_between_paths() -> None:
    runs = [run("refund an order", "login", "refund")] * 4 + [run("change my address", "login", "edit")]
    assert best(runs, "please refund this", "login") == "refund"
    assert best(runs, "my address is new", "login") == "edit"


@pytest.mark.parametrize("failures", [1, 4])
def test_a_successful_path_beats_a_failed_one(failures: int) -> None:
    runs = [run("deploy billing", "build", "force", outcome="failure")] * failures
    assert best([*runs, run("deploy billing", "build", "test")], "deploy billing", "build") == "test"


def test_a_success_at_a_similar_goal_beats_a_failure_at_the_same_goal() -> None:
    runs = [run("deploy billing", "build", "force", outcome="failure"), run("deploy search", "build", "test")]
    assert best(runs, "deploy billing", "build") == "test"


def test_a_failed_call_is_followed_by_its_recovery() -> None:
    broken = call("build", failed=True)
    runs = [run("deploy billing", "pull", "build", "ship")] * 4
    runs.append(run("deploy search", "pull", broken, "clean", "build", "ship"))
    assert best(runs, "deploy billing", "pull", broken) == "clean"
    assert best(runs, "deploy billing", broken) == "clean"
    assert best(runs, "deploy search", "pull", "build") == "ship"


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ('{"state": "open"}', '{"state": "closed"}'),
        ({"status": 200}, {"status": 404}),
        ([], [{"name": "x"}]),
        ("all checks passed", "the disk is full"),
    ],
)
def test_the_result_picks_between_paths(first: Any, second: Any) -> None:
    runs = [run("triage", call("look", result=first), "a"), run("triage", call("look", result=second), "b")]
    assert best(runs, "triage", call("look", result=first)) == "a"
    assert best(runs, "triage", call("look", result=second)) == "b"


def test_a_list_is_worked_through_to_its_end() -> None:
    def reading(count: int) -> list[Step]:
        ids = [f"T-{count}00{n}" for n in range(count)]
        return [call("list", result=ids), *(call("read", {"id": item}) for item in ids)]

    runs = [run("sum up", *reading(count), "report") for count in (2, 3, 5, 6)]
    assert best(runs, "sum up", *reading(4)) == "report"
    assert best(runs, "sum up", *reading(9)[:7]) == "read"


def test_results_may_be_missing_on_either_side() -> None:
    full = [call(tool, {"id": "T-1"}, {"state": tool}) for tool in "abc"]
    assert best([run("go", *full)], "go", "a", "b") == "c"
    assert best([run("go", *"abc")], "go", *full[:2]) == "c"


def test_every_tool_gets_a_share_even_after_an_unknown_call() -> None:
    shares = dict(Forecaster([run("go", *"abc")]).next_tools("other", steps("new")))
    assert set(shares) == set("abc")
    assert sum(shares.values()) == pytest.approx(1)
    assert min(shares.values()) > 0


def test_probabilities_follow_frequencies() -> None:
    shares = dict(Forecaster([run("go", "a")] * 30 + [run("go", "b")] * 10).next_tools("go", []))
    assert shares["a"] == pytest.approx(0.75, abs=0.07)


def test_forecasts_depend_on_neither_the_order_of_runs_nor_the_thread() -> None:
    runs = [run(f"task {n % 7}", "a", f"t{n % 5}", outcome=("success", "partial")[n % 2]) for n in range(200)]
    expected = Forecaster(runs).next_tools("task 3", steps("a"))
    shared = Forecaster(runs[::-1])
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: shared.next_tools("task 3", steps("a")), range(16))) == [expected] * 16


def test_stored_features_contain_no_text_but_tool_names() -> None:
    stored = json.dumps(run_features("pay marigold", [call("pay", {"iban": "marigold-7"}, {"marigold": "paid"})]))
    assert "pay" in stored
    assert not any(word in stored for word in ("marigold", "iban", "paid"))


def test_stored_features_stay_small_for_any_run() -> None:
    loop: list[Any] = []
    loop.append(loop)
    results = [loop, "[" * 100_000, "word " * 500_000, list(range(100_000)), 10**9000, b"\xff", "\ud800", object()]
    assert len(json.dumps(run_features("go " * 100_000, [call("a", item, item) for item in results]))) < 3_000
    assert len(json.dumps(run_features("go", steps("a") * 5_000))) < 20_000


def test_a_very_long_run_is_forecast_from_its_latest_calls() -> None:
    assert best([run("go", *"ababcd")], "go", *"ab" * 2_000, "c") == "d"
