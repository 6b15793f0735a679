"""What the two forms return, and when they trust a Gram matrix."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxreg._src.linalg.floats import epsilon


class Residuals(NamedTuple):
    """Each row's residual under the fit without it, for each lane."""

    values: Array  # (k, n), and meaningless in an absent row
    deficient: Array  # (k,): whether any of those fits has many solutions
    refitted: Array  # (k, n): the rows whose closed form was 0/0


def tolerance(like: Array) -> float:
    """The relative error above which a Gram matrix gives way to the rows: 2e-9, or 2e-4."""
    return float(epsilon(like) ** 0.55)


def least_slack(error: Array) -> Array:
    """The least `1 − h` to divide by, given the error of a leverage.

    A residual then keeps at least six digits in float64, and three in float32.
    """
    return jnp.minimum(error / epsilon(error) ** 0.4, 0.1)
