"""Find a few columns that are exact combinations of earlier ones, as a category's last level is.

If the others are well conditioned, this takes two Cholesky factors and a thin pass over the rows.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxreg._src.linalg import symmetric
from jaxreg._src.linalg.design import Design
from jaxreg._src.linalg.floats import epsilon


class Redundant(NamedTuple):
    """All for columns of unit length."""

    root: Array  # (p, p): of the inverse of the other columns' Gram matrix
    relations: Array  # (most, p): the first `size` are combinations that should vanish
    size: Array  # how many there are
    remainder: Array  # the sum of those combinations' squares; infinite if they are too many


def find_redundant(design: Design, correlations: Array, scale: Array) -> Redundant:
    """From the Gram matrix of the standardised columns times `scale`, which has a unit diagonal."""
    p, eps = len(scale), epsilon(scale)
    most, identity, shift = min(p, max(24, p // 4)), jnp.eye(p, dtype=scale.dtype), eps**0.6
    # A column is suspect if its pivot is mostly due to the shift.
    shifted = symmetric.inverse_factor(correlations + shift * identity)
    suspect = shift * jnp.square(shifted).sum(axis=0) > 0.5
    count = suspect.sum(dtype=jnp.int32)
    others = jnp.where(suspect | suspect[:, None], identity, correlations)
    root = symmetric.inverse_factor(others) * ~suspect

    chosen = suspect & (jnp.cumsum(suspect) - 1 == jnp.arange(most)[:, None])
    chosen = chosen.astype(scale.dtype)
    relations = chosen - chosen @ correlations @ root @ root.T

    def sums(X: Array, _: Array) -> tuple[Array, Array]:
        combined = (relations * scale) @ X.T
        return combined @ X, jnp.square(combined).sum()

    # The rows take the Gram matrix's rounding out of the relations.
    slopes, squares = design.sum(sums)
    explained = (slopes * scale) @ root
    relations -= explained @ root.T
    remainder = jnp.where(count <= most, squares - jnp.square(explained).sum(), jnp.inf)
    return Redundant(root, relations, count, remainder)
