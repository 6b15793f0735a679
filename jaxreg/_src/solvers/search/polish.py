"""The second stage: optax's L-BFGS, one evaluation of the objective at a time.

The line search asks only for the weak Wolfe conditions, which can be met at the kinks that an L1
prior puts in a cross-validated loss.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxreg._src.linalg.floats import epsilon, inverse_root
from jaxreg._src.linalg.lanes import select
from jaxreg._src.solvers.search.visit import MAX_STRIDE, Visit


class Line(NamedTuple):
    """A line search from `origin`. An acceptable length lies between `short` and `long`."""

    origin: Visit
    memory: Any
    direction: Array
    length: Array
    short: Array
    long: Array

    @property
    def next(self) -> Array:
        """The point to try."""
        return self.origin.point + self.length * self.direction

    @property
    def longest(self) -> Array:
        """The length that no trial exceeds."""
        return MAX_STRIDE / jnp.abs(self.direction).max()

    @property
    def stalled(self) -> Array:
        """Whether the lengths left to try are all the same point, to rounding."""
        width = (self.length - self.short) * jnp.abs(self.direction).max()
        return ~(width > epsilon(width) ** 0.75)


def _lbfgs(point: Array) -> optax.GradientTransformation:
    return optax.scale_by_lbfgs(memory_size=min(2 * len(point), 20))


def begin(unseen: Visit) -> Line:
    """The state before the first line, which accepts whatever it visits."""
    memory = _lbfgs(unseen.point).init(unseen.point)
    zero = jnp.zeros_like(unseen.value)
    memory = memory._replace(weights_memory=memory.weights_memory.astype(zero.dtype))
    return Line(unseen, memory, jnp.zeros_like(unseen.point), zero, zero, zero)


def advance(line: Line, visit: Visit, curvature: Array) -> Line:
    """Take in the visit to `line.next`. `curvature` estimates the Hessian's diagonal."""
    origin = line.origin
    before, after = origin.gradient @ line.direction, visit.gradient @ line.direction
    fell = visit.value < origin.value + 1e-4 * line.length * before
    # Near the optimum the values differ by rounding alone, and only the slopes can tell.
    fell |= (visit.value <= origin.value + origin.noise) & (after <= -0.8 * before)
    accepted = fell & ((after >= 0.9 * before) | (line.length >= line.longest))

    short, long = jnp.where(fell, line.length, line.short), jnp.where(fell, line.long, line.length)
    between = jnp.where(short > 0, (short + long) / 2, long / 4)
    length = jnp.where(long < jnp.inf, between, jnp.minimum(4 * short, line.longest))
    retry = line._replace(length=length, short=short, long=long)
    return select(accepted, _turn(line, visit, curvature), retry)


def _turn(line: Line, visit: Visit, curvature: Array) -> Line:
    """The next line, in coordinates that all have about the same curvature."""
    scale = inverse_root(jnp.maximum(curvature, 1e-6 * curvature.max()))
    scale = jnp.where(scale > 0, scale, 1)
    # Negative curvature would turn the next direction uphill.
    convex = (visit.gradient - line.origin.gradient) @ (visit.point - line.origin.point) > 0
    memory = select(convex, line.memory, jax.tree.map(jnp.zeros_like, line.memory))
    step, memory = _lbfgs(scale).update(scale * visit.gradient, memory, visit.point / scale)
    zero = jnp.zeros_like(line.length)
    line = Line(visit, memory, -scale * step, zero, zero, zero + jnp.inf)
    return line._replace(length=jnp.minimum(line.longest, 1))
