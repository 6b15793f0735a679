"""Compiling, with full-precision matrix products on every backend."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import jax

from jaxreg._src.pytree import class_key

Args = ParamSpec("Args")
Result = TypeVar("Result")


def highest_precision(fn: Callable[Args, Result]) -> Callable[Args, Result]:
    """Run `fn` with exact matmuls: accelerators otherwise round to TF32 or bfloat16."""

    @functools.wraps(fn)
    def precise(*args: Args.args, **kwargs: Args.kwargs) -> Result:
        with jax.default_matmul_precision("highest"):
            return fn(*args, **kwargs)

    return precise


def compiled(fn: Callable[Args, Result], static: Sequence[str] = ()) -> Callable[Args, Result]:
    """`jax.jit` at the highest precision, with a program for each class of density."""
    precise = highest_precision(fn)

    @functools.partial(jax.jit, static_argnames=static)
    @functools.wraps(fn)
    def program(*args: Any, _classes: Any, **kwargs: Any) -> Any:
        return precise(*args, **kwargs)

    @functools.wraps(fn)
    def call(*args: Args.args, **kwargs: Args.kwargs) -> Result:
        result: Result = program(*args, _classes=class_key((args, kwargs)), **kwargs)
        return result

    return call
