"""The one way in which every contestant is timed."""

import contextlib
import math
import signal
import time

TURNS = 4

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
    except SystemError as error:  # numba wraps whatever a signal handler raises.
        cause = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        raise cause from None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def best_time(call, duration):
    """The least time of calls repeated for `duration` seconds. There is at least one."""
    times, stop = [], time.perf_counter() + duration
    while not times or time.perf_counter() < stop:
        times.append(timed(call)[1])
    return min(times)


def take_turns(timers, duration):
    """The least result of each `timer(duration)`, when they alternate in shares of that duration.

    A shared machine has slow spells of many seconds. This way they fall on every contestant.
    """
    least = [math.inf] * len(timers)
    for _ in range(TURNS):
        for index, timer in enumerate(timers):
            time.sleep(duration / 10)  # The last one's BLAS threads go on spinning for a while.
            least[index] = min(least[index], timer(duration / TURNS))
    return least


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
