"""What goes into a solver beside the data, and what comes out."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxreg._src.linalg import symmetric
from jaxreg._src.linalg.design import Design


class Penalty(NamedTuple):
    """`Σ l1·|θ − loc| + ½ (θ − loc)ᵀ l2 (θ − loc)`, where None stands for zero."""

    l1: Array | None = None  # () or (p,)
    l2: Array | None = None  # (), (p,) or, without l1, (p, p)
    loc: Array | None = None  # () or (p,)

    def coef(self, offset: Array) -> Array:
        """The coefficients that are this far from the location."""
        return offset if self.loc is None else self.loc + offset

    def on_orthant(self, offset: Array, signs: Array) -> Array:
        """The penalty at `θ = loc + offset`, smooth because the signs are taken as known."""
        value = jnp.zeros((), offset.dtype)
        if self.l1 is not None:
            value += jnp.sum(self.l1 * signs * offset)
        if self.l2 is not None:
            value += symmetric.times(offset, self.l2) @ offset / 2
        return value


class Limits(NamedTuple):
    """When an iterative solver stops. None is the solver's own default."""

    tol: Array | None = None
    max_steps: Array | None = None


class Solution(NamedTuple):
    """A solver's answer, in the user's units."""

    coef: Array
    intercept: Array  # zero for a model without one
    noise: Array  # √(RSS/Σw), from the least-squares solvers
    steps: Array
    optimality: Array
    status: Array


def blank_solution(design: Design, lanes: int) -> Solution:
    """Arrays of the types that a solver gives for this many lanes."""
    coef = jnp.broadcast_to(design.x_units.low, (lanes, design.shape[1]))
    real, whole = coef[:, 0], coef[:, 0].astype(jnp.int32)
    return Solution(coef, real, real, whole, real, whole)
