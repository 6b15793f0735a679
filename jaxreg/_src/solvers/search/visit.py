"""What a search sees of its objective."""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._src.linalg.floats import epsilon
from jaxreg._src.solvers.solution import Limits
from jaxreg._src.status import Status

# No logarithm moves further in one step, since beyond an optimum there often lies a plateau.
MAX_STRIDE = 4.0


class Score(NamedTuple):
    """What an objective returns."""

    value: Array  # to be minimised, with a gradient that is free of units
    shown: Array  # the same, as the user knows it
    status: Array


class Visit(NamedTuple):
    """The objective at a point. The value is infinite wherever it could not be computed."""

    point: Array
    value: Array
    gradient: Array  # zero where it pushes against a bound
    shown: Array
    status: Array

    @property
    def noise(self) -> Array:
        """Values that differ by less than this cannot be told apart."""
        return 16 * epsilon(self.value) * (jnp.abs(self.value) + 1)


class Outcome(NamedTuple):
    """Where a search ended."""

    point: Array
    shown: Array
    steps: Array
    status: Array
    bounded: Array  # which coordinates are at the end of their range


class Search(NamedTuple):
    """An objective of logarithms, where to start, and when to stop."""

    objective: Callable[[Array], Score]
    start: Array
    tol: Array
    max_steps: Array

    @classmethod
    def of(cls, objective: Callable[[Array], Score], start: Array, limits: Limits) -> Self:
        """Fill in the default limits."""
        tol = default_tol(start) if limits.tol is None else limits.tol
        max_steps = 1000 if limits.max_steps is None else limits.max_steps
        return cls(objective, start, jnp.asarray(tol, start.dtype), jnp.int32(max_steps))

    @property
    def bounds(self) -> tuple[Array, Array]:
        """Far enough to stand for zero and infinity, while squares stay in range."""
        reach = 80 if epsilon(self.start) < 1e-10 else 35
        return jnp.minimum(self.start, 0) - reach, jnp.maximum(self.start, 0) + reach

    @property
    def unseen(self) -> Visit:
        """The start, before it is visited."""
        infinity = jnp.full((), jnp.inf, self.start.dtype)
        return Visit(self.start, infinity, jnp.zeros_like(self.start), infinity, jnp.int32(0))

    def visit(self, point: Array) -> Visit:
        """Evaluate the objective at the nearest point within the bounds."""
        lower, upper = self.bounds
        point = jnp.where(point < lower, lower, jnp.where(point > upper, upper, point))
        gradient, (value, shown, status) = jax.grad(self._with_score, has_aux=True)(point)
        sound = jnp.isfinite(value + gradient.sum()) & (status < int(Status.DIVERGED))
        blocked = jnp.where(gradient > 0, point <= lower, point >= upper)
        gradient = jnp.where(sound & ~blocked, gradient, 0)
        return Visit(point, jnp.where(sound, value, jnp.inf), gradient, shown, status)

    def outcome(self, best: Visit, steps: Array, converged: Array) -> Outcome:
        """Wrap the best visit."""
        own = jnp.where(converged, jnp.int32(Status.OK), jnp.int32(Status.MAX_STEPS))
        own = jnp.where(best.value < jnp.inf, own, jnp.int32(Status.DIVERGED))
        lower, upper = self.bounds
        bounded = (best.point <= lower) | (best.point >= upper)
        return Outcome(best.point, best.shown, steps, jnp.maximum(best.status, own), bounded)

    def _with_score(self, point: Array) -> tuple[Array, Score]:
        score = self.objective(point)
        return score.value, score


def default_tol(like: Array) -> float:
    """The gradient that this dtype can reach."""
    return 1e-10 if epsilon(like) < 1e-10 else 1e-5
