"""A head start for many columns under a `Normal` prior, which often leaves nothing more to do.

Rounds of cheap steps run on a float32 copy of X. The slope is measured exactly between them, and
with the prior's curvature it certifies the answer. One fit scales its steps by the columns'
lengths, and so needs no Gram matrix unless they are collinear. A tall sweep shares one.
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
from jaxreg._src.solvers.direct import is_wide
from jaxreg._src.solvers.gradient import kernel_newton, settling
from jaxreg._src.solvers.gradient.objective import Objective
from jaxreg._src.solvers.gradient.rough_copy import RoughCopy, make_copy
from jaxreg._src.solvers.gradient.rough_rounds import run_rounds
from jaxreg._src.solvers.gradient.rough_steps import Axes
from jaxreg._src.solvers.gradient.solve import Outcome, tolerance
from jaxreg._src.solvers.gradient.survey import gains_by_bound, is_ridge
from jaxreg._src.solvers.pieces import lanes_in_pieces, lanes_that_fit
from jaxreg._src.solvers.solution import Limits
from jaxreg._src.solvers.turns import in_turn
from jaxreg._src.status import Status

# Up to these, sparing Gram matrices gains too little for the time that this takes to compile.
# Half the columns are enough unless X is very tall, since the factorisations then count too.
_FEW_COLUMNS, _FEW_ELEMENTS, _VERY_TALL = 256, 2**15, 16
# With fewer, the copy and one lane's vectors would take far more room than X.
_ROOMY_COLUMNS = 48

_Lanes = tuple[Array, Array]  # l2 and the start


def serves(objective: Objective) -> bool:
    """Whether there may be something to gain, if only in a sweep."""
    # Where X is too large to copy, each lane of a sweep would centre it in every pass.
    is_large = objective.shift is not None and len(objective.unit) >= _ROOMY_COLUMNS
    return (is_large and is_ridge(objective)) or _serves_one_fit(objective)


def _serves_one_fit(objective: Objective) -> bool:
    """Whether Gram matrices are slow, and the prior's curvature can certify the answer."""
    n, p = objective.X.shape
    few = _FEW_COLUMNS if n > _VERY_TALL * p else _FEW_COLUMNS // 2
    certifies = gains_by_bound(objective) or kernel_newton.serves(objective)
    return p > few and n * p > _FEW_ELEMENTS and certifies


def approach(objective: Objective, start: Array, limits: Limits) -> Outcome:
    """Step for as long as that pays. Unless the status is `OK`, there is more to do."""
    shared = dataclasses.replace(objective, l2=None), tolerance(limits, start)
    return one_lane(_sweep, shared, (objective.l2, start))


def _solve(shared: tuple[Objective, Array], lanes: _Lanes) -> Outcome:
    (objective, tol), (l2, start) = shared, lanes
    if len(l2) == 1 and not _serves_one_fit(dataclasses.replace(objective, l2=l2[0])):
        none = jnp.zeros(1, jnp.int32)
        return Outcome(start, none, tol[None] + jnp.inf, none + Status.MAX_STEPS)
    n, p = objective.X.shape
    # On fewer rows than this, a sweep's axes cost more than the steps that they save.
    shares_axes = len(l2) > 1 and n > 2 * p
    axes = _shared_axes(objective, l2) if shares_axes else Axes(objective.mean_squares())
    run = partial(_one_lane, objective, make_copy(objective), tol, _worth(objective, len(l2)))
    if len(l2) == 1:
        return Outcome(*(leaf[None] for leaf in run(axes, (l2[0], start[0]))))
    at_once = lanes_that_fit(objective.X, 16 * n + 32 * p)
    return lanes_in_pieces(jax.vmap(run, (None, 0)), axes, lanes, at_once)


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


def _worth(objective: Objective, lanes: int) -> int:
    """What the factorisations that would finish a lane cost, in steps. Lanes share only steps."""
    n, p = objective.X.shape
    alone = 60 + n // 4 if is_wide((n, p), None) else 25 + p // 8 + p * p // (2 * n)
    return alone * (1 if lanes == 1 else 2)


def _one_lane(
    objective: Objective, copy: RoughCopy, tol: Array, worth: int, axes: Axes, lane: _Lanes
) -> Outcome:
    objective, start = dataclasses.replace(objective, l2=lane[0]), lane[1]
    judge = partial(settling.bound, objective, tol=tol)
    return run_rounds(objective, copy, axes, judge, start, tol, worth)
