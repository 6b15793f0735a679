"""NumPy arrays that JAX's CPU backend takes without a copy of its own."""

import math
from typing import Any

import jax
import numpy as np
from jax.typing import DTypeLike

from jaxreg._src.device import on_cpu
from jaxreg._src.tracing import is_compiling

_ALIGNMENT = 64
# From here glibc maps fresh pages for every allocation. NumPy asks for huge ones and XLA does not,
# so XLA's copy takes three times as long.
_FRESH_BYTES = 2**25


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Zeros, at an address from which JAX can use them in place."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.zeros(size + _ALIGNMENT, np.uint8)
    start = -buffer.ctypes.data % _ALIGNMENT
    return buffer[start : start + size].view(dtype).reshape(shape)


def gains_by_aligning(array: Any, dtype: DTypeLike) -> bool:
    """Whether a copy into `aligned_zeros` would replace a slower one of JAX's."""
    if isinstance(array, jax.Array) or array.size * np.dtype(dtype).itemsize < _FRESH_BYTES:
        return False
    if array.dtype == dtype and array.ctypes.data % _ALIGNMENT == 0:
        return False
    # Within a `jit` the array is a constant, and each copy would be one more of them.
    if is_compiling():
        return False
    # XLA is the faster at reordering columns into rows.
    return bool(array.flags.c_contiguous and on_cpu())
