"""What the stages of a search see of the objective."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxreg._src.linalg.floats import epsilon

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
    score: Score

    @property
    def noise(self) -> Array:
        """Values that differ by less than this cannot be told apart."""
        return 16 * epsilon(self.value) * (jnp.abs(self.value) + 1)
