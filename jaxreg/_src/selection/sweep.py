"""A function over a Cartesian grid, in blocks and across devices.

Each axis has a `vmap` of its own. An argument is then batched along its own axis only,
which lets a solver share one path or decomposition along the others.
"""

import functools
import math
import numbers
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, PartitionSpec

from jaxreg._src.checks import check_size
from jaxreg._src.inputs import as_array
from jaxreg._src.tracing import is_compiling

Result = TypeVar("Result")


def sweep(
    fn: Callable[..., Result],
    *axes: Any,
    batch_size: int | None = None,
    mesh: Mesh | None = None,
    progress: bool = False,
) -> Result:
    """Evaluate `fn` over a Cartesian grid: `out[i, j] = fn(first[i], second[j])`.

    It works under `jax.jit` and `jax.grad`. A grid of more than 10¹¹ points is refused
    from its shape alone.

    Args:
        fn: A function that JAX can trace, with one argument for each axis.
        *axes: The values of each argument: an array, a list of values, or a pytree
            whose leaves share their leading axis.
        batch_size: The most points that one device evaluates at once, which bounds
            memory. Batches run along the last axis first, so put the penalty there.
        mesh: Devices to divide the grid among. Each receives all of the data, and at
            the end all of the results. Such a sweep compiles once in each call; put it
            under `jax.jit` to reuse the program.
        progress: Whether to show a tqdm bar over the batches, outside `jax.jit`.

    Returns:
        What `fn` returns, with a leading axis on every leaf for each of `axes`.

    Examples:
        >>> import jaxreg
        >>> print(jaxreg.sweep(lambda a, b: a * b, [1, 2], [10, 20, 30]))
        [[10 20 30]
         [20 40 60]]
    """
    _check_options(fn, axes, batch_size, mesh)
    lengths = tuple(_length(axis) for axis in axes)
    cure = "Use fewer values, or search by gradient with jaxreg.tune."
    check_size("points in the grid", math.prod(lengths), cure)
    values = [jax.tree.map(_stacked, axis, is_leaf=_is_values) for axis in axes]
    if batch_size is None and mesh is None and not progress:
        return _over_grid(fn, len(axes))(*values)

    devices = 1 if mesh is None else mesh.size
    tiling = _Tiling(lengths, _block_shape(lengths, batch_size, devices))
    run: Callable[..., Any] = functools.partial(_run_round, fn, tiling, mesh)
    if mesh is not None:
        # Not cached on `fn`, which would freeze the data that it closes over.
        run = jax.jit(run)
    rounds = _ceil_div(math.prod(tiling.counts), devices)
    blocks = _loop(functools.partial(run, values), rounds, progress)
    return jax.tree.map(tiling.assemble, blocks)


class _Tiling(NamedTuple):
    """A grid cut into equal blocks. The last along an axis repeats its last value."""

    lengths: tuple[int, ...]
    block: tuple[int, ...]

    @property
    def counts(self) -> tuple[int, ...]:
        return tuple(map(_ceil_div, self.lengths, self.block))

    def assemble(self, blocks: Array) -> Array:
        """Join an array of shape (rounds, devices, *block, ...) into the grid."""
        rank, counts = len(self.block), self.counts
        blocks = jax.lax.collapse(blocks, 0, 2)[: math.prod(counts)]
        blocks = blocks.reshape(counts + blocks.shape[1:])
        interleaved = jnp.moveaxis(blocks, range(rank), range(0, 2 * rank, 2))
        padded = tuple(map(math.prod, zip(counts, self.block, strict=True)))
        grid = interleaved.reshape(padded + blocks.shape[2 * rank :])
        return grid[tuple(map(slice, self.lengths))]


@functools.partial(jax.jit, static_argnames="tiling")
def _select(tiling: _Tiling, axes: list[Any], number: Array) -> list[Any]:
    """The values of each axis in the block with this number."""
    corner = jnp.unravel_index(number, tiling.counts)
    selected = []
    for axis, place, size, length in zip(axes, corner, tiling.block, tiling.lengths, strict=True):
        indices = jnp.minimum(place * size + jnp.arange(size), length - 1)
        selected.append(jax.tree.map(operator.itemgetter(indices), axis))
    return selected


def _over_grid(fn: Callable[..., Any], rank: int) -> Callable[..., Any]:
    for position in reversed(range(rank)):
        fn = jax.vmap(fn, [0 if other == position else None for other in range(rank)])
    return fn


def _run_round(
    fn: Callable[..., Any],
    tiling: _Tiling,
    mesh: Mesh | None,
    axes: list[Any],
    number: Array,
) -> Any:
    """Evaluate one block on each device. Every leaf is (devices, *block, ...)."""
    evaluate = _over_grid(fn, len(axes))
    if mesh is None:
        block = evaluate(*_select(tiling, axes, number))
        return jax.tree.map(lambda leaf: leaf[None], block)

    def on_device(axes: list[Any], number: Array) -> Any:
        own = number * mesh.size + jax.lax.axis_index(mesh.axis_names)
        return jax.lax.all_gather(evaluate(*_select(tiling, axes, own)), mesh.axis_names)

    everywhere = PartitionSpec()
    # A solver's loop starts from constants, which the check for varying values refuses.
    return jax.shard_map(
        on_device, mesh=mesh, in_specs=everywhere, out_specs=everywhere, check_vma=False
    )(axes, number)


def _loop(run: Callable[[Any], Any], rounds: int, progress: bool) -> Any:
    """Stack the results of all rounds."""
    compiling = is_compiling()
    if compiling and progress:
        raise ValueError(
            "progress=True cannot show a bar from inside jax.jit. Apply jax.jit to the "
            "function that is swept, not to the sweep."
        )
    if compiling:
        return jax.lax.map(run, jnp.arange(rounds))
    # A Python loop reuses the programs that `fn` compiled; a scan would be a new one.
    results = [
        jax.block_until_ready(run(np.int32(number)))
        for number in (_with_bar(range(rounds)) if progress else range(rounds))
    ]
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *results)


def _with_bar(rounds: range) -> Iterable[int]:
    try:
        from tqdm import tqdm
    except ImportError as error:
        raise ImportError("progress=True needs tqdm: pip install tqdm") from error
    return tqdm(rounds, desc="sweep", unit="batch")


def _block_shape(lengths: tuple[int, ...], batch_size: int | None, devices: int) -> tuple[int, ...]:
    """Cut the grid so that every device has a block, and none exceeds `batch_size`."""

    def cut(parts: Sequence[int]) -> list[int]:
        return list(map(_ceil_div, lengths, parts))

    parts = [1] * len(lengths)
    for factor in _prime_factors(devices):
        options = [
            [*parts[:axis], parts[axis] * factor, *parts[axis + 1 :]] for axis in range(len(parts))
        ]
        parts = min(options, key=lambda option: math.prod(cut(option)))
    block = cut(parts)
    room = math.prod(block) if batch_size is None else int(batch_size)
    for axis in reversed(range(len(block))):
        # Equal pieces need less padding than full ones and a remainder.
        block[axis] = _ceil_div(block[axis], _ceil_div(block[axis], room))
        room //= block[axis]
    return tuple(block)


def _prime_factors(number: int) -> list[int]:
    """The prime factors, largest first."""
    if number == 1:
        return []
    least = next(factor for factor in range(2, number + 1) if number % factor == 0)
    return [*_prime_factors(number // least), least]


def _ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def _is_values(node: Any) -> bool:
    """Whether a node lists an argument's values, and is not the structure of one."""
    if type(node) is tuple:
        return all(isinstance(item, numbers.Real) for item in node)
    return isinstance(node, list)


def _length(axis: Any) -> int:
    leaves = jax.tree.leaves(axis, is_leaf=_is_values)
    lengths = {
        len(leaf) if isinstance(leaf, list | tuple | range) or np.ndim(leaf) else 0
        for leaf in leaves
    }
    if len(lengths) != 1 or 0 in lengths:
        raise ValueError(
            "Each axis of a sweep needs at least one value, and as many in all of its "
            f"leaves, but one has lengths {sorted(lengths)} (a scalar counts as 0). "
            "Close over fixed values in the function, and pass options by keyword."
        )
    return lengths.pop()


def _stacked(values: Any) -> Any:
    """Turn an axis's values into arrays that lead with that axis."""
    if isinstance(values, list):
        return jax.tree.map(lambda *leaves: _as_axis(leaves), *values, is_leaf=_is_values)
    return _as_axis(values)


def _as_axis(values: Any) -> Array:
    if isinstance(values, jax.Array):
        return values
    with jax.ensure_compile_time_eval():
        if isinstance(values, tuple) and isinstance(values[0], jax.Array):
            return jnp.stack(values)
        return jnp.asarray(as_array("An axis of the sweep", values))


def _check_options(fn: Any, axes: tuple[Any, ...], batch_size: Any, mesh: Mesh | None) -> None:
    if not callable(fn) or not axes:
        raise ValueError("sweep needs a function and at least one axis. Call sweep(fn, values).")
    if batch_size is not None and not (
        isinstance(batch_size, numbers.Integral) and int(batch_size) > 0
    ):
        raise ValueError(
            f"batch_size is {batch_size}, but must be a positive integer. Pass None to "
            "evaluate the whole grid at once."
        )
    if mesh is not None and not isinstance(mesh, Mesh):
        raise ValueError(
            f"mesh is a {type(mesh).__name__}, but must be a jax.sharding.Mesh. Pass "
            'jax.make_mesh((jax.device_count(),), ("grid",)).'
        )
