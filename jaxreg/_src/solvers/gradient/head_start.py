"""A head start for a large fit under a `Normal` prior, which often leaves nothing more to do.

Rounds of cheap steps run on a float32 copy of X. The slope is measured exactly between them, and
with the prior's curvature it certifies the answer. One fit scales its steps by the columns'
lengths, and so needs no Gram matrix unless they are collinear. A sweep shares one.
"""

import dataclasses
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._src.linalg.blocks import Rows
from jaxreg._src.linalg.design import Design, Units, gram_moments
from jaxreg._src.linalg.pencil import diagonalise
from jaxreg._src.solvers.batching import one_lane, sweepable
from jaxreg._src.solvers.gradient.objective import Objective
from jaxreg._src.solvers.gradient.rough_copy import RoughCopy, make_copy
from jaxreg._src.solvers.gradient.rough_rounds import run_rounds
from jaxreg._src.solvers.gradient.rough_steps import Axes
from jaxreg._src.solvers.gradient.solve import Outcome, tolerance
from jaxreg._src.solvers.gradient.survey import bound_by_prior, gains_by_bound
from jaxreg._src.solvers.pieces import lanes_in_pieces, lanes_that_fit
from jaxreg._src.solvers.solution import Limits
from jaxreg._src.solvers.turns import in_turn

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
    run = partial(_one_lane, objective, make_copy(objective), tol)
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


def _one_lane(
    objective: Objective, copy: RoughCopy, tol: Array, axes: Axes, lane: _Lanes
) -> Outcome:
    objective, start = dataclasses.replace(objective, l2=lane[0]), lane[1]
    worth = 25 + len(start) // 8  # in steps: a Gram matrix and what follows it
    return run_rounds(objective, copy, axes, partial(bound_by_prior, objective), start, tol, worth)
