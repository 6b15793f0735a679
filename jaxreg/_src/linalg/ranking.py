"""The indices of the largest entries, for choosing columns and lanes."""

import jax.numpy as jnp
from jax import Array, lax


def largest(values: Array, count: int) -> Array:
    """The indices of so many values, from the largest down. Ties in float32 keep their order.

    XLA has a routine for this that needs no compiling, and is several times as fast as its sort.
    It serves only float32, and only if some entry is left out.
    """
    # A NaN may have either sign, and must not rank below the padding.
    values = jnp.fmax(values.astype(jnp.float32), -jnp.inf)
    if count == len(values):
        values = jnp.pad(values, (0, 1), constant_values=-jnp.inf)
    return lax.top_k(values, count)[1]
