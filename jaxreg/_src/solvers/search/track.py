"""Derivatives of the optimum that a search found."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg import symmetric
from jaxreg._src.linalg.floats import epsilon, inverse_root
from jaxreg._src.solvers import implicit
from jaxreg._src.solvers.search.visit import Outcome, default_tol


def track(
    objective: Callable[[Array, Any, Any], Array], found: Outcome, inputs: Any, known: Any
) -> Array:
    """`found.point`, where `objective(point, inputs, known)` is least, as a function of `inputs`.

    A coordinate whose optimum is at zero or infinity stays where it is, and so does any
    combination of coordinates that the objective ignores.
    """
    gradient = jax.grad(lambda point: objective(point, lax.stop_gradient(inputs), known))
    slope, times = jax.linearize(gradient, found.point)
    hessian = lax.map(times, jnp.eye(len(slope), dtype=slope.dtype))
    curvature = jnp.diagonal(hessian)
    moving = ~found.bounded & (curvature > 10 * default_tol(slope))
    scale = jnp.where(moving, inverse_root(curvature), 0)
    scale = jnp.where(found.bounded | jnp.isfinite(curvature), scale, jnp.nan)  # Not a plateau.
    scaled = jnp.where(moving & moving[:, None], symmetric.rescale(hessian, scale), 0)
    inverse = jnp.linalg.pinv(scaled, rtol=epsilon(slope) ** 0.5, hermitian=True)
    return implicit.stationary_point(
        lambda point, inputs, fixed: objective(point, inputs, fixed[0]),
        lambda vector, fixed: fixed[1] @ vector,
        found.point,
        inputs,
        (known, symmetric.rescale(inverse, scale)),
    )
