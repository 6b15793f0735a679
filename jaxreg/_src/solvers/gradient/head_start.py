"""A head start for a large fit under a `Normal` prior, which often leaves nothing more to do.

Rounds of cheap steps run on a float32 copy of X. The slope is measured exactly between them, and
with the prior's curvature it certifies the answer. One fit scales its steps by the columns'
lengths, and so needs no Gram matrix unless they are collinear. A sweep shares one.
"""

import dataclasses
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg.blocks import Rows
from jaxreg._src.linalg.design import Design, Units, gram_moments
from jaxreg._src.linalg.lanes import when
from jaxreg._src.linalg.pencil import diagonalise
from jaxreg._src.solvers.batching import one_lane, sweepable
from jaxreg._src.solvers.gradient.objective import Objective
from jaxreg._src.solvers.gradient.rough_copy import RoughCopy, make_copy
from jaxreg._src.solvers.gradient.rough_steps import Axes, Round, descend
from jaxreg._src.solvers.gradient.solve import Outcome, tolerance
from jaxreg._src.solvers.gradient.survey import bound_by_prior, gains_by_bound, measure
from jaxreg._src.solvers.pieces import lanes_in_pieces, lanes_that_fit
from jaxreg._src.solvers.solution import Limits
from jaxreg._src.solvers.turns import in_turn
from jaxreg._src.status import Status

# Up to these, sparing Gram matrices gains too little for the time that this takes to compile.
_FEW_COLUMNS, _FEW_ELEMENTS = 256, 2**19

_Lanes = tuple[Array, Array]  # l2 and the start


def serves(objective: Objective) -> bool:
    """Whether Gram matrices are slow, and the prior's curvature can certify the answer."""
    X = objective.X
    return X.shape[1] > _FEW_COLUMNS and X.size > _FEW_ELEMENTS and gains_by_bound(objective)


def approach(objective: Objective, start: Array, limits: Limits) -> Outcome:
    """Step for as long as that pays. Unless the status is `OK`, there is more to do."""
    shared = dataclasses.replace(objective, l2=None), tolerance(limits, start)
    return one_lane(_sweep, shared, (objective.l2, start))


def _solve(shared: tuple[Objective, Array], lanes: _Lanes) -> Outcome:
    (objective, tol), (l2, start) = shared, lanes
    run = partial(_run_rounds, objective, make_copy(objective), tol)
    if len(l2) == 1:
        outcome = run(Axes(objective.mean_squares()), (l2[0], start[0]))
        return Outcome(*(leaf[None] for leaf in outcome))
    n, p = objective.X.shape
    at_once = lanes_that_fit(objective.X, 14 * n + 48 * p)
    return lanes_in_pieces(jax.vmap(run, (None, 0)), _shared_axes(objective, l2), lanes, at_once)


_sweep = sweepable(_solve, in_turn(_solve))


def _shared_axes(objective: Objective, l2: Array) -> Axes:
    """Axes that uncouple both the columns and the priors, if those are proportional."""
    unit, shares = objective.unit, objective.weights / objective.weights.sum()
    one = jnp.ones_like(unit[0])
    units = objective.units, Units(0 * one, 0 * one, one)
    gram, norms, *_ = gram_moments(Design(Rows(objective.X, shares, shares), *units, one, False))
    assert gram is not None
    shape = jnp.where(jnp.isfinite(l2), l2, 0).max(axis=0, initial=0) / unit / unit
    basis, prior_shares, _ = diagonalise(gram, shape, norms / shape)
    return Axes(1 - prior_shares, basis / unit[:, None])


def _run_rounds(
    objective: Objective, copy: RoughCopy, tol: Array, axes: Axes, lane: _Lanes
) -> Outcome:
    objective, start = dataclasses.replace(objective, l2=lane[0]), lane[1]

    def run_round(state: tuple[Round, Array, Array]) -> tuple[Round, Array, Array]:
        (point, steps, wanted), last_bound, _ = state
        slope = measure(objective, point)
        bound, steady = bound_by_prior(objective, slope)
        optimality = jnp.where(steady, bound / slope.size, jnp.inf)
        # A free coefficient leaves no bound, and rounding may keep it from falling.
        going = wanted & ~(optimality <= tol) & (bound < last_bound / 10)
        digits = jnp.where(going, jnp.log10(2 * bound / (tol * slope.size)), 0)
        advance = partial(descend, objective, copy, axes, slope, digits, steps)
        return when(going, advance, Round(point, steps, going)), bound, optimality

    state = Round(start, jnp.int32(0), jnp.array(True)), tol + jnp.inf, tol + jnp.inf
    end, _, optimality = lax.while_loop(lambda state: state[0].finished, run_round, state)
    status = jnp.where(optimality <= tol, Status.OK, Status.MAX_STEPS).astype(jnp.int32)
    return Outcome(end.point, end.steps, optimality, status)
