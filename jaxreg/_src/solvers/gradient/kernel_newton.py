"""Newton steps for wide data under a `Normal` prior, through an n × n system.

They need only the kernel `X diag(1 / l2) Xᵀ`. The rows' curvatures merely centre and rescale it, so
all the steps share one.

They are also the only way to settle the coefficients. Most directions leave every row's predictor
as it is, and along them a weak prior's slope is too slight for a diagonal metric to notice.
"""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg import symmetric
from jaxreg._src.linalg.columns import column_sums
from jaxreg._src.linalg.design import Design
from jaxreg._src.linalg.floats import epsilon, inverse_root, ratio
from jaxreg._src.linalg.kernel import row_products
from jaxreg._src.linalg.lanes import when
from jaxreg._src.solvers.gradient import newton
from jaxreg._src.solvers.gradient.metric import is_diagonal
from jaxreg._src.solvers.gradient.objective import Objective
from jaxreg._src.solvers.gradient.survey import Slope, Survey, measure
from jaxreg._src.solvers.turns import apart


class Run(NamedTuple):
    """Where some steps ended."""

    point: Array
    steps: Array
    settled: Array  # whether the last move of the coefficients was small


class _State(NamedTuple):
    run: Run
    dual: Array  # (n,): at the optimum, minus the rows' scores
    distance: Array  # of the last move
    going: Array


def serves(objective: Objective) -> bool:
    """Whether the data are wide and the prior is a ridge."""
    return objective.l1 is None and objective.l2 is not None and is_diagonal(objective)


def patience(objective: Objective) -> int:
    """How many steps L-BFGS gets first: about what the kernel and a few Newton steps cost."""
    return 40 + len(objective.y) // 32


def is_settled(objective: Objective, slope: Slope, here: Survey, tol: Array) -> Array:
    """Whether the prior's curvature alone shows that a Newton step would be small."""
    assert objective.l2 is not None
    root = jnp.sqrt(objective.l2)
    bound = jnp.linalg.norm(ratio(slope.pull, root)) * ratio(here.lengths, root).max()
    return _relative(bound, slope, here.lengths) <= jnp.sqrt(tol)


def approach(objective: Objective, here: Survey, design: Design, tol: Array, budget: Array) -> Run:
    """Step from a surveyed point, whose curvature weights the `design`."""
    start = Run(here.point, jnp.int32(0), jnp.array(False))
    return apart(_approach, objective.X, objective, start, design, here.lengths, tol, budget)


def _approach(
    objective: Objective, start: Run, design: Design, lengths: Array, tol: Array, budget: Array
) -> Run:
    def iterate() -> Run:
        scale = _prior_scales(objective, design)
        unweighted = dataclasses.replace(design, rows=design.rows._replace(weights=None))
        kernel = row_products(unweighted, scale)

        def step(old: _State) -> _State:
            slope = measure(objective, old.run.point)
            move, dual = _move(objective, slope, kernel, scale * scale, old.dual)
            point, length, gains = newton.take(objective, slope, move, tol)
            distance = _relative(jnp.linalg.norm(move * lengths), slope, lengths)
            run = Run(point, old.run.steps + 1, distance <= jnp.sqrt(tol))
            # The objective cannot see every move, so the steps go on until they stop shrinking.
            closing = (distance > tol**0.75) & ((distance < old.distance) | ~run.settled)
            going = (gains | closing) & (length > 0) & (run.steps < budget)
            return _State(run, old.dual + length * (dual - old.dual), distance, going)

        state = _State(start, jnp.zeros_like(objective.y), tol + jnp.inf, budget > 0)
        return lax.while_loop(lambda state: state.going, step, state).run

    return when(budget > 0, iterate, start)


def _relative(distance: Array, slope: Slope, lengths: Array) -> Array:
    """A move times the columns' lengths is its effect on rows like these that were not fitted."""
    return ratio(distance, slope.size + jnp.linalg.norm(slope.point[:-1] * lengths))


def _prior_scales(objective: Objective, design: Design) -> Array:
    """In standard units, and lowered for free or vast columns, which would swamp the kernel.

    That only shortens the steps a little, since the slope stays the true one.
    """
    assert objective.l2 is not None
    n, unit = len(objective.y), objective.unit
    precision = objective.l2 / unit / unit
    squares = column_sums(objective.X, lambda X: jnp.square(X / unit))[0] * (design.total / n)
    parts = jnp.where(precision > 0, squares / precision, 0)  # Each column's, in the system.
    # The n largest parts fill the system. XLA's `top_k` is much faster in float32.
    usual = parts[lax.top_k(jnp.log(parts).astype(jnp.float32), n)[1][-1]]
    return inverse_root(jnp.maximum(precision, squares * epsilon(parts) ** 0.4 / (1 + n * usual)))


def _move(
    objective: Objective, slope: Slope, kernel: Array, variance: Array, dual: Array
) -> tuple[Array, Array]:
    """The move of the coefficients to the minimum of the local model, and the dual there.

    Any `dual` gives the same move. But under a weak prior the two terms of Woodbury's formula all
    but cancel, and the closer it is to the last one, the smaller they both are.
    """
    assert objective.l2 is not None
    design, X, unit = slope.design, objective.X, objective.unit
    curvature, mean = design.rows.weights_or_ones, design.x_units.shift
    shares, root = curvature / design.total * design.intercept, jnp.sqrt(curvature)

    def on_columns(rows: Array) -> Array:
        return rows @ X - rows.sum() * mean

    def divided(pull: Array) -> Array:
        return variance * (pull / unit) / unit

    along = kernel @ shares
    # Centring leaves nothing along the constant vector, which is filled back in.
    level = along @ shares + jnp.diagonal(kernel) @ shares / len(root)
    system = symmetric.rescale(kernel - along[:, None] - (along - level), root)
    damping = 16 * epsilon(root) * jnp.diagonal(system)
    lower = symmetric.cholesky(system + jnp.diag(1 + damping))

    dual = jnp.where(curvature > 0, dual, 0)
    stray = divided(objective.l2 * slope.point[:-1] - on_columns(dual))
    mismatch = slope.scores + dual
    rhs = root * (X @ stray - mean @ stray) - ratio(mismatch - shares * mismatch.sum(), root)
    change = root * symmetric.cholesky_solve(lower, rhs[None])[0]
    return divided(on_columns(change)) - stray, dual + change
