"""A line search for L-BFGS that compiles to a fraction of optax's zoom search.

It brackets a step that meets the weak Wolfe conditions (Lewis and Overton). Once the values differ
only by rounding, the slopes say whether the step went downhill (Hager and Zhang).
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxreg._src.linalg.floats import epsilon
from jaxreg._src.linalg.lanes import select

_MAX_TRIALS = 30


class _Accepted(NamedTuple):
    """Under the names by which optax's own searches offer their last evaluation."""

    value: Array
    grad: Array


class _Bracket(NamedTuple):
    short: Array  # the longest step known to go downhill
    long: Array  # the shortest known to go too far
    accepted: _Accepted  # at the short step
    trials_left: Array


def rounding_of(value: Array) -> Array:
    """The change in a surrogate's value that means nothing."""
    return 32 * epsilon(value) * jnp.abs(value)


def _init(params: Any) -> Any:
    return _Accepted(jnp.zeros((), params.dtype), params)


def _update(
    direction: Any,
    state: Any,
    params: Any = None,
    *,
    value: Array,
    grad: Array,
    value_fn: Callable[[Array], Array],
) -> tuple[Array, _Accepted]:
    first_slope, noise = grad @ direction, rounding_of(value)

    def try_step(bracket: _Bracket) -> _Bracket:
        short, long = bracket.short, bracket.long
        within = jnp.where(short > 0, (short + long) / 2, long / 4)
        step = jnp.where(long < jnp.inf, within, jnp.maximum(4 * short, 1))
        trial = _Accepted(*jax.value_and_grad(value_fn)(params + step * direction))
        change, slope = trial.value - value, trial.grad @ direction
        downhill = change < 1e-4 * step * first_slope - noise
        downhill |= (change <= noise) & (slope <= -0.8 * first_slope)
        return _Bracket(
            jnp.where(downhill, step, short),
            jnp.where(downhill, long, step),
            select(downhill, trial, bracket.accepted),
            jnp.where(downhill & (slope >= 0.9 * first_slope), 0, bracket.trials_left - 1),
        )

    zero, trials = jnp.zeros_like(value), jnp.int32(_MAX_TRIALS) * (first_slope < 0)
    start = _Bracket(zero, zero + jnp.inf, _Accepted(value, grad), trials)
    end = lax.while_loop(lambda bracket: bracket.trials_left > 0, try_step, start)
    return end.short * direction, end.accepted


BRACKETING = optax.GradientTransformationExtraArgs(_init, _update)
"""The search, for `optax.lbfgs(linesearch=...)`. If it fails, the update is zero."""
