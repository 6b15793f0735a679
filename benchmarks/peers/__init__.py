"""The peers' routes to each answer, and how a route is measured.

A route is a function of a problem and a setting. It imports its library when called, so a
library that is not installed is reported and stops nothing.
"""

import functools
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from benchmarks.stopwatch import OutOfTime, best_time, timed


class Route(NamedTuple):
    library: str
    name: str
    solve: Callable
    settings: tuple = (None,)  # Tolerances, loosest first.
    ranked: bool = True  # False for a route that is shown only for comparison.


def in_folds(routes):
    """Each ranked route to a path on every training set, giving the held-out squared errors."""

    def validate(solve, problem, setting):
        total = 0
        for train, held in problem.folds():
            coef, intercept = solve(train, setting)
            total += np.square(problem.y[held, None] - problem.X[held] @ coef.T - intercept).sum(0)
        return total / len(problem.y)

    ranked = [route for route in routes if route.ranked]
    return [route._replace(solve=functools.partial(validate, route.solve)) for route in ranked]


def measure(route, problem, warm_up, judge, *, tolerance, limit, duration):
    """Time a route at its loosest setting whose answer is within the tolerance."""
    with warnings.catch_warnings(action="ignore"):  # Convergence is for the judge to decide.
        try:
            route.solve(warm_up, route.settings[0])
        except ModuleNotFoundError:
            return {"outcome": "missing"}
        for setting in route.settings:
            call = functools.partial(route.solve, problem, setting)
            try:
                answer, seconds = timed(call, limit)
            except OutOfTime:
                return {"outcome": "timed out", "limit": limit}
            error = float(judge(answer))
            if error <= tolerance:
                if seconds < 4 * duration:  # A long call gains little from warm caches.
                    seconds = min(seconds, best_time(call, duration))
                return {"outcome": "ok", "seconds": seconds, "error": error, "setting": setting}
    return {"outcome": "inaccurate", "seconds": seconds, "error": error, "setting": setting}


def again(route, problem, setting, duration):
    """The time of a route that has passed at this setting."""
    with warnings.catch_warnings(action="ignore"):
        return best_time(functools.partial(route.solve, problem, setting), duration)
