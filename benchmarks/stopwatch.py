"""The one way in which every contestant is timed."""

import contextlib
import signal
import time

_excluded = []


class OutOfTime(BaseException):
    """A call passed its limit. Not an `Exception`, which a peer might catch."""


def timed(call, limit=0.0):
    """The result of `call()` and its seconds. A limit of zero is none."""
    _excluded.clear()
    previous = signal.signal(signal.SIGALRM, _interrupt)
    signal.setitimer(signal.ITIMER_REAL, limit)
    try:
        start = time.perf_counter()
        result = call()
        return result, time.perf_counter() - start - sum(_excluded)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def best_time(call, first, duration):
    """The least of `first` and of further calls, repeated for `duration` seconds."""
    times, stop = [first], time.perf_counter() + duration
    while time.perf_counter() < stop:
        times.append(timed(call)[1])
    return min(times)


@contextlib.contextmanager
def paused():
    """Leave a step out of the time and the limit, such as passing data to another process."""
    remaining, _ = signal.setitimer(signal.ITIMER_REAL, 0)
    start = time.perf_counter()
    yield
    _excluded.append(time.perf_counter() - start)
    signal.setitimer(signal.ITIMER_REAL, remaining)


def _interrupt(signum, frame):
    raise OutOfTime
