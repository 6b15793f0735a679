"""How a computation ended."""

import enum

from jaxreg._src.pytree import public


@public("jaxreg")
class Status(enum.IntEnum):
    """How a computation ended, in ascending order of severity.

    Results hold their status as an int32 array, so that it passes through `jax.jit`
    and every lane of a `jax.vmap` has its own.

    Attributes:
        OK: The answer meets its tolerance.
        RANK_DEFICIENT: Many answers are optimal; this is the one of least norm.
        MAX_STEPS: The solver stopped before it met its tolerance.
        DIVERGED: The solver found no finite optimum.
        INVALID_INPUT: A traced value was invalid, and the answer is NaN.

    Examples:
        >>> import jaxreg
        >>> jaxreg.Status(1).name
        'RANK_DEFICIENT'
    """

    OK = 0
    RANK_DEFICIENT = 1
    MAX_STEPS = 2
    DIVERGED = 3
    INVALID_INPUT = 4
