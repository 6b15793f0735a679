"""One run of an optax optimiser, in one compiled loop."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxreg._src.linalg.lanes import select


class Visit(NamedTuple):
    """A point with its value and gradient."""

    z: Array
    value: Array
    gradient: Array


class _State(NamedTuple):
    next: Array
    optimiser: Any
    best: Visit
    steps: Array
    going: Array


def descend(
    solver: optax.GradientTransformation,
    fn: Callable[[Array], Array],
    start: Array,
    target: Array,
    max_steps: Array,
) -> tuple[Visit, Array]:
    """Step until the gradient's norm is within `target`; return the best point and the steps."""
    optimiser = optax.with_extra_args_support(solver)
    initial = optimiser.init(start)
    # A line search has already evaluated the point that it accepts.
    searches = optax.tree.get(initial, "grad") is not None

    def evaluate(state: _State) -> Visit:
        if searches:
            reuse = optax.value_and_grad_from_state(fn)
            return Visit(state.next, *reuse(state.next, state=state.optimiser))
        return Visit(state.next, *jax.value_and_grad(fn)(state.next))

    def step(state: _State) -> _State:
        visit = evaluate(state)
        norm = jnp.linalg.norm(visit.gradient)
        sound = (norm < 1e8) & jnp.isfinite(visit.value)
        best = select(
            sound & ((visit.value <= state.best.value) | (norm <= target)), visit, state.best
        )

        def update() -> _State:
            updates, moved = optimiser.update(
                visit.gradient,
                state.optimiser,
                visit.z,
                value=visit.value,
                grad=visit.gradient,
                value_fn=fn,
            )
            moved = jax.tree.map(lambda new, old: new.astype(old.dtype), moved, state.optimiser)
            z = visit.z + updates.astype(start.dtype)
            return _State(z, moved, best, state.steps + 1, jnp.array(True))

        going = sound & (norm > target) & (state.steps < max_steps)
        return lax.cond(going, update, lambda: state._replace(best=best, going=going))  # type: ignore[no-any-return]

    unseen = Visit(start, jnp.full((), jnp.inf, start.dtype), start)
    initial = jax.tree.map(jnp.asarray, initial)
    end = lax.while_loop(
        lambda state: state.going,
        step,
        _State(start, initial, unseen, jnp.int32(0), jnp.array(True)),
    )
    return end.best, end.steps
