"""Calls that are not traced until their program is lowered.

`custom_vmap` traces a solver for one lane before its rule traces it for them all. In a sweep the
first trace is thrown away, and would be a seventh of the first call.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, mlir

from jaxreg._src.precision import highest_precision

T = TypeVar("T")

_call = Primitive("deferred_call")
_call.multiple_results = True


def deferred(fn: Callable[..., T], stand_in: Callable[..., T]) -> Callable[..., T]:
    """`fn`, whose results have the types of `stand_in`'s.

    It may close over no tracer, and a `custom_vmap` around it must say what `vmap` means.
    """
    cached = jax.jit(fn, inline=True)

    def call(*args: Any) -> T:
        leaves, tree = jax.tree.flatten(args)
        traced, shapes = jax.make_jaxpr(stand_in, return_shape=True)(*args)

        # By the time of lowering, the settings around the call have been left.
        @highest_precision
        def flat(*leaves: Any) -> list[Any]:
            with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
                return jax.tree.leaves(cached(*jax.tree.unflatten(tree, leaves)))

        results = _call.bind(*leaves, fn=flat, types=tuple(traced.out_avals))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)  # type: ignore[no-any-return]

    return call


def _run(*args: Any, fn: Any, types: Any) -> Any:
    return fn(*args)


def _jvp(primals: Any, tangents: Any, *, fn: Any, types: Any) -> Any:
    return jax.jvp(fn, tuple(primals), tuple(map(ad.instantiate_zeros, tangents)))


_call.def_impl(_run)
_call.def_abstract_eval(lambda *args, fn, types: types)
mlir.register_lowering(_call, mlir.lower_fun(_run))
ad.primitive_jvps[_call] = _jvp
