"""Proximal Newton steps, for an objective with an L1 term.

Each step solves the LASSO that the local curvature defines, on the columns in use and those closest
to entering. Unlike gradient steps, these do not slow down on collinear or wide data.
"""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg.design import Design, gram_of_first
from jaxreg._src.linalg.lanes import lane_max
from jaxreg._src.linalg.padding import first_to_hold, sizes_up_to
from jaxreg._src.solvers.gradient import newton
from jaxreg._src.solvers.gradient.newton import Method, Run
from jaxreg._src.solvers.gradient.objective import Objective
from jaxreg._src.solvers.gradient.shortlist import capacity, most_urgent
from jaxreg._src.solvers.gradient.survey import Slope, Survey, hides_prior, measure
from jaxreg._src.solvers.sparse.quadratic import Quadratic, best_move
from jaxreg._src.solvers.turns import in_turn

# Lanes of a `vmap` may each hold a Hessian of this many columns. With more, they take turns.
_FEW_COLUMNS = 32
_MOST_UNSEEN = 20
# Up to this many numbers in X, Newton steps beat L-BFGS unless the columns are uncorrelated.
_SMALL_DATA = 2**18


class _State(NamedTuple):
    point: Array
    steps: Array
    unseen: Array  # steps in a row that gained too little to measure
    going: Array


def method(objective: Objective) -> Method:
    """These steps, for an objective with an L1 term."""
    (n, p), approach = objective.X.shape, partial(_approach, objective)
    if p <= n and n * p <= _SMALL_DATA:
        return Method(0, approach)
    if p <= n:  # A few hundred steps of L-BFGS cost less than Newton's few.
        return Method(100 + capacity(objective.X, objective.l2) // 2, approach)
    # A strong ridge term makes L-BFGS quick, and keeps too many columns for Newton steps.
    return Method(0 if objective.l2 is None else 100, approach)


def _approach(objective: Objective, _: Slope, here: Survey, tol: Array, budget: Array) -> Run:
    """Step until that stops gaining."""

    def step(state: _State) -> _State:
        slope = measure(objective, state.point)
        point, length, gains = newton.take(
            objective, slope, _move(objective, slope, state.going), tol
        )
        # The objective cannot see what a faint penalty gains, so a few steps are taken on trust.
        unseen = jnp.where(gains, 0, state.unseen + 1)
        faint = hides_prior(objective, slope, here.metric, jnp.sqrt(tol))
        going = gains | (faint & (length > 0) & (unseen < _MOST_UNSEEN))
        going &= (state.steps + 1 < budget) & _has_room(objective, point)
        return _State(point, state.steps + 1, unseen, going)

    zero = jnp.int32(0)
    state = _State(here.point, zero, zero, (budget > 0) & _has_room(objective, here.point))
    end = lax.while_loop(lambda state: state.going, step, state)
    return Run(end.point, end.steps, jnp.array(False))


def _has_room(objective: Objective, point: Array) -> Array:
    most = capacity(objective.X, objective.l2)
    return (jnp.count_nonzero(point[:-1]) < most) | (most == len(objective.unit))


def _move(objective: Objective, slope: Slope, wanted: Array) -> Array:
    """The move of the coefficients to the minimum of the local model."""
    assert objective.l1 is not None
    design, coef, pull, unit = slope.design, slope.point[:-1], slope.pull, objective.unit
    ids, count = most_urgent(coef, pull, objective.l1, capacity(objective.X, objective.l2))
    count *= wanted

    l2 = jnp.zeros_like(coef) if objective.l2 is None else objective.l2 / unit / unit
    terms = jnp.stack([coef * unit, pull / unit, objective.l1 / unit, l2])[:, ids]
    terms = jnp.where(jnp.arange(len(ids)) < count, terms, 0)
    solve = _solve_on_first if len(ids) <= _FEW_COLUMNS else in_turn(_solve_on_first)
    return jnp.zeros_like(coef).at[ids].set(solve(design, ids, count, terms)) / unit


def _solve_on_first(design: Design, ids: Array, count: Array, terms: Array) -> Array:
    """The move of the first `count` of the columns `ids`, at a cost that follows their number."""
    coef, pull, l1, l2 = terms
    # Tall data seldom comes here.
    shares = (1 / 4, 1 / 2) if design.shape[1] > design.shape[0] else ()
    sizes = sizes_up_to(len(ids), *shares)
    choice = first_to_hold(sizes, count)

    def solve() -> Array:
        hessian = gram_of_first(design, ids, sizes, choice) + jnp.diag(l2)
        rank = jnp.where(l2.any(), len(ids), design.most_rank)
        model = Quadratic(hessian, coef, pull, l1, jnp.arange(len(ids)) < count, rank)
        return best_move(model)

    move: Array = lax.cond(lane_max(count > 0), solve, lambda: jnp.zeros_like(coef))
    return move
