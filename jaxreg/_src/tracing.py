"""Whether JAX is tracing a value, or the running code."""

from typing import Any

import jax
import jax.numpy as jnp


def is_concrete(value: Any) -> bool:
    """Whether `value` can be read now, and is not a placeholder in a transformation."""
    return not isinstance(value, jax.core.Tracer)


def is_compiling() -> bool:
    """Whether this runs within a `jit` or a loop's body, where even constants are traced."""
    return not is_concrete(jnp.add(0, 0))
