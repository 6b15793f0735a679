"""How much work the device takes at once.

A CPU is fastest on pieces that stay in its cache. An accelerator pays for every kernel that it
launches, however small, so there a piece is as large as memory comfortably allows.
"""

import jax
from jax import Array, lax

# Numbers that an accelerator takes in one piece of a batch: half a gigabyte in float64.
BATCH_ROOM = 2**26
# And in one turn of a pass over X, which keeps a kernel busy for longer than its launch takes.
PASS_ROOM = 2**22


def on_cpu() -> bool:
    """Whether JAX's default device is a CPU."""
    chosen = jax.default_device.value or jax.default_backend()
    return getattr(chosen, "platform", chosen) == "cpu"


def at_once(each: int, room: int = BATCH_ROOM) -> int:
    """How many jobs of `each` numbers to run side by side, where a CPU takes them one by one."""
    return 1 if on_cpu() else max(room // max(each, 1), 1)


def own_kernel(total: Array) -> Array:
    """A long sum that is about to be appended to a vector.

    XLA would fuse the two on a GPU, and leave one thread to add up all the terms.
    """
    return total if on_cpu() else lax.optimization_barrier(total)
