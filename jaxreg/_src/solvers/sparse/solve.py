"""The LASSO and the elastic net for many penalties: a fast pass, a certificate, and repairs.

The fast pass is the homotopy for the LASSO, greedy pivots for one wide fit, and proximal gradient
or a walk of pivots for the elastic net. Any lane whose certificate fails is finished by the
active-set method.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxreg._src.device import on_cpu
from jaxreg._src.linalg import symmetric
from jaxreg._src.linalg.blocks import shard_count
from jaxreg._src.linalg.design import (
    Design,
    Moments,
    column_moments,
    gram_moments,
    residual_squares,
)
from jaxreg._src.linalg.floats import epsilon
from jaxreg._src.linalg.lanes import select, when
from jaxreg._src.solvers.batching import by_shape, sweepable
from jaxreg._src.solvers.pieces import each_lane, lanes_in_pieces, lanes_that_fit
from jaxreg._src.solvers.solution import Limits, Solution, blank_solution
from jaxreg._src.solvers.sparse import (
    homotopy,
    moves,
    net_path,
    proximal,
    repair,
    screening,
    stages,
    stretches,
    wide_fit,
    wide_net,
    wide_path,
)
from jaxreg._src.solvers.sparse.problem import Point, Problem
from jaxreg._src.solvers.sparse.support import solve_on
from jaxreg._src.solvers.turns import in_turn
from jaxreg._src.status import Status

# Up to this many columns, the Gram matrix costs no more than a few passes over X.
_FEW_COLUMNS = 200
# Up to this n·p², it costs less than the rounds that would screen the columns.
_CHEAP_GRAM = 2**27
_SMALL_PROBLEM = 10_000
# With the Gram matrix, a Newton step costs little but its factorisation.
_NEWTON_OVERHEAD = 1


class Lanes(NamedTuple):
    """Penalties, `(k,)` or `(k, p)`, and starting coefficients `(k, p)`, in the user's units."""

    l1: Array
    l2: Array | None
    start: Array | None

    @property
    def from_zero(self) -> bool:
        """Whether this is a LASSO with no start, whose columns can be admitted one at a time."""
        return self.start is None and self.l2 is None


def wants_gram(design: Design, *, reused: bool) -> bool:
    """Whether the Gram matrix is worth forming: not for wide data, nor for one large fit."""
    n, p = design.shape
    pays = reused or n * p * p <= _CHEAP_GRAM or shard_count(design.rows.X) > 1
    return p <= _FEW_COLUMNS or (p <= n and pays)


def _shared_gram(design: Design, known: Moments | None, reused: bool) -> Moments | None:
    """Several targets share the Gram matrix. Without one, they have nothing to gain."""
    return known or (gram_moments(design) if wants_gram(design, reused=reused) else None)


def _reduces_first(varies: tuple[Any, ...]) -> bool:
    """Whether a batch shares its Gram matrix, or is on a device that makes many at once."""
    rows = varies[0].rows
    return not (rows.X or rows.weights) or not on_cpu()


def _problems_per_batch(p: int) -> int | None:
    """Small problems are solved side by side, and large ones one after another."""
    return 2**15 // (p * p + 16) + 1 if p <= 64 else None


def _solve(data: tuple[Design, Moments | None, Limits], lanes: Lanes, *, many: bool) -> Solution:
    design, moments, limits = data
    n, p = design.shape
    # Small problems are reduced batch by batch, in the cache.
    if many and (n * p > _SMALL_PROBLEM or _problems_per_batch(p) is None):
        moments = _shared_gram(design, moments, reused=True)
    return in_turn(_solve_problem, _problems_per_batch(p))(design, moments, limits, lanes)


def _solve_problem(design: Design, known: Moments | None, limits: Limits, lanes: Lanes) -> Solution:
    (n, p), dtype = design.shape, lanes.l1.dtype
    moments = _shared_gram(design, known, reused=len(lanes.l1) > 1) or column_moments(design)
    tol = (1e-8 if epsilon(lanes.l1) < 1e-10 else 1e-4) if limits.tol is None else limits.tol
    max_steps = 2000 + 20 * min(n, p) if limits.max_steps is None else limits.max_steps
    problem = Problem(design, moments, jnp.asarray(tol, dtype), jnp.asarray(max_steps, jnp.int32))
    if moments.gram is None:
        return _solve_lanes(problem, lanes)
    # Each piece walks the path from its top, which costs about as much as p lanes do.
    limit = max(lanes_that_fit(design.rows.X, (5 if lanes.from_zero else 10) * p), p)
    return lanes_in_pieces(_solve_lanes, problem, lanes, limit)


def _solve_lanes(problem: Problem, lanes: Lanes) -> Solution:
    design, moments = problem.design, problem.moments
    l1 = _per_feature(lanes.l1) / design.y_units.unit / design.x_units.unit
    l2 = _standard_l2(design, lanes.l2, l1)
    live = jnp.all((l1 >= 0) & (l2 >= 0) & jnp.isfinite(l2), axis=1) & moments.finite
    l1 = jnp.minimum(l1, homotopy.unbounded(l1))

    points = _fast_pass(problem, lanes, l1, l2, live)
    # Pivots seldom fail, and nor does one screened fit, which can turn to them.
    is_rare = lanes.from_zero or (moments.gram is None and len(l1) == 1)
    newton = partial(solve_on, design, moments, is_sparse=lanes.from_zero, is_rare=is_rare)
    coef, rss, steps, gap, solved = repair.certified(problem, points, l1, l2, live, newton)
    if moments.gram is not None:
        cancels = rss < epsilon(rss) ** 0.25 * (moments.target + jnp.square(coef) @ moments.norms)
        rss = when(live & cancels, lambda: residual_squares(design, coef), rss)
    solved &= ~problem.drowns(coef, l1, l2)
    return Solution(
        design.to_user(coef),
        design.intercept_of(coef),
        jnp.sqrt(rss / design.total) * design.y_units.unit,
        steps,
        gap,
        jnp.where(solved, jnp.int32(Status.OK), jnp.int32(Status.MAX_STEPS)),
    )


def _per_feature(penalty: Array) -> Array:
    return penalty if penalty.ndim == 2 else penalty[:, None]


def _standard_l2(design: Design, l2: Array | None, like: Array) -> Array:
    if l2 is None:
        return jnp.zeros_like(like)
    l2 = _per_feature(l2) / design.x_units.unit / design.x_units.unit
    return jnp.minimum(l2, homotopy.unbounded(l2))


def _fast_pass(problem: Problem, lanes: Lanes, l1: Array, l2: Array, live: Array) -> Point:
    design, gram = problem.design, problem.moments.gram
    n, p = design.shape
    if lanes.from_zero and (gram is not None or n < p):
        wide = wide_fit.solve if len(l1) == 1 else wide_path.follow
        return _by_pivots(wide if gram is None else _whole_path, problem, lanes, live)
    descend = partial(_descend_on_gram, problem)
    if gram is None:
        descend = partial(screening.descend, problem, has_ridge=lanes.l2 is not None)
    zero = jnp.zeros(len(l1), jnp.int32)
    if lanes.start is not None:
        coef = jnp.where(problem.moments.norms > 0, design.to_standard(lanes.start), 0)
        return descend(l1, l2, live, problem.evaluate(coef, zero))
    if gram is None and n < p and len(l1) == 1:
        sparse = live & ~stages.keeps_too_many(problem, l1[0], l2[0])
        point = _by_pivots(partial(wide_fit.solve, l2=l2[0]), problem, lanes, sparse)
        pending = live & ~problem.certify(point, l1, l2)[1]
        return screening.descend(problem, l1, l2, pending, point, has_ridge=True, is_dense=True)
    origin = problem.origin()

    def in_stretches(live: Array, start: Point = origin) -> Point:
        # Without the Gram matrix, a shorter stretch also screens out more columns.
        return stretches.follow(
            descend, l1, l2, live, start.repeated(len(l1)), 25 if gram is None else 50
        )

    walker = wide_net if gram is None else net_path
    if lanes.l2 is None or not walker.serves(problem, len(l1)):
        return in_stretches(live)
    route = net_path.plan(_per_feature(lanes.l1), _per_feature(lanes.l2), live)
    if gram is None:
        return wide_net.follow_or(in_stretches, problem, l1, l2, route)
    return net_path.follow_or(in_stretches, problem, l1, l2, route)


def _by_pivots(
    walk: Callable[[Problem, Array, Array], Point], problem: Problem, lanes: Lanes, live: Array
) -> Point:
    """Call `walk(problem, weight, grid)` once for each group of proportional L1 penalties."""
    design = problem.design
    penalties = select(live, lanes.l1 / design.y_units.unit, jnp.full_like(lanes.l1, jnp.nan))
    return by_shape(
        lambda shape, grid: walk(problem, shape / design.x_units.unit, grid),
        penalties,
        design.shape[1],
    )


def _descend_on_gram(problem: Problem, l1: Array, l2: Array, live: Array, start: Point) -> Point:
    newton = moves.newton_cost(_NEWTON_OVERHEAD, *l1.shape)
    return moves.descend(proximal.method, newton, problem, l1, l2, live, start)[0]


def _whole_path(problem: Problem, weight: Array, grid: Array) -> Point:
    gram, _, cross, _ = problem.moments
    assert gram is not None
    correlations, scale = symmetric.equilibrate(gram)
    start = homotopy.begin(correlations, cross * scale)
    weight = jnp.where(scale > 0, weight * scale, 1)
    budget = problem.max_steps - problem.max_steps // 4
    path = homotopy.follow(start, weight, grid, problem.resolution, budget)
    return problem.from_gram(path.coef * scale, path.steps)


def _inverse(
    data: tuple[Design, Moments | None], lanes: tuple[Array, Array | None, Array], *, many: bool
) -> Array:
    (design, known), (supports, l2, vectors) = data, lanes
    reused = many or len(vectors) > 1
    moments, unit = _shared_gram(design, known, reused), design.x_units.unit

    def solve_lanes(design: Design, known: Moments | None, *lanes: Array) -> Array:
        moments = known or column_moments(design)
        return each_lane(lambda lane: solve_on(design, moments, *lane), lanes, design.rows.X)

    solve_all = in_turn(solve_lanes, _problems_per_batch(len(unit)))
    l2 = _standard_l2(design, l2, vectors)
    return solve_all(design, moments, supports, l2, vectors / unit) / unit


solve = sweepable(
    partial(_solve, many=False),
    partial(_solve, many=True),
    serves=_reduces_first,
    like=lambda data, lanes: blank_solution(data[0], len(lanes.l1)),
)
"""`solve((design, moments, limits), lanes)`: the fit for each lane. The moments may be None."""

inverse = sweepable(
    partial(_inverse, many=False), partial(_inverse, many=True), serves=_reduces_first
)
"""`inverse((design, moments), (supports, l2, vectors))`: the inverse Hessian on each support."""
