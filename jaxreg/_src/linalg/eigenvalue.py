"""An estimate of the largest eigenvalue, for choosing a step size."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def irregular(like: Array) -> Array:
    """A fixed vector with no pattern, so that no structure in the data is orthogonal to it."""
    return jnp.asarray(np.cos(np.arange(1.0, len(like) + 1) ** 2), like.dtype)


def largest_eigenvalue(times: Callable[[Array], Array], like: Array, steps: int = 20) -> Array:
    """Power iteration with a margin, for a semidefinite matrix with a unit diagonal."""

    def iterate(_: Array, vector: Array) -> Array:
        return times(vector / jnp.linalg.norm(vector))

    image = lax.fori_loop(0, steps, iterate, irregular(like) + 0.5)
    return 1.1 * jnp.fmax(jnp.linalg.norm(image), 1)
