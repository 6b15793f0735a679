"""The smooth function that optax descends in one round.

An L1 term is handled through the forward-backward envelope (Patrinos and Bemporad): a smooth
function with the same minimisers, which any optimiser can descend. One proximal step from its
minimum gives exact zeros.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._src.linalg.floats import epsilon
from jaxreg._src.solvers.gradient.descent import Visit
from jaxreg._src.solvers.gradient.objective import Objective
from jaxreg._src.solvers.gradient.survey import Survey, proximal_step

_Pair = tuple[Array, Array]


class Surrogate(NamedTuple):
    """The objective as a function of `z`, the whitened move from a surveyed point over `unit`."""

    objective: Objective
    origin: Survey
    unit: Array
    step: Array  # of the proximal map, as a fraction of what the curvature allows
    value: Array  # of the objective at the origin
    magnitude: Array  # of the terms of that value, and so of its rounding

    def start(self) -> Visit:
        """The visit to the origin."""
        z = jnp.zeros_like(self.origin.newton)
        if self.objective.l1 is not None:
            return self.visit(z)
        return Visit(z, self._scaled(self.value), -self.origin.newton / self.unit)

    def visit(self, z: Array) -> Visit:
        """The value and the gradient at `z`."""
        whitened = self.unit * z
        if self.objective.l1 is None:
            value, gradient = self._smooth_part(whitened)
        else:
            value, gradient = self._envelope(whitened)
        return Visit(z, self._scaled(value), gradient / self.unit)

    def land(self, z: Array) -> tuple[Array, Array]:
        """The point for which `z` stands, and whether it is no worse than the origin."""
        objective, metric, whitened = self.objective, self.origin.metric, self.unit * z
        point = self.origin.point + metric.move(whitened)
        if objective.l1 is None:
            return point, jnp.array(True)
        gradient = self._smooth_part(whitened)[1]
        move = self.step * proximal_step(objective, metric, point, gradient, self.step)
        pulled = point[:-1] - self.step * metric.root * gradient[:-1]
        at_kink = jnp.abs(pulled) <= self.step * metric.root * (metric.root * objective.l1)
        landed = jnp.where(jnp.append(at_kink, False), 0, point + metric.move(move))
        value = self._smooth_part(whitened + move)[0] + objective.l1_part(landed)
        return landed, value - self.value <= 64 * epsilon(value) * self.magnitude

    def _place(self, whitened: Array) -> _Pair:
        """The point and its predictor."""
        move = self.origin.metric.move(whitened)
        # Adding to the origin's predictor keeps its rounding the same at every visit.
        return self.origin.point + move, self.origin.eta + self.objective.effect(move)

    def _slopes(self, point: Array, eta: Array) -> tuple[Array, _Pair]:
        """The value of the smooth part, and its slopes in both arguments."""
        return jax.value_and_grad(self.objective.smooth_part, (0, 1))(point, eta)

    def _whiten(self, slopes: _Pair) -> Array:
        return self.origin.metric.whiten(slopes[0] + self.objective.pull_back(slopes[1]))

    def _smooth_part(self, whitened: Array) -> tuple[Array, Array]:
        """Its value, and its whitened gradient."""
        value, slopes = self._slopes(*self._place(whitened))
        return value, self._whiten(slopes)

    def _envelope(self, whitened: Array) -> tuple[Array, Array]:
        """The minimum of the model that a proximal step solves, and its whitened gradient."""
        objective, metric, (point, eta) = self.objective, self.origin.metric, self._place(whitened)
        (value, slopes), along = jax.linearize(self._slopes, point, eta)
        gradient = self._whiten(slopes)
        move = self.step * proximal_step(objective, metric, point, gradient, self.step)
        value += gradient @ move + move @ move / (2 * self.step)
        shift = metric.move(move)
        value += objective.l1_part(point + shift)
        return value, self._whiten(along(shift, objective.effect(shift))[1]) - move / self.step

    def _scaled(self, value: Array) -> Array:
        """Line searches judge rounding relative to the value, so it is given its true size."""
        # Below this floor the values are all rounding, and dividing them could overflow.
        unit = jnp.maximum(self.unit, epsilon(value) * jnp.sqrt(self.magnitude))
        return (value - self.value + self.magnitude) / unit / unit


def make_surrogate(objective: Objective, origin: Survey, unit: Array, step: Array) -> Surrogate:
    """The surrogate about a surveyed point."""
    losses, weights = objective.losses(origin.eta), objective.weights
    prior = objective.prior_part(origin.point) + objective.l1_part(origin.point)
    magnitude = weights @ jnp.abs(losses) + jnp.abs(prior) + jnp.square(origin.size)
    return Surrogate(objective, origin, unit, step, weights @ losses + prior, magnitude)
