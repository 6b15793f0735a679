"""The MAP estimate of a model."""

import optax
from jax.typing import ArrayLike

from jaxreg._src import checks
from jaxreg._src.checks import Requirement
from jaxreg._src.densities.model import Model, Params, as_params
from jaxreg._src.densities.model_checks import as_model, model_requirements
from jaxreg._src.fits import iterative, terms
from jaxreg._src.fits.limits import as_limits, check_solver, limit_requirements
from jaxreg._src.fits.results import Fit, as_fit
from jaxreg._src.inputs import Data, as_data, cast
from jaxreg._src.placement import verb
from jaxreg._src.solvers import squares
from jaxreg._src.solvers.solution import Limits, Solution
from jaxreg._src.status import Status

HIDDEN_COLUMNS = (
    "In wide data a few huge values can hide the other columns: rescale them, or use float64."
)
ADVICE = {
    Status.RANK_DEFICIENT: (
        "The columns of X are linearly dependent at this precision, so these are the "
        "coefficients of least norm. Drop the redundant columns, or add a prior or a penalty. "
        + HIDDEN_COLUMNS
    ),
    Status.MAX_STEPS: (
        "The solver stopped short of its tolerance; see fit.optimality. Raise max_steps or tol, "
        "use float64, or use a stronger prior. Only the last two help if X is wide and the "
        "prior is so weak that rounding hides it."
    ),
    Status.DIVERGED: (
        "No finite optimum was found, as happens when the classes are separable or some counts "
        "are all zero. Add a prior such as priors.Normal(scale=2.5), or narrow the one you have."
    ),
    Status.INVALID_INPUT: (
        "The fit overflowed. Rescale X, y or the weights, use a less extreme prior, or use float64."
    ),
}


def fit(
    model: Model,
    X: ArrayLike,
    y: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    solver: optax.GradientTransformation | None = None,
    init: Params | None = None,
    tol: ArrayLike | None = None,
    max_steps: ArrayLike | None = None,
) -> Fit:
    """The parameters that minimise `model.neg_log_posterior`.

    A Normal likelihood is solved in closed form under a flat or Gaussian prior, and by the exact
    sparse solver under a Laplace or elastic-net prior. Anything else goes to L-BFGS, joined by
    Newton steps under those two priors. The result is differentiable in the data, the weights and
    the model's leaves, and a `jax.vmap` over the model's scales shares one decomposition or one
    path.

    Args:
        model: The likelihood and the prior.
        X: The features, (n, p).
        y: The targets, (n,).
        weights: Multipliers of each row's log-likelihood, (n,). A row of weight 0 is absent.
        solver: An optax optimiser to use whatever the model. It works in whitened coordinates,
            so its learning rate has no units. Each new optimiser object compiles anew.
        init: Where an iterative solver starts, such as an earlier `fit.params`.
        tol: The bound on `fit.optimality`. In float64 and float32 it defaults to 1e-8 and 1e-4
            for the sparse solver, and to 1e-9 and 1e-5 for optax.
        max_steps: The most pivots or iterations to take.

    Raises:
        ValueError: For a bad shape, or a bad value that is concrete. A bad value that is traced
            gives NaN and `Status.INVALID_INPUT`.

    Examples:
        >>> import jaxreg
        >>> from jaxreg import likelihoods, priors
        >>> model = jaxreg.Model(likelihoods.Normal(scale=1.0), priors.Laplace(scale=1.0))
        >>> X = [[1.0, 1.0], [-1.0, 1.0], [1.0, -1.0], [-1.0, -1.0]]
        >>> jaxreg.fit(model, X, [5.1, 1.1, 4.9, 0.9])
        Fit(coef=[1.75, 0.  ], intercept=3., status=OK)
    """
    data = as_data(X, y, weights)
    model, limits = as_model(model, data), as_limits(tol, max_steps, data.X.dtype)
    init = None if init is None else _as_init(init, model, data)
    check_solver(solver)
    result = _fit(model, data, init, limits, solver=solver)
    checks.report(
        result.status,
        lambda: [*checks.feature_requirements(data), *_requirements(model, data, init, limits)],
        ADVICE,
    )
    return result


def estimate(
    model: Model,
    data: Data,
    solver: optax.GradientTransformation | None = None,
    init: Params | None = None,
    limits: Limits = Limits(),  # noqa: B008
) -> Solution:
    """Choose the solver for a checked model, and run it. Only X is checked for NaN."""
    if solver is None and terms.is_least_squares(model):
        start = None if init is None else init.coef
        return squares.solve(*terms.as_least_squares(model, data), model.intercept, limits, start)
    return iterative.solve(model, data, solver, init, limits)


@verb(static=["solver"])
def _fit(
    model: Model,
    data: Data,
    init: Params | None,
    limits: Limits,
    *,
    solver: optax.GradientTransformation | None,
) -> Fit:
    valid = checks.all_hold(_requirements(model, data, init, limits))
    solution = estimate(model, data, solver, init, limits)
    return as_fit(solution, model.likelihood, model.intercept, valid)


def _as_init(init: Params, model: Model, data: Data) -> Params:
    init, p = as_params(init, model.intercept), data.X.shape[1]
    if len(init.coef) != p:
        raise ValueError(
            f"init has {len(init.coef)} coefficients, but X has {p} columns. Pass the parameters "
            "of a fit to the same columns."
        )
    intercept = None if init.intercept is None else cast(init.intercept, data.X.dtype)
    return Params(cast(init.coef, data.X.dtype), intercept)


def _requirements(
    model: Model, data: Data, init: Params | None, limits: Limits
) -> list[Requirement]:
    cure = "Pass None to start afresh."
    starts = {} if init is None else vars(init)
    return [
        *checks.target_requirements(data),
        *model_requirements(model, data),
        *limit_requirements(limits),
        *(
            checks.require(f"init.{k}", v, checks.FINITE, cure)
            for k, v in starts.items()
            if v is not None
        ),
    ]
