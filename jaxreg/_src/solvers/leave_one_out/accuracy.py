"""What the two forms return, and when they trust a Gram matrix."""

from typing import NamedTuple

from jax import Array

from jaxreg._src.linalg.floats import epsilon


class Residuals(NamedTuple):
    """Each row's residual under the fit without it, for each lane."""

    values: Array  # (k, n), and meaningless in an absent row
    deficient: Array  # (k,): whether any of those fits has many solutions


def tolerance(like: Array) -> float:
    """The relative error above which a Gram matrix gives way to the rows: 2e-9, or 2e-4."""
    return float(epsilon(like) ** 0.55)
