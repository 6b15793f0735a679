"""Full-precision matrix products on every backend."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import jax

Args = ParamSpec("Args")
Result = TypeVar("Result")


def highest_precision(fn: Callable[Args, Result]) -> Callable[Args, Result]:
    """Run `fn` with exact matmuls: accelerators otherwise round to TF32 or bfloat16."""

    @functools.wraps(fn)
    def precise(*args: Args.args, **kwargs: Args.kwargs) -> Result:
        with jax.default_matmul_precision("highest"):
            return fn(*args, **kwargs)

    return precise


def compiled(fn: Callable[Args, Result]) -> Callable[Args, Result]:
    """`jax.jit` at the highest precision, keeping the type of a function or method."""
    return jax.jit(highest_precision(fn))
