"""Factorisations that cannot hang under `vmap`.

Before jaxlib 0.11.2, a batch of factorisations on the CPU holds one of XLA's threads while it waits
for the others. Two such batches at once leave a machine of two cores with none, for ever. So there
the matrices go to LAPACK one at a time, which costs under a microsecond for each.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jaxreg._src.precision import highest_precision

Routine = Callable[..., Any]


def _safe(routine: Routine) -> Routine:
    """`routine(matrix, *arrays, **options)`, with the same derivatives."""

    def call(*arrays: Array, **options: Any) -> Any:
        plain = partial(routine, **options)
        wrapped = jax.custom_jvp(_one_at_a_time(plain))
        wrapped.defjvp(highest_precision(partial(jax.jvp, plain)))
        return wrapped(*arrays)

    return call if jax.__version_info__ < (0, 11, 2) else routine


def _one_at_a_time(routine: Routine) -> Routine:
    single = custom_vmap(lambda *arrays: routine(*arrays))

    @single.def_vmap
    @highest_precision
    def rule(size: int, batched: list[bool], *arrays: Array) -> tuple[Any, Any]:
        together = jax.vmap(routine, [0 if flag else None for flag in batched])
        stacks = {place: array for place, array in enumerate(arrays) if batched[place]}

        def call(own: dict[int, Array]) -> Any:
            return single(*(own.get(place, array) for place, array in enumerate(arrays)))

        if not batched[0]:  # Still one matrix, with more right-hand sides.
            result = _one_at_a_time(together)(*arrays)
        elif jax.typeof(arrays[0]).sharding.mesh.size > 1:  # A loop would gather the shards.
            result = together(*arrays)
        else:
            result = lax.platform_dependent(
                cpu=partial(lax.map, call, stacks), default=partial(together, *arrays)
            )
        return result, jax.tree.map(lambda _: True, result)

    return single


cholesky = _safe(jnp.linalg.cholesky)
eigh = _safe(jnp.linalg.eigh)
qr = _safe(jnp.linalg.qr)
svd = _safe(jnp.linalg.svd)
triangular_solve = _safe(lax.linalg.triangular_solve)
