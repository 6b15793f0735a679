"""An elastic-net sweep on wide data, one penalty after another on a working set of columns.

Under a weak ridge about as many columns are in use as there are rows, and steps take hundreds of
passes. Here each round swaps in the columns that are closest to entering, solves the next few lanes
by pivots, and checks them against every column with one product. Those that fail are solved again.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg.columns import column_maxima
from jaxreg._src.linalg.design import row_major
from jaxreg._src.linalg.floats import inverse_root, ratio
from jaxreg._src.linalg.lanes import lane_max, select, when
from jaxreg._src.linalg.ranking import largest
from jaxreg._src.solvers.pieces import may_loop
from jaxreg._src.solvers.sparse import net_path, warm_lasso, working_set
from jaxreg._src.solvers.sparse.net_path import Route, Walk
from jaxreg._src.solvers.sparse.problem import Point, Problem
from jaxreg._src.solvers.sparse.warm_lasso import Support
from jaxreg._src.solvers.sparse.working_set import WorkingSet

# Steps are quicker if the ridges are over this share of their columns' curvature. Under weaker
# ones, the columns in use seldom pass 1.4 for each row.
_STRONG_RIDGE, _ROOM = 0.03, 1.4
# On fewer rows than this, steps are so cheap that a weaker ridge is enough.
_MANY_ROWS = 256
# Rounds on up to this many columns are too quick to be worth compiling a smaller set for.
_QUICK_SET = 512
_LANES_PER_ROUND = 12
# Rounds in a row that solve no lane. A jump to the far end of a path takes about eight.
_PATIENCE = 16

Rival = Callable[[Array, Point], Point]
"""`rival(live, start)`, where all the lanes start from one point."""


class _Sweep(NamedTuple):
    features: Array  # Xᵀ, (p, n)
    y: Array
    scale: Array  # (p,), to about unit curvature
    l1: Array
    l2: Array
    order: Array


class _State(NamedTuple):
    working: WorkingSet
    support: Support
    anchor: Point  # the last answer, or the first that failed
    urgency: Array  # (p,): correlation over penalty, there or a round ahead
    pending: Array
    stride: Array  # lanes allowed in a round
    idle: Array
    points: Point
    solved: Array


def serves(problem: Problem, lanes: int) -> bool:
    """Whether to compile this. A large set of nearly all the columns is no quicker than steps."""
    n, p = problem.design.shape
    is_wide = n < p and (p > 2 * n or p <= 2 * _QUICK_SET)
    return is_wide and lanes > 1 and may_loop(problem.design.rows.X)


def follow_or(rival: Rival, problem: Problem, l1: Array, l2: Array, route: Route) -> Point:
    """Solve the live lanes of `l1` and `l2`, both `(k, p)`, or leave some or all to the rival."""
    n, origin = problem.design.shape[0], problem.origin()
    strong = _STRONG_RIDGE * min(max(n / _MANY_ROWS, 1 / 4), 1) * problem.moments.norms
    pays = 2 * jnp.sum(route.least(l2) < strong) > n

    def follow() -> tuple[Point, Array, Point]:
        points, solved = _follow(problem, l1, l2, route._replace(live=route.live & pays))
        densest = jnp.argmax(solved * jnp.count_nonzero(points.coef, axis=1))
        best = Point(*(leaf[densest] for leaf in points))._replace(steps=origin.steps)
        return points, solved, select(solved[densest], best, origin)

    def skip() -> tuple[Point, Array, Point]:
        return origin.repeated(len(l1)), jnp.zeros_like(route.live), origin

    # Unlike `when`, this makes only the chosen side's points, which are as large as the results.
    points, solved, start = lax.cond(lane_max(pays), follow, skip)
    left = route.live & ~solved
    return when(left, lambda: rival(left, start), points)


def _follow(problem: Problem, l1: Array, l2: Array, route: Route) -> tuple[Point, Array]:
    """The points, and which of them are solved."""
    (n, p), norms = problem.design.shape, problem.moments.norms
    X, y = problem.design.block(problem.design.rows)
    scale = inverse_root(jnp.where(norms > 0, norms + route.least(l2), 0))
    sweep = _Sweep(row_major(X.T), y, scale, l1, l2, route.order)

    anchor = problem.origin()
    empty = working_set.empty(y), Support(*[y[:0]] * len(Support._fields))
    urgency, false = _pressure(anchor.correlation, l1[route.order[0]]), jnp.zeros_like(route.live)
    stride = jnp.int32(min(len(l1), _LANES_PER_ROUND))
    state = _State(
        *empty, anchor, urgency, route.live, stride, jnp.int32(0), anchor.repeated(len(l1)), false
    )

    *smaller, last = working_set.capacities(min(int(_ROOM * n), p), p)
    for capacity, intake in [*smaller[-1:], last] if last[0] > _QUICK_SET else [last]:
        is_last, extra = capacity == last[0], capacity - len(state.working.ids)

        def has_work(state: _State, most: int = capacity - intake * (not is_last)) -> Array:
            fits = jnp.count_nonzero(state.support.signs) <= most
            return state.pending.any() & fits & (state.idle < _PATIENCE)

        state = state._replace(
            working=working_set.grow(state.working, capacity, p),
            support=Support(*(jnp.pad(leaf, (0, extra)) for leaf in state.support)),
        )
        state = lax.while_loop(has_work, partial(_round, problem, sweep, intake, is_last), state)
    return state.points, state.solved


def _round(problem: Problem, sweep: _Sweep, intake: int, is_last: bool, state: _State) -> _State:
    k, room = len(sweep.order), len(state.working.ids) - intake
    has_room = jnp.count_nonzero(state.support.signs) <= room
    working = when(has_room, partial(_swap, sweep, state, intake), state.working)

    lanes = sweep.order[largest(state.pending[sweep.order], min(k, _LANES_PER_ROUND))]
    l1, l2 = sweep.l1[lanes], sweep.l2[lanes]
    walk, count = _walk(problem, sweep, state._replace(working=working), l1, l2, intake)
    support, coefs = walk.solver.support, walk.answers(problem.resolution)

    residuals = sweep.y - ratio(coefs, walk.solver.scale) @ working.rows
    found = Point(
        jnp.zeros_like(l1).at[:, working.ids].set(coefs, mode="drop"),
        working_set.correlations(sweep.features, residuals),
        jnp.square(residuals).sum(axis=1),
        state.points.steps[lanes] + walk.steps,
    )
    tried, last = jnp.arange(len(lanes)) < count, count - 1
    # Unlike damped pivots, the rival gives equal columns equal shares however slight the ridge.
    damped = warm_lasso.is_damped(
        walk.solver, *map(jax.vmap(working.taken), (l2, problem.tol * l1))
    )
    declined = tried & damped & l2.any(axis=1)
    passed = tried & ~declined & problem.certify(found, l1, l2)[1]
    failed = tried & ~declined & ~passed

    pending = state.pending.at[lanes].min(~passed & ~declined)
    pending &= state.points.steps.at[lanes].set(found.steps) < problem.step_limit // 2
    is_full = is_last & (jnp.count_nonzero(support.signs) > room)
    pending &= ~((is_full | declined[last]) & _as_dense_as(sweep, lanes[last]))
    # Far lanes that keep failing would crowd out the columns that the nearest one needs.
    stride = jnp.where(failed.any(), 1 + passed.sum(dtype=jnp.int32), 2 * count)
    rows = jnp.where(tried, lanes, k)
    return _State(
        working._replace(matrix=walk.solver.swept.whole(support.diagonal)),
        support,
        Point(*(leaf[jnp.where(failed.any(), jnp.argmax(failed), last)] for leaf in found)),
        _urgency(state.anchor.correlation, found.correlation, l1, failed, last),
        pending,
        jnp.clip(stride, 1, len(lanes)),
        jnp.where(passed.any(), 0, state.idle + 1),
        jax.tree.map(lambda old, new: old.at[rows].set(new, mode="drop"), state.points, found),
        state.solved.at[rows].set(passed, mode="drop"),
    )


def _pressure(correlation: Array, l1: Array) -> Array:
    """Above one where a column should be active."""
    return jnp.minimum(ratio(jnp.abs(correlation), l1), 1e20)


def _urgency(before: Array, correlations: Array, l1: Array, failed: Array, last: Array) -> Array:
    """The columns that were missed come first, and then those closest to entering."""
    # The next round is expected to go most of the way that this one did.
    here = correlations[last]
    expected = jnp.maximum(jnp.abs(here), jnp.abs(here + 0.8 * (here - before)))
    missed = column_maxima(jnp.where(failed[:, None], _pressure(correlations, l1), 0))
    return jnp.where(missed > 1, 4 * missed, _pressure(expected, l1[last]))


def _as_dense_as(sweep: _Sweep, lane: Array) -> Array:
    """The lanes whose `l1` is no larger than this one's, and whose ridge is no less a part."""
    l1, l2 = sweep.l1.sum(axis=1), sweep.l2.sum(axis=1)
    share = ratio(l2, l1 + l2)
    return (l1 <= l1[lane]) & (share >= 0.99 * share[lane])


def _swap(sweep: _Sweep, state: _State, intake: int) -> WorkingSet:
    """Moves are measured from the anchor, so its columns stay."""
    urgency = jnp.where(state.anchor.coef != 0, jnp.inf, state.urgency)
    fetch = partial(working_set.fetch, sweep.features, sweep.scale)
    active = state.support.signs != 0
    return working_set.swap(state.working, urgency, intake, fetch, active=active)


def _walk(
    problem: Problem, sweep: _Sweep, state: _State, l1: Array, l2: Array, intake: int
) -> tuple[Walk, Array]:
    """Solve these lanes in turn, until half as many columns have entered as were taken in."""
    taken, before = state.working.taken, state.support.signs != 0
    l1, l2 = jax.vmap(taken)(l1), jax.vmap(taken)(l2)
    most = jnp.minimum(state.pending.sum(), state.stride)
    # From the anchor, rounding in the tableau spoils only the move, and a retry mends that.
    origin, pull = taken(state.anchor.coef), taken(state.anchor.correlation)
    moments = problem.moments._replace(norms=taken(problem.moments.norms), cross=pull)
    part = problem._replace(moments=moments, max_steps=problem.max_steps // 2)

    def going(now: tuple[Walk, Array]) -> Array:
        entered = jnp.sum((now[0].solver.support.signs != 0) & ~before)
        return (now[1] < most) & (2 * entered < intake)

    def take_turn(now: tuple[Walk, Array]) -> tuple[Walk, Array]:
        return net_path.take_turn(part, origin, l1, l2, *now), now[1] + 1

    solver = warm_lasso.resume(state.working.matrix, taken(sweep.scale), state.support)
    return lax.while_loop(going, take_turn, (net_path.begin(solver, origin, len(l1)), jnp.int32(0)))
