"""The benchmarks run, and cannot be won by a wrong answer. Nothing here depends on a time."""

import json
import signal

import numpy as np
import pytest
from sklearn.linear_model import ElasticNet

from benchmarks import accuracy, peers, report, stopwatch
from benchmarks.__main__ import main
from benchmarks.cases import CASES
from benchmarks.peers import Route, external

ONE_OF_EACH_TASK = {
    case.task: name for name, case in reversed(CASES.items()) if case.table == "headline"
}
OTHERS = ["logistic-sweep", "logistic-sparse", "ridge-targets", "ridge-folds", "least-squares-wide"]


@pytest.mark.parametrize("name", [*ONE_OF_EACH_TASK.values(), *OTHERS])
def test_the_judge_passes_scikit_learn_and_fails_an_answer_that_is_slightly_off(name):
    task, problem = CASES[name].task, CASES[name].problem(tiny=True)
    route = next(route for route in task.routes(problem) if route.library == "scikit-learn")
    answer, judge = route.solve(problem, route.settings[-1]), task.judge(problem)
    off = (1.001 * answer[0], answer[1]) if isinstance(answer, tuple) else 1.001 * answer
    assert judge(answer) <= task.tolerance < judge(off)


def test_the_judge_of_a_logistic_path_fails_it_for_any_one_penalty():
    task, whole = CASES["logistic-path"].task, CASES["logistic-path"].problem(tiny=True)
    # saga stops too soon at the largest penalty, where only the intercept moves.
    problem = type(whole)(whole.X, whole.y, whole.l1[20::30], whole.l2[20::30])
    route = next(route for route in task.routes(problem) if route.library == "scikit-learn")
    (coef, intercept), judge = route.solve(problem, route.settings[-1]), task.judge(problem)
    assert judge((coef, intercept)) <= task.tolerance
    for nudge in 1e-3 * np.eye(len(coef)):
        assert judge((coef * (1 + nudge[:, None]), intercept)) > task.tolerance


def test_the_judge_of_a_tuned_penalty_fails_one_that_is_twice_the_best():
    task, problem = CASES["loo-tuned"].task, CASES["loo-tuned"].problem(tiny=True)
    route, judge = task.routes(problem)[0], task.judge(problem)
    best = route.solve(problem, route.settings[-1])
    assert judge(best) <= task.tolerance < judge(2 * best)


def test_the_gap_bounds_the_excess_of_the_objective():
    problem = CASES["net-tall"].problem(tiny=True)
    X, y, l1, l2 = problem.X, problem.y, problem.l1[50:51], problem.l2[50:51]
    judge = accuracy.duality_gap(type(problem)(X, y, l1, l2))
    best = ElasticNet((l1 + l2)[0] / len(y), tol=1e-14).fit(X, y)

    def objective(params):
        coef, residual = params[:-1], y - X @ params[:-1] - params[-1]
        return (residual @ residual + l2[0] * coef @ coef) / 2 + l1[0] * np.abs(coef).sum()

    optimum = np.append(best.coef_, best.intercept_)
    for params in optimum + 0.01 * np.eye(len(optimum)):
        excess = (objective(params) - objective(optimum)) / (len(y) * y.var() / 2)
        assert 0 < excess <= judge((params[None, :-1], params[-1:])) + 1e-12


def measure(solve, settings=(None,)):
    route = Route("a library", "a route", solve, settings)
    return peers.measure(route, "real", "warm-up", abs, tolerance=1e-6, limit=60, duration=0)


def test_a_peer_is_timed_at_the_loosest_setting_that_is_accurate():
    result = measure(lambda problem, setting: setting, (1e-3, 1e-7, 1e-9))
    assert (result["outcome"], result["setting"]) == ("ok", 1e-7)


@pytest.mark.parametrize("error", [1e-3, np.nan])
def test_a_wrong_peer_is_not_ranked(error):
    result = measure(lambda problem, setting: error)
    assert result["outcome"] == "inaccurate"
    assert report.fastest_peer({"peers": [result | {"ranked": True}]}) is None


def test_missing_and_slow_peers_are_shown_as_such():
    absent = external.Interpreter("no such program", "run_adelie.py")
    problem = CASES["lasso-tall"].problem(tiny=True)
    assert measure(lambda *_: absent(problem, 1e-7)) == {"outcome": "missing"}
    slow = measure(lambda problem, _: problem == "real" and signal.raise_signal(signal.SIGALRM))
    assert slow == {"outcome": "timed out", "limit": 60}

    def wrapped(problem, setting):
        if problem == "real":
            raise SystemError from stopwatch.OutOfTime()

    assert measure(wrapped) == slow


def test_a_slow_spell_falls_on_both_contestants():
    slowness = iter([3] * stopwatch.TURNS + [1] * stopwatch.TURNS)
    timers = [lambda _: 1 * next(slowness), lambda _: 2 * next(slowness)]
    assert stopwatch.take_turns(timers, 0) == [1, 2]


def test_the_command_updates_only_the_chosen_cases_and_the_marked_part_of_the_page(tmp_path):
    results, page = tmp_path / "results.json", tmp_path / "page.md"
    page.write_text(f"Before\n{report.START}\nstale\n{report.END}\nAfter\n")
    options = ["--size=tiny", f"--results={results}", f"--page={page}"]
    assert main(["loo-digits", *options]) == 0
    first = json.loads(results.read_text())["cases"]
    assert main(["stream", *options]) == 0

    cases = json.loads(results.read_text())["cases"]
    assert list(cases) == ["loo-digits", "stream"]
    assert cases["loo-digits"] == first["loo-digits"]
    text = page.read_text()
    assert text.startswith("Before\n")
    assert text.endswith("After\n")
    assert "stale" not in text
    assert "| Ridge leave-one-out, digits, 1,797 × 64 |" in text
    assert "| Streamed least squares, 200,000 × 50 |" in text
    assert "digits" in page.with_suffix(".svg").read_text()
