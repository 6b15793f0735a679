"""Proximal gradient for every penalty of an elastic-net sweep at once.

When `l2` moves with `l1` the path is not piecewise linear, so the homotopy does not apply. Here a
step for all lanes is one product with the Gram matrix. Its length is Barzilai and Borwein's: the
inverse of the curvature along the last move, which needs half the steps of FISTA's momentum. The
objective may rise on the way, so only the certificate says whether a lane is solved.

Columns that share a common factor have one eigenvalue far above the rest, which would keep every
step short. So that direction is treated exactly: the steps are in a metric that is diagonal plus
rank one (Becker and Fadili, 2012).
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg import symmetric
from jaxreg._src.linalg.eigenvalue import leading_factor
from jaxreg._src.linalg.floats import inverse_root
from jaxreg._src.linalg.lanes import select
from jaxreg._src.solvers.sparse.problem import Point, Problem

_STEPS_PER_CHECK = 8
# Past this the problem is ill-conditioned, and Newton steps on the support are the cheaper way.
_MAX_STEPS = 1000


class _Iterate(NamedTuple):
    coef: Array
    correlation: Array
    length: Array  # of the next step, (k, 1)


class _State(NamedTuple):
    point: Point
    length: Array
    pending: Array


def soft_threshold(value: Array, threshold: Array) -> Array:
    """The proximal map of the L1 norm."""
    return value - jnp.clip(value, -threshold, threshold)


def step_limit(problem: Problem) -> Array:
    """The most proximal steps for one problem. The rest of its budget is for Newton steps."""
    return jnp.minimum(problem.max_steps // 2, _MAX_STEPS)


def descend(problem: Problem, l1: Array, l2: Array, live: Array, start: Point) -> Point:
    """Approach the solution for each row of `l1` and `l2`, both `(k, p)`."""
    gram, norms, _, target = problem.moments
    assert gram is not None
    # Between checks the correlations are only updated, for which float32 is enough and is twice
    # as fast. Its range is kept by scaling the columns and y to unit norm.
    correlations = symmetric.equilibrate(gram)[0]
    rough = correlations.astype(jnp.float32)
    shrink, grow = jnp.sqrt(norms) * inverse_root(target), jnp.sqrt(norms) * jnp.sqrt(target)
    factor = leading_factor(correlations) * jnp.sqrt(norms)
    metric = jnp.square(inverse_root(jnp.maximum(norms - factor * factor, norms / 1000) + l2))
    limit = step_limit(problem)

    def step(_: Array, old: _Iterate) -> _Iterate:
        slope = old.correlation - l2 * old.coef
        coef = _proximal_step(old.coef, slope, l1, old.length * metric, factor)
        move = coef - old.coef
        change = ((move * shrink).astype(rough.dtype) @ rough).astype(gram.dtype) * grow
        bend = jnp.where(move == 0, 0, change + l2 * move - jnp.outer(move @ factor, factor))
        length = jnp.vecdot(move, bend) / jnp.vecdot(bend, bend * metric)
        return _Iterate(coef, old.correlation - change, jnp.where(length > 0, length, 1)[:, None])

    def run(state: _State) -> _State:
        point, length, pending = state
        count = jnp.minimum(_STEPS_PER_CHECK, limit - point.steps.max())
        moved = lax.fori_loop(
            jnp.int32(0), count, step, _Iterate(point.coef, point.correlation, length)
        )
        # A solved lane stands still: its next moves would be rounding, and so would their lengths.
        coef = select(pending, moved.coef, point.coef)
        point = problem.from_gram(coef, point.steps + count * pending)
        return _State(point, moved.length, pending & ~problem.certify(point, l1, l2)[1])

    def worthwhile(state: _State) -> Array:
        """Whether less has been spent than Newton steps would cost for the lanes that remain."""
        k, p = l1.shape
        allowance = state.pending.sum() * (16 + 4 * p // k)
        steps = state.point.steps
        return (jnp.max(steps - start.steps) < allowance) & (steps.max() < limit)

    first = _State(start, jnp.full_like(l1[:, :1], 0.5), live)
    return lax.while_loop(worthwhile, run, first).point


def _proximal_step(coef: Array, slope: Array, l1: Array, rate: Array, factor: Array) -> Array:
    """The step under the curvature `diag(1 / rate) + factor factorᵀ`.

    Given `along = factor · move` it is a soft threshold. That number is found for the signs as they
    are, and corrected by one Newton step; more of them save no proximal steps.
    """
    free, threshold, lever = coef + rate * slope, rate * l1, rate * factor
    kept = jnp.where(coef != 0, lever, 0)
    along = jnp.vecdot(kept, slope - l1 * jnp.sign(coef)) / (1 + kept @ factor)
    trial = soft_threshold(free - lever * along[:, None], threshold)
    along += ((trial - coef) @ factor - along) / (1 + jnp.where(trial != 0, lever, 0) @ factor)
    return soft_threshold(free - lever * along[:, None], threshold)
