"""An L1 term, as a quasi-Newton method sees it (Andrew and Gao, 2007).

While no coefficient changes sign, the term is linear. So a step stops each coefficient at zero.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxreg._src.linalg.floats import ratio
from jaxreg._src.solvers.gradient.metric import Metric


class Kinks(NamedTuple):
    """The term `heights @ |z − places|`, in the whitened move `z` from some point."""

    heights: Array
    places: Array

    def slope(self, z: Array, gradient: Array) -> Array:
        """The shortest subgradient of the whole objective, from the gradient of the rest."""
        side = jnp.sign(z - self.places)
        resting = gradient - jnp.clip(gradient, -self.heights, self.heights)
        return jnp.where(side == 0, resting, gradient + side * self.heights)

    def confine(self, z: Array, slope: Array, move: Array) -> Array:
        """The move, cut off at each kink. If it is then not downhill, the steepest one instead."""
        gap = self.places - z
        side = jnp.sign(jnp.where(gap == 0, -slope, -gap))

        def cut(move: Array) -> Array:
            return jnp.where((side * (move - gap) > 0) | (self.heights == 0), move, gap)

        return jnp.where(cut(move) @ slope < 0, cut(move), cut(-slope))

    def add(self, z: Array, move: Array) -> Array:
        """`z + move`, which lands exactly on any kink that the move was cut off at."""
        return jnp.where(move == self.places - z, self.places, z + move)

    def zero(self, z: Array, point: Array) -> Array:
        """The point that `z` stands for, without rounding in its zeros."""
        return jnp.where((z == self.places) & (self.heights > 0), 0, point)


def make_kinks(l1: Array, metric: Metric, point: Array) -> Kinks:
    """For moves from this point, in a diagonal metric. The level has none."""
    root = metric.root
    return Kinks(jnp.append(root * l1, 0), jnp.append(-ratio(point[:-1] * (root > 0), root), 0))
