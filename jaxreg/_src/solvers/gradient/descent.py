"""One run of an optax optimiser, in one compiled loop."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxreg._src.linalg.lanes import select
from jaxreg._src.solvers.gradient.line_search import rounding_of

# The gradient starts near one, so an optimiser that has reached this has blown up.
_RUNAWAY = 1e8


class Visit(NamedTuple):
    """A point with its value and gradient."""

    z: Array
    value: Array
    gradient: Array


class _State(NamedTuple):
    last: Visit
    best: Visit
    optimiser: Any
    steps: Array
    going: Array


def has_line_search(solver: optax.GradientTransformation, z: Array) -> bool:
    """Whether the optimiser searches along its step, and keeps the gradient that it finds."""
    return optax.tree.get(jax.eval_shape(solver.init, z), "grad") is not None


def _initial_state(solver: optax.GradientTransformation, z: Array) -> Any:
    """In the dtype of `z`: optax makes some of it in JAX's default float, which may be wider."""

    def cast(leaf: Any) -> Array:
        is_float = jnp.issubdtype(jnp.result_type(leaf), jnp.floating)
        return jnp.asarray(leaf, z.dtype if is_float else None)

    return jax.tree.map(cast, solver.init(z))


def _typed_like(old: Any, new: Any) -> Any:
    """An optimiser's new state, in the dtypes of the old."""
    return jax.tree.map(lambda old, new: jnp.asarray(new, old.dtype), old, new)


def descend(
    solver: optax.GradientTransformation,
    visit: Callable[[Array], Visit],
    start: Visit,
    target: Array,
    max_steps: Array,
) -> tuple[Visit, Array]:
    """Step until the gradient's norm is within `target`; return the best point and the steps."""
    optimiser = optax.with_extra_args_support(solver)
    initial = _initial_state(optimiser, start.z)
    searches = has_line_search(solver, start.z)

    def value_fn(z: Array) -> Array:
        fixed, value, gradient = visit(lax.stop_gradient(z))
        return value + gradient @ (z - fixed)

    def step(state: _State) -> _State:
        z, value, gradient = state.last
        # Under vmap a lane that has finished still comes here, and must not prolong a search.
        gradient = jnp.where(state.going, gradient, 0)
        update, memory = optimiser.update(
            gradient, state.optimiser, z, value=value, grad=gradient, value_fn=value_fn
        )
        memory = _typed_like(initial, memory)
        moved = z + update.astype(z.dtype)
        if searches:  # The search has already evaluated the point that it accepts.
            last = Visit(moved, optax.tree.get(memory, "value"), optax.tree.get(memory, "grad"))
        else:
            last = visit(moved)

        norm = jnp.linalg.norm(last.gradient)
        sound = (norm < _RUNAWAY) & jnp.isfinite(last.value + moved.sum())
        better = sound & (last.value <= state.best.value + rounding_of(value))
        stuck = searches & jnp.all(moved == z)
        going = sound & ~stuck & (norm > target) & (state.steps + 1 < max_steps)
        return _State(last, select(better, last, state.best), memory, state.steps + 1, going)

    state = _State(start, start, initial, jnp.int32(0), max_steps > 0)
    end = lax.while_loop(lambda state: state.going, step, state)
    return end.best, end.steps
