"""Penalised least squares by name: `½ Σ w r² + l1 ‖coef‖₁ + ½ l2 ‖coef‖²`."""

import numbers
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxreg._src import checks
from jaxreg._src.checks import Requirement
from jaxreg._src.densities import likelihoods
from jaxreg._src.densities.model_checks import as_intercept
from jaxreg._src.fits.fit import ADVICE
from jaxreg._src.fits.limits import as_limits, limit_requirements
from jaxreg._src.fits.results import Fit, as_fit
from jaxreg._src.inputs import Data, as_data, as_scalar
from jaxreg._src.linalg.blocks import Rows, sum_blocks
from jaxreg._src.linalg.design import make_design
from jaxreg._src.linalg.roots import centre
from jaxreg._src.placement import verb
from jaxreg._src.solvers import squares
from jaxreg._src.solvers.solution import Limits, Penalty
from jaxreg._src.status import Status


def least_squares(
    X: ArrayLike, y: ArrayLike, *, weights: ArrayLike | None = None, intercept: bool = True
) -> Fit:
    """Minimise `½ Σ w r²`: maximum likelihood under Gaussian noise.

    Ill-conditioned problems are refined in twice the working precision. If the columns are
    dependent the result has the least norm, and the status is `RANK_DEFICIENT`.

    Args:
        X: The features, (n, p).
        y: The targets, (n,).
        weights: How many times each row counts, (n,).
        intercept: Whether to fit one.

    Returns:
        The fit. Its `likelihood.scale` is `√(RSS/Σw)`, the maximum-likelihood noise scale.

    Examples:
        >>> import jaxreg
        >>> fit = jaxreg.least_squares([[0.0], [1.0], [2.0], [3.0]], [1.0, 2.0, 2.0, 4.0])
        >>> print(fit, f"{fit.likelihood.scale:.3f}")
        Fit(coef=[0.9], intercept=0.9, status=OK) 0.418
    """
    return _penalised(X, y, weights, intercept, {})


def ridge(
    X: ArrayLike,
    y: ArrayLike,
    l2: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    intercept: bool = True,
) -> Fit:
    """Minimise `½ Σ w r² + ½ l2 ‖coef‖²`: the MAP under `priors.Normal(scale=σ/√l2)`.

    A `jax.vmap` over `l2` shares one decomposition.

    Args:
        X: The features, (n, p).
        y: The targets, (n,).
        l2: The penalty, a non-negative scalar. It is scikit-learn's `alpha`.
        weights: How many times each row counts, (n,).
        intercept: Whether to fit one. It is never penalised.

    Examples:
        >>> import jaxreg
        >>> jaxreg.ridge([[-1.0], [0.0], [1.0]], [1.0, 3.0, 5.0], 2.0)
        Fit(coef=[1.], intercept=3., status=OK)
    """
    return _penalised(X, y, weights, intercept, {"l2": l2})


def lasso(
    X: ArrayLike,
    y: ArrayLike,
    l1: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    intercept: bool = True,
    tol: ArrayLike | None = None,
    max_steps: ArrayLike | None = None,
) -> Fit:
    """Minimise `½ Σ w r² + l1 ‖coef‖₁`: the MAP under `priors.Laplace(scale=σ²/l1)`.

    A `jax.vmap` over `l1`, in any order, runs as one exact path.

    Args:
        X: The features, (n, p).
        y: The targets, (n,).
        l1: The penalty, a non-negative scalar. It is `Σw` times scikit-learn's `alpha`.
        weights: How many times each row counts, (n,).
        intercept: Whether to fit one. It is never penalised.
        tol: The bound on the duality gap over `½‖y‖²`: 1e-8 in float64, and 1e-4 in float32.
        max_steps: The most pivots to take.

    Examples:
        >>> import jax, jaxreg
        >>> X, y = [[-1.0], [0.0], [1.0]], [1.0, 3.0, 5.0]
        >>> path = jax.vmap(lambda l1: jaxreg.lasso(X, y, l1))(jax.numpy.array([4.0, 2.0, 1.0]))
        >>> print(path.coef[:, 0].round(3))
        [0.  1.  1.5]
    """
    return _penalised(X, y, weights, intercept, {"l1": l1}, tol, max_steps)


def elastic_net(
    X: ArrayLike,
    y: ArrayLike,
    l1: ArrayLike,
    l2: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    intercept: bool = True,
    tol: ArrayLike | None = None,
    max_steps: ArrayLike | None = None,
) -> Fit:
    """Minimise `½ Σ w r² + l1 ‖coef‖₁ + ½ l2 ‖coef‖²`.

    Args:
        X: The features, (n, p).
        y: The targets, (n,).
        l1: The penalty on absolute values, a non-negative scalar.
        l2: The penalty on squares, a non-negative scalar.
        weights: How many times each row counts, (n,).
        intercept: Whether to fit one. It is never penalised.
        tol: The bound on the duality gap over `½‖y‖²`: 1e-8 in float64, and 1e-4 in float32.
        max_steps: The most iterations to take.

    Examples:
        >>> import jaxreg
        >>> jaxreg.elastic_net([[-1.0], [0.0], [1.0]], [1.0, 3.0, 5.0], 2.0, 2.0)
        Fit(coef=[0.5], intercept=3., status=OK)
    """
    return _penalised(X, y, weights, intercept, {"l1": l1, "l2": l2}, tol, max_steps)


def l1_grid(
    X: ArrayLike,
    y: ArrayLike,
    *,
    num: int = 100,
    min_ratio: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    intercept: bool = True,
) -> Array:
    """Penalties that fall geometrically from `max |XᵀW(y − ȳ)|`, the least that zeroes all.

    Args:
        X: The features, (n, p).
        y: The targets, (n,).
        num: How many penalties.
        min_ratio: The last over the first, in (0, 1]. It defaults to 1e-4, or 1e-2 if `Σw < p`.
        weights: How many times each row counts, (n,).
        intercept: Whether the fits will have one.

    Examples:
        >>> import jaxreg
        >>> grid = jaxreg.l1_grid([[-1.0], [0.0], [1.0]], [1.0, 3.0, 5.0], num=3, min_ratio=0.01)
        >>> print(grid.round(3))
        [4.   0.4  0.04]
    """
    data = as_data(X, y, weights)
    if isinstance(num, bool) or not isinstance(num, numbers.Integral) or num < 1:
        raise ValueError(
            f"num is {num!r}, but must be a positive integer, static under jax.jit. Try 100."
        )
    checks.check_size("penalties", int(num), "Pass a smaller num.")
    ratio = None if min_ratio is None else as_scalar("min_ratio", min_ratio, data.X.dtype)
    grid, status = _l1_grid(data, ratio, num=int(num), intercept=as_intercept(intercept))
    checks.report(
        status,
        lambda: [*checks.feature_requirements(data), *_grid_requirements(data, ratio)],
        ADVICE,
    )
    return grid


def _penalised(
    X: Any,
    y: Any,
    weights: Any,
    intercept: bool,
    strengths: dict[str, Any],
    tol: Any = None,
    max_steps: Any = None,
) -> Fit:
    data = as_data(X, y, weights)
    dtype = data.X.dtype
    penalty = Penalty(**{name: as_scalar(name, value, dtype) for name, value in strengths.items()})
    limits = as_limits(tol, max_steps, dtype)
    result = _fit(data, penalty, limits, intercept=as_intercept(intercept))
    checks.report(
        result.status,
        lambda: [*checks.feature_requirements(data), *_requirements(data, penalty, limits)],
        ADVICE,
    )
    return result


@verb(static=["intercept"])
def _fit(data: Data, penalty: Penalty, limits: Limits, *, intercept: bool) -> Fit:
    solution = squares.solve(Rows(*data), penalty, intercept, limits)
    valid = checks.all_hold(_requirements(data, penalty, limits))
    return as_fit(solution, likelihoods.Normal(scale=solution.noise), intercept, valid)


def _requirements(data: Data, penalty: Penalty, limits: Limits) -> list[Requirement]:
    strengths = {name: value for name, value in penalty._asdict().items() if value is not None}
    cure = "Pass 0 for no penalty."
    return [
        *checks.target_requirements(data),
        *(
            checks.require(name, value, checks.NON_NEGATIVE, cure)
            for name, value in strengths.items()
        ),
        *limit_requirements(limits),
    ]


_FRACTION = checks.Rule(lambda x: (x > 0) & (x <= 1), "in (0, 1]")


def _grid_requirements(data: Data, ratio: Array | None) -> list[Requirement]:
    cure = "It is the smallest penalty over the largest, such as 1e-3."
    own = [] if ratio is None else [checks.require("min_ratio", ratio, _FRACTION, cure)]
    return [*checks.target_requirements(data), *own]


@verb(static=["num", "intercept"])
def _l1_grid(data: Data, ratio: Array | None, *, num: int, intercept: bool) -> tuple[Array, Array]:
    valid = checks.all_hold(_grid_requirements(data, ratio))
    design = make_design(jax.lax.stop_gradient(Rows(*data)), intercept)
    x_units, y_units = design.x_units, design.y_units

    def sums(rows: Rows) -> tuple[Array, Array, Array, Array]:
        weights = rows.weights_or_ones
        X = centre(rows.X, rows.weights, x_units.shift, x_units.low)
        y = centre(rows.y, rows.weights, y_units.shift, y_units.low)
        return (weights * y) @ X, weights @ X, weights @ y, weights.sum()

    cross, x_sum, y_sum, total = sum_blocks(sums, Rows(*data))
    if intercept:
        cross -= y_sum * x_sum / total
    if ratio is None:
        ratio = jnp.where(design.total < len(cross), 1e-2, 1e-4).astype(cross.dtype)
    grid = jnp.abs(cross).max(initial=0) * ratio ** jnp.linspace(0, 1, num, dtype=cross.dtype)
    valid &= design.finite
    return checks.poison(grid, valid), jnp.where(valid, Status.OK, Status.INVALID_INPUT)
