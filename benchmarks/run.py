"""Run one case: measure jaxreg and the peers, and judge every answer."""

import importlib
import multiprocessing
import traceback
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from benchmarks import peers
from benchmarks.problems import Problem

FLOAT32_TOLERANCE = 1e-3
_LOOPED_PROBLEMS = 1_000
_JUDGED_PENALTIES = 500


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

    ways, extras = probe(
        "speed",
        case.task.ours,
        problem.arrays,
        size.duration,
        every_way=case.every_way,
        beside_gram=case.beside_gram,
    )
    judge = _judge(case.task, problem)
    for name, way in ways.items():
        answer, status = way.pop("result")
        way["error"], way["status_ok"] = float(judge(answer)), not np.any(status)
        tolerance = FLOAT32_TOLERANCE if name == "float32" else case.task.tolerance
        way["outcome"] = "ok" if way["error"] <= tolerance else "inaccurate"
    ok = all(way["outcome"] == "ok" for way in ways.values())
    rivals = [] if case.table == "growth" else _measure_peers(case, problem, judge, size)
    return record | extras | {"ok": ok, "jaxreg": ways, "peers": rivals}


def probe(name, *args, **options):
    """Call a function of probes.py in a fresh process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_probe, name, *args, **options).result()


def _probe(name, *args, **options):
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


def _measure_peers(case, problem, judge, size):
    share = 1.0
    if problem.X.ndim == 3:  # A loop's time is proportional to its length.
        whole, problem = len(problem.y), problem[:_LOOPED_PROBLEMS]
        share, judge = len(problem.y) / whole, _judge(case.task, problem)
    warm_up, limit, results = case.problem(tiny=True), size.patience, []
    for route in case.task.routes(problem):
        options = {"tolerance": case.task.tolerance, "limit": limit, "duration": size.duration}
        try:
            result = peers.measure(route, problem, warm_up, judge, **options)
        except Exception:
            traceback.print_exc()
            result = {"outcome": "failed"}
        if result["outcome"] == "ok" and route.ranked:
            # Whatever takes longer than this cannot be the fastest.
            limit = min(limit, max(1.0, 1.5 * result["seconds"]))
        result |= {key: result[key] / share for key in ("seconds", "limit") if key in result}
        results.append({"library": route.library, "route": route.name, "ranked": route.ranked})
        results[-1] |= result
    return results
