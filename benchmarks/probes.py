"""Measurements of jaxreg. Each runs in a fresh process, with nothing compiled or cached."""

import contextlib
import functools
import threading
import time

import jax
import numpy as np
import psutil
from threadpoolctl import threadpool_limits

import jaxreg
from benchmarks import ours
from benchmarks.stopwatch import best_time, take_turns, timed
from jaxreg import likelihoods, priors

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_enable_compilation_cache", False)

_calls = {}  # What `speed` has timed, by name.


def device():
    return jax.devices()[0].device_kind


def speed(name, arrays, duration, *, every_way, beside_gram):
    """The answer and the time for each way of calling one of `ours`."""
    fn, ways = getattr(ours, name), {}

    def add(way, program, args, memory=None):
        _calls[way] = call = _blocking(program, args)
        result, first = timed(call)
        seconds = min(first, best_time(call, duration))
        ways[way] = {"result": jax.device_get(result), "seconds": seconds}
        ways[way] |= memory or {"first_seconds": first}

    jax.block_until_ready(jax.device_put(0.0))  # Starting the backend is not compiling.
    if fn is ours.lasso_estimator:  # It compiles for itself.
        add("jit", fn, arrays)
        return ways
    if every_way:
        add("numpy", fn, arrays)
    add("jit", *_compiled(fn, arrays))
    if every_way:
        with jax.enable_x64(False):
            add("float32", *_compiled(fn, arrays))
    if beside_gram:
        add("gram", *_compiled(ours.gram, arrays))
        add("blas_gram", lambda X: X.T @ X, arrays[:1])
    return ways


def again(way, duration):
    """The time of a call that `speed` has made in this process."""
    return best_time(_calls[way], duration)


def gradient(name, arrays, duration):
    """The cost of a fit and of its gradients, which are checked by central differences."""
    X, y, l1, l2 = jax.device_put(arrays)
    args = (l1 + l2)[0], X

    def loss(penalty, X, max_steps=10_000):
        fit = _DIFFERENTIATED[name](X, y, penalty, max_steps)
        return (fit.coef**2).sum() + fit.intercept

    value, by_penalty, by_both = (
        jax.jit(fn).lower(*args).compile()
        for fn in (loss, jax.value_and_grad(loss), jax.value_and_grad(loss, (0, 1)))
    )
    slope, (joint_slope, X_slope) = by_penalty(*args)[1], by_both(*args)[1]
    step, nudge = 1e-3 * args[0], 1e-2 * X_slope / np.linalg.norm(X_slope)
    changes = np.array([slope * step, joint_slope * step, (X_slope * nudge).sum()])
    along = value(args[0] + step, X) - value(args[0] - step, X)
    across = value(args[0], X + nudge) - value(args[0], X - nudge)
    result = {
        "error": float(np.abs(2 * changes / np.array([along, along, across]) - 1).max()),
        "bytes": _planned_bytes(by_penalty),
    }
    timers = [
        functools.partial(best_time, _blocking(fn, args)) for fn in (value, by_penalty, by_both)
    ]
    keys = "fit_seconds", "penalty_seconds", "both_seconds"
    result |= zip(keys, take_turns(timers, 2 * duration), strict=True)
    if name != "ridge_sweep":
        brief = jax.jit(jax.value_and_grad(functools.partial(loss, max_steps=100)))
        result["bytes_at_100_steps"] = _planned_bytes(brief.lower(*args).compile())
    return result


_DIFFERENTIATED = {
    "ridge_sweep": lambda X, y, l2, steps: jaxreg.ridge(X, y, l2),
    "lasso": lambda X, y, l1, steps: jaxreg.lasso(X, y, l1, max_steps=steps),
    "logistic": lambda X, y, l2, steps: jaxreg.fit(
        jaxreg.Model(likelihoods.Bernoulli(), priors.Normal(scale=l2**-0.5)), X, y, max_steps=steps
    ),
}


def stream(rows, columns=50, chunk_rows=50_000):
    """Pass generated rows through a float32 summary, beside NumPy's normal equations in float64."""
    rng = np.random.default_rng(0)
    truth = np.append(rng.standard_normal(columns), 3)
    design = np.ones((chunk_rows, columns + 1))
    summary, gram, cross, seconds = None, 0, 0, 0.0

    # More BLAS threads would go on spinning while JAX is timed.
    with _resident_bytes() as resident, jax.enable_x64(False), threadpool_limits(1):
        for _ in range(rows // chunk_rows):
            X = rng.integers(2**16, size=(chunk_rows, columns), dtype=np.uint16) * np.float32(
                2**-16
            )
            design[:, :-1] = X
            y = (design @ truth + rng.standard_normal(chunk_rows)).astype(np.float32)
            gram, cross = gram + design.T @ design, cross + y @ design

            start = time.perf_counter()
            chunk = jaxreg.summarize(X, y)
            summary = jax.block_until_ready(chunk if summary is None else summary.merge(chunk))
            seconds += time.perf_counter() - start
        fit = summary.fit(jaxreg.Model(likelihoods.Normal(scale=1.0)))

    expected = np.linalg.solve(gram, cross)
    error = np.abs(np.append(fit.coef, fit.intercept) - expected).max() / np.abs(expected).max()
    return {
        "shape": [rows, columns],
        "seconds": seconds,
        "resident_bytes": max(resident),
        "error": float(error),
    }


def _blocking(fn, args):
    return lambda: jax.block_until_ready(fn(*args))


def _compiled(fn, arrays):
    """The program, its arguments on the device, and the memory that it takes."""
    arrays = jax.block_until_ready(jax.device_put(arrays))
    program = jax.jit(fn).lower(*arrays).compile()
    with _resident_bytes() as resident:
        jax.block_until_ready(program(*arrays))
    memory = {"bytes": _planned_bytes(program), "resident_growth": max(resident) - resident[0]}
    memory["result_bytes"] = program.memory_analysis().output_size_in_bytes
    return program, arrays, memory


def _planned_bytes(program):
    """What the compiler allocates on the device beyond the arguments."""
    plan = program.memory_analysis()
    return plan.temp_size_in_bytes + plan.output_size_in_bytes


@contextlib.contextmanager
def _resident_bytes():
    """Samples of this process's memory, taken every few milliseconds."""
    process, done = psutil.Process(), threading.Event()
    samples = [process.memory_info().rss]

    def watch():
        while not done.wait(0.005):
            samples.append(process.memory_info().rss)

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield samples
    finally:
        done.set()
        thread.join()
