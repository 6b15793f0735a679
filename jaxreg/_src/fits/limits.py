"""The `tol`, `max_steps` and `solver` arguments."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import DTypeLike

from jaxreg._src import checks
from jaxreg._src.checks import Requirement
from jaxreg._src.inputs import as_array, as_scalar, cast
from jaxreg._src.solvers.solution import Limits


def as_limits(tol: Any, max_steps: Any, dtype: DTypeLike) -> Limits:
    """Convert the stopping rule to arrays, so that new values do not compile again."""
    if max_steps is not None:
        steps = as_array("max_steps", max_steps)
        if steps.ndim != 0 or not jnp.issubdtype(steps.dtype, jnp.integer):
            raise ValueError(
                f"max_steps is {max_steps!r}, but must be one integer. Pass None for the default."
            )
        steps = np.clip(steps, -1, 2**30) if isinstance(steps, np.ndarray) else steps
        max_steps = cast(steps, np.int32)
    return Limits(None if tol is None else as_scalar("tol", tol, dtype), max_steps)


def limit_requirements(limits: Limits) -> list[Requirement]:
    """Neither limit is negative."""
    return [
        checks.require(name, value, checks.NON_NEGATIVE, "Pass None for the default.")
        for name, value in limits._asdict().items()
        if value is not None
    ]


def check_solver(solver: Any) -> None:
    """Refuse anything but None or an optax optimiser."""
    if solver is not None and not isinstance(solver, optax.GradientTransformation):
        raise ValueError(
            f"solver is {solver!r}, but must be an optax optimiser such as optax.lbfgs() or "
            "optax.adam(1e-2). Pass None to let the model choose."
        )
