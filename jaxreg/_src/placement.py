"""How a verb's core is compiled, wherever its rows live."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from jaxreg._src.precision import compiled

Fn = TypeVar("Fn", bound=Callable[..., Any])


def verb(*, static: Sequence[str] = ()) -> Callable[[Fn], Fn]:
    """Compile a function of positional pytrees, and static keywords, at the highest precision.

    Explicit mesh axes are handed to the compiler for the duration, and the result is replicated.
    """

    def decorate(fn: Fn) -> Any:
        @functools.wraps(fn)
        def placed(*args: Any, **options: Any) -> Any:
            call = functools.partial(fn, **options)
            meshes = (jax.typeof(leaf).sharding.mesh for leaf in jax.tree.leaves(args))
            mesh = next((m for m in meshes if AxisType.Explicit in (m.axis_types or ())), None)
            if mesh is None:
                return call(*args)
            replicated = NamedSharding(mesh, PartitionSpec())
            automatic = jax.sharding.auto_axes(call, out_sharding=replicated)
            # jax 0.10 mistakes the axis types of values saved for an eager gradient, so none are.
            with jax.sharding.use_abstract_mesh(mesh):
                return jax.checkpoint(automatic, prevent_cse=False)(*args)

        return compiled(placed, static)

    return decorate
