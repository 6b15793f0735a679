"""The verdict on each lane of a fast pass, and Newton steps for those that fail it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg.lanes import when
from jaxreg._src.linalg.ranking import largest
from jaxreg._src.solvers.sparse import active_set
from jaxreg._src.solvers.sparse.problem import Point, Problem


class Verdict(NamedTuple):
    """Each lane's coefficients, and their certificate."""

    coef: Array
    rss: Array
    steps: Array
    gap: Array
    solved: Array


def certified(
    problem: Problem, points: Point, l1: Array, l2: Array, live: Array, solve: active_set.Solve
) -> Verdict:
    """The points, once those that are live and unsolved have been finished."""
    verdict = Verdict(points.coef, points.rss, points.steps, *problem.certify(points, l1, l2))
    pending = live & ~verdict.solved
    return when(pending.any(), lambda: _repair(problem, verdict, l1, l2, pending, solve), verdict)


def _repair(
    problem: Problem, rough: Verdict, l1: Array, l2: Array, pending: Array, solve: active_set.Solve
) -> Verdict:
    """Finish the pending lanes from the largest penalty down, each helped by those before."""
    order = largest(l1.sum(axis=1), len(l1))
    queue = largest(pending[order], len(l1))

    def finish(turn: Array, now: Verdict) -> Verdict:
        lanes = order[jnp.maximum(queue[turn] - jnp.arange(3, dtype=jnp.int32), 0)]
        lane, (own, last, before) = lanes[0], now.coef[lanes]
        # The path is nearly straight, and going on along it saves a third of the steps.
        onward = jnp.where((2 * last - before) * last > 0, 2 * last - before, 0)
        starts = jnp.stack([own, last, onward, jnp.zeros_like(own)])
        values = problem.objective(starts, l1[lane], l2[lane])
        start = starts[jnp.argmin(jnp.where(jnp.isnan(values), jnp.inf, values))]
        point, gap, solved = active_set.finish(
            problem, l1[lane], l2[lane], start, now.steps[lane], solve
        )
        row = Verdict(point.coef, point.rss, point.steps, gap, solved)
        return jax.tree.map(lambda rows, new: rows.at[lane].set(new), now, row)  # type: ignore[no-any-return]

    return lax.fori_loop(jnp.int32(0), pending.sum(dtype=jnp.int32), finish, rough)  # type: ignore[no-any-return]
