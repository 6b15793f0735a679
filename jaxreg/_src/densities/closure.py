"""A user's density, with the traced arrays that its `log_prob` closes over as leaves.

A fit is differentiated in the leaves of its objective. In any other array its derivative would be
silently zero.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from jaxreg._src.pytree import pytree, static


@pytree()
class _Closed:
    density: Any
    arrays: list[Array]
    function: Callable[..., Array] = static()

    def log_prob(self, *values: Array) -> Array:
        return self.function(self.density, values, *self.arrays)


def with_closure(density: Any, *like: Array) -> Any:
    """A density with the same `log_prob`, for arguments like these: itself, if it hides nothing."""
    function, arrays = jax.closure_convert(lambda own, values: own.log_prob(*values), density, like)
    return _Closed(density, arrays, function) if arrays else density
