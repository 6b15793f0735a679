"""Work on a number of columns that is known only at run time, padded to one of a few sizes."""

import jax.numpy as jnp
from jax import Array

from jaxreg._src.linalg.lanes import lane_max

# Each size is slow to compile, and one under this saves too little.
_LEAST_SIZE = 48


def sizes_up_to(most: int, *shares: float) -> list[int]:
    """These rising shares of `most`, where they are worth having, and then `most` itself."""
    return [size for share in shares if (size := int(most * share)) >= _LEAST_SIZE] + [most]


def first_to_hold(sizes: list[int], count: Array) -> Array:
    """The index of the least size that holds `count` in every lane, or else of the last."""
    choice: Array = lane_max(jnp.sum(count > jnp.array(sizes[:-1]), dtype=jnp.int32))
    return choice
