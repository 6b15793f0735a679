"""Run one case: measure jaxreg and the peers, and judge every answer."""

import contextlib
import importlib
import multiprocessing
import pickle
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import peers
from benchmarks.problems import Problem
from benchmarks.stopwatch import take_turns

FLOAT32_TOLERANCE = 1e-3
_LOOPED_PROBLEMS = 1_000
_JUDGED_PENALTIES = 500
# A route that takes this many times as long as another cannot be the fastest.
_MARGIN = 1.5


def run_case(case, size, tiny):
    """The record of one case. Its `ok` says whether all of jaxreg's answers were right."""
    record = {"table": case.table, "title": case.title, "target": case.target, "base": case.base}
    if case.table == "stream":
        result = probe("stream", size.streamed_rows)
        return record | result | {"ok": result["error"] <= 1e-4}

    problem = case.problem(tiny)
    record |= {"shape": problem.X.shape, "penalties": problem.l1.shape[-1]}
    if case.table == "gradient":
        result = probe("gradient", case.task.ours, problem.arrays, size.duration)
        return record | result | {"ok": result["error"] <= 1e-3}

    with _fresh_process() as process:
        options = {"every_way": case.every_way, "beside_gram": case.beside_gram}
        ways = process("speed", case.task.ours, problem.arrays, size.duration, **options)
        judge = _judge(case.task, problem)
        rivals, close = ([], []) if case.table == "growth" else _peers(case, problem, judge, size)
        timers = [(way, partial(process, "again", name)) for name, way in ways.items()] + close
        times = take_turns([timer for _, timer in timers], size.duration)
    for (result, _), seconds in zip(timers, times, strict=True):
        result["seconds"] = min(result["seconds"], seconds)

    if case.beside_gram:
        record |= {f"{name}_seconds": ways.pop(name)["seconds"] for name in ("gram", "blas_gram")}
    for name, way in ways.items():
        answer, status = way.pop("result")
        way["error"], way["status_ok"] = float(judge(answer)), not np.any(status)
        tolerance = FLOAT32_TOLERANCE if name == "float32" else case.task.tolerance
        way["outcome"] = "ok" if way["error"] <= tolerance else "inaccurate"
    ok = all(way["outcome"] == "ok" for way in ways.values())
    return record | {"ok": ok, "jaxreg": ways, "peers": rivals}


def probe(name, *args, **options):
    """Call a function of probes.py in a fresh process."""
    with _fresh_process() as process:
        return process(name, *args, **options)


@contextlib.contextmanager
def _fresh_process():
    """Like `probe`, for several calls to one process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:

        def call(name, *args, **options):
            with tempfile.NamedTemporaryFile() as file:  # The pool's pipe takes twice as long.
                pickle.dump(args, file, protocol=5)
                file.flush()
                return pool.submit(_probe, name, Path(file.name), **options).result()

        yield call


def _probe(name, path, **options):
    with path.open("rb") as file:
        args = pickle.load(file)
    return getattr(importlib.import_module("benchmarks.probes"), name)(*args, **options)


def _judge(task, problem):
    """The task's judge, in float64. On a very fine grid it takes evenly spaced penalties."""
    every = max(problem.l1.shape[-1] // _JUDGED_PENALTIES, 1)
    if every > 1:
        problem = Problem(problem.X, problem.y, problem.l1[::every], problem.l2[::every])
    judge = task.judge(problem)

    def prepare(part):
        return np.asarray(part[::every] if every > 1 else part, float)

    return lambda answer: judge(
        tuple(map(prepare, answer)) if isinstance(answer, tuple) else prepare(answer)
    )


def _peers(case, problem, judge, size):
    """Each route's result, and a timer beside the result of any that may be the fastest."""
    share = 1.0
    if problem.X.ndim == 3:  # A loop's time is proportional to its length.
        whole, problem = len(problem.y), problem[:_LOOPED_PROBLEMS]
        share, judge = len(problem.y) / whole, _judge(case.task, problem)

    def time_again(route, setting, duration):
        return peers.again(route, problem, setting, duration) / share

    warm_up, limit, results, ranked = case.problem(tiny=True), size.patience, [], []
    for route in case.task.routes(problem):
        options = {"tolerance": case.task.tolerance, "limit": limit, "duration": size.duration}
        try:
            result = peers.measure(route, problem, warm_up, judge, **options)
        except Exception:
            traceback.print_exc()
            result = {"outcome": "failed"}
        result = {"library": route.library, "route": route.name, "ranked": route.ranked} | result
        if result["outcome"] == "ok" and route.ranked:
            limit = min(limit, max(1.0, _MARGIN * result["seconds"]))
            ranked.append((result, partial(time_again, route, result["setting"])))
        result |= {key: result[key] / share for key in ("seconds", "limit") if key in result}
        results.append(result)
    least = min((result["seconds"] for result, _ in ranked), default=0)
    return results, [pair for pair in ranked if pair[0]["seconds"] <= _MARGIN * least]
