"""The top of a spectrum, for choosing the size and the metric of a gradient step."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._src.linalg.floats import inverse_root, ratio


def irregular(like: Array) -> Array:
    """A fixed vector with no pattern, so that no structure in the data is orthogonal to it."""
    return jnp.asarray(np.cos(np.arange(1.0, len(like) + 1) ** 2), like.dtype)


def largest_eigenvalue(times: Callable[[Array], Array], like: Array, steps: int = 5) -> Array:
    """An estimate that errs on the high side, for a semidefinite matrix with a unit diagonal.

    It is Gershgorin's bound on Lanczos's tridiagonal matrix, which needs a quarter of the products
    that power iteration does.
    """

    def iterate(_: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        previous, vector, before, bound = state
        image = times(vector) - before * previous
        diagonal = vector @ image
        image -= diagonal * vector
        after = jnp.linalg.norm(image)
        return vector, ratio(image, after), after, jnp.fmax(bound, before + diagonal + after)

    start, one = irregular(like) + 0.5, jnp.ones((), like.dtype)
    state = start, start / jnp.linalg.norm(start), 0 * one, one
    bound: Array = lax.fori_loop(0, steps, iterate, state)[-1]
    return bound


def leading_factor(times: Callable[[Array], Array], like: Array, steps: int = 6) -> Array:
    """A vector `u` near the top eigenvector, such that the matrix less `u uᵀ` is semidefinite."""

    def iterate(_: Array, vector: Array) -> Array:
        image = times(vector)
        return image * inverse_root(vector @ image)

    factor: Array = lax.fori_loop(0, steps, iterate, irregular(like) + 0.5)
    return factor
