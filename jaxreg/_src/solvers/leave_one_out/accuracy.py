"""What a closed form returns, and when it is to be believed."""

from typing import NamedTuple

from jax import Array

from jaxreg._src.linalg.floats import epsilon


class Residuals(NamedTuple):
    """Each row's residual under the fit without it. Every field has a leading axis of lanes."""

    values: Array  # (k, n): zero in an absent row, and NaN in one that must be fitted afresh
    unresolved: Array  # whether any row must be
    deficient: Array


def decomposition_tolerance(like: Array) -> float:
    """The relative error above which a Gram matrix gives way to the rows: 2e-9, or 2e-4."""
    return float(epsilon(like) ** 0.55)


def row_tolerance(like: Array) -> float:
    """The bound on a residual's relative error above which it is refitted: 5e-7, or 2e-3."""
    return float(epsilon(like) ** 0.4)
