"""Whether the coefficients that a penalty leaves free have their optimum at infinity.

A diagonal metric cannot tell: its steps fade out along such a direction, as they do at an optimum.
But under a convex likelihood the penalised columns have no say in it, so a fit to the free columns
alone decides, and that can afford the whole Hessian.
"""

import dataclasses

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg.ranking import largest
from jaxreg._src.solvers.gradient.objective import Objective
from jaxreg._src.solvers.gradient.solve import minimise
from jaxreg._src.solvers.solution import Limits
from jaxreg._src.solvers.turns import apart
from jaxreg._src.status import Status

_COLUMNS_AT_ONCE = 64


def is_separated(objective: Objective, wanted: Array) -> Array:
    """Whether the free columns, taken a group at a time, leave the likelihood without a maximum."""
    penalties = [penalty for penalty in (objective.l1, objective.l2) if penalty is not None]
    free = wanted & jnp.all(jnp.stack(penalties) == 0, axis=0)
    likelihood_only = dataclasses.replace(objective, l1=None, l2=None, loc=objective.loc[:0])
    return apart(_diverges, objective.X, likelihood_only, free)


def _diverges(objective: Objective, free: Array) -> Array:
    size = min(len(free), _COLUMNS_AT_ONCE)
    start = jnp.zeros(size + 1, objective.X.dtype)

    def fit_group(state: tuple[Array, Array]) -> tuple[Array, Array]:
        waiting, _ = state
        ids = largest(waiting, size)
        X = objective.X.at[:, ids].get(mode="promise_in_bounds") - objective.units.shift[ids]
        X = jnp.where((objective.weights[:, None] > 0) & waiting[ids], X, 0)
        group = dataclasses.replace(
            objective, X=X, shift=None, unit=objective.unit[ids], loc=start[:-1]
        )
        status = minimise(group, start, None, Limits()).status
        return waiting.at[ids].set(False), status == Status.DIVERGED

    found = jnp.array(False)
    return lax.while_loop(lambda state: state[0].any() & ~state[1], fit_group, (free, found))[1]
