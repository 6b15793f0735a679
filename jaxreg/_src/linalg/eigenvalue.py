"""Power iteration, for choosing the size and the metric of a gradient step."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._src.linalg.floats import inverse_root


def irregular(like: Array) -> Array:
    """A fixed vector with no pattern, so that no structure in the data is orthogonal to it."""
    return jnp.asarray(np.cos(np.arange(1.0, len(like) + 1) ** 2), like.dtype)


def largest_eigenvalue(times: Callable[[Array], Array], like: Array, steps: int = 20) -> Array:
    """Power iteration with a margin, for a semidefinite matrix with a unit diagonal."""

    def iterate(_: Array, vector: Array) -> Array:
        return times(vector / jnp.linalg.norm(vector))

    image = lax.fori_loop(0, steps, iterate, irregular(like) + 0.5)
    return 1.1 * jnp.fmax(jnp.linalg.norm(image), 1)


def leading_factor(matrix: Array, steps: int = 6) -> Array:
    """A vector `u` near the top eigenvector, scaled so that `matrix − u uᵀ` is semidefinite."""

    def iterate(_: Array, vector: Array) -> Array:
        image = matrix @ vector
        return image * inverse_root(vector @ image)

    factor: Array = lax.fori_loop(0, steps, iterate, irregular(matrix) + 0.5)
    return factor
