"""Calls that keep their custom derivative at every order.

In reverse mode `scan` inlines a `custom_jvp` call and forgets its rule, so that the next derivative
is silently zero. It cannot look inside a primitive.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

_call = Primitive("opaque_call")
_call.multiple_results = True


def opaque(fn: Callable[..., Any], value: Any, *rest: Any) -> Any:
    """`fn(value, *rest)`, for an `fn` that returns its first argument and closes over no tracer."""
    leaves, tree = jax.tree.flatten((value, *rest))
    out = jax.tree.structure(value)

    def flat(*leaves: Any) -> list[Any]:
        return jax.tree.leaves(fn(*jax.tree.unflatten(tree, leaves)))

    return jax.tree.unflatten(out, _call.bind(*leaves, fn=flat, count=out.num_leaves))  # type: ignore[attr-defined,unused-ignore]


def _first(*args: Any, fn: Any, count: int) -> list[Any]:
    return list(args[:count])


def _jvp(primals: Any, tangents: Any, *, fn: Any, count: int) -> Any:
    moving = {i: dot for i, dot in enumerate(tangents) if not isinstance(dot, ad.Zero)}

    def of_moving(moved: dict[int, Any]) -> Any:
        return fn(*(moved.get(i, leaf) for i, leaf in enumerate(primals)))

    return jax.jvp(of_moving, ({i: primals[i] for i in moving},), (moving,))


def _batch(args: Any, axes: Any, *, fn: Any, count: int) -> Any:
    size = next(arg.shape[axis] for arg, axis in zip(args, axes, strict=True) if axis is not None)
    args = [*(batching.bdim_at_front(args[i], axes[i], size) for i in range(count)), *args[count:]]
    mapped = jax.vmap(fn, (0,) * count + tuple(axes[count:]))
    return _call.bind(*args, fn=mapped, count=count), [0] * count


_call.def_impl(_first)
_call.def_abstract_eval(_first)
mlir.register_lowering(_call, lambda _, *args, **params: _first(*args, **params))
ad.primitive_jvps[_call] = _jvp
batching.primitive_batchers[_call] = _batch
