"""The result of a fit, and what all results share."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxreg._src import checks
from jaxreg._src.densities.density_checks import LIKELIHOODS, as_likelihood
from jaxreg._src.densities.likelihoods import Likelihood
from jaxreg._src.densities.model import Params, linear_predictor
from jaxreg._src.inputs import as_features
from jaxreg._src.prediction import predictive
from jaxreg._src.prediction.predictive import Predictive
from jaxreg._src.pytree import pytree
from jaxreg._src.solvers.solution import Solution
from jaxreg._src.status import Status
from jaxreg._src.tracing import is_concrete


@pytree("jaxreg")
class Fit:
    """A point estimate. Under `jax.vmap` every field gains the batch's leading axes.

    Attributes:
        params: The estimate.
        likelihood: The model's likelihood or, from a shortcut, `Normal(scale=√(RSS/Σw))`.
        status: A `Status`, as an int32 array.
        steps: The pivots or iterations taken; zero in closed form.
        optimality: The distance from optimal, free of the units of X and y: the duality gap
            over `½‖y‖²` from the sparse solver, and a scaled gradient norm from the others.

    Examples:
        >>> import jaxreg
        >>> fit = jaxreg.least_squares([[0.0], [1.0], [2.0]], [1.0, 3.0, 5.0])
        >>> fit
        Fit(coef=[2.], intercept=1., status=OK)
        >>> print(fit.predict([[10.0]]))
        [21.]
    """

    params: Params
    likelihood: Likelihood
    status: Array
    steps: Array
    optimality: Array

    @property
    def coef(self) -> Array:
        """The coefficients, of shape (..., p)."""
        return self.params.coef

    @property
    def intercept(self) -> Array | None:
        """The intercept, or None for a model without one."""
        return self.params.intercept

    @property
    def ok(self) -> Array:
        """Whether the status is `Status.OK`."""
        return self.status == int(Status.OK)

    def predict(self, X: ArrayLike) -> Array:
        """`likelihood.mean(eta)` for each row of `X`, of shape (..., n)."""
        eta = self._eta(X)
        mean: Array = predictive.over_lanes(_mean, eta.ndim - 1)(self.likelihood, eta)
        return mean

    def predictive(self, X: ArrayLike, *, likelihood: Likelihood | None = None) -> Predictive:
        """The plug-in distribution of new targets, which takes the estimate as exact.

        Args:
            X: The new rows.
            likelihood: The likelihood of those rows, if it has a value for each, as known error
                bars do. It applies to every fit of a batch.
        """
        eta = self._eta(X)
        return predictive.plug_in(likelihood_of_new_rows(self.likelihood, likelihood, eta), eta)

    def _eta(self, X: ArrayLike) -> Array:
        return linear_predictor(self.params, as_features(X, self.coef.shape[-1]))

    def __repr__(self) -> str:
        fields = {"coef": self.params.coef, "intercept": self.params.intercept}
        return describe("Fit", fields, self.status)


def _mean(likelihood: Likelihood, eta: Array) -> Array:
    return likelihood.mean(eta)


def likelihood_of_new_rows(fitted: Any, given: Any, eta: Array) -> Any:
    """The likelihood for a predictive, with the leading axes of `eta` (..., n) on its leaves."""
    lanes = eta.shape[:-1]
    if given is not None:
        given = as_likelihood(given, eta.shape[-1], eta.dtype)
        if not lanes:
            return given
        return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, lanes + jnp.shape(leaf)), given)
    if type(fitted) in LIKELIHOODS and any(
        jnp.ndim(a) > len(lanes) for a in jax.tree.leaves(fitted)
    ):
        raise ValueError(
            "The likelihood has one value for each fitted row, which says nothing of new rows. "
            "Pass likelihood=, such as likelihoods.Normal(scale=new_error_bars)."
        )
    return fitted


def as_fit(solution: Solution, likelihood: Likelihood, intercept: bool, valid: Array) -> Fit:
    """Wrap a solution, as NaN with `INVALID_INPUT` unless the input was valid."""
    status = jnp.where(valid, solution.status, jnp.int32(Status.INVALID_INPUT))
    params = Params(solution.coef, solution.intercept if intercept else None)
    fit = Fit(
        params, likelihood, status, solution.steps, jax.lax.stop_gradient(solution.optimality)
    )
    return checks.poison(fit, status != int(Status.INVALID_INPUT))


def describe(name: str, fields: dict[str, Any], status: Any = None) -> str:
    """A one-line `repr`: values where they are few, and shapes where they are not."""
    parts = [f"{key}={_brief(value)}" for key, value in fields.items() if value is not None]
    if status is not None:
        parts.append(f"status={_statuses(status)}")
    return f"{name}({', '.join(parts)})"


def _is_readable(value: Any) -> bool:
    is_array = isinstance(value, jax.Array | np.ndarray | np.generic)
    return is_array and is_concrete(value) and getattr(value, "is_fully_addressable", True)


def _brief(value: Any) -> str:
    if not hasattr(value, "shape"):
        return repr(value)
    if _is_readable(value) and value.ndim <= 1 and value.size <= 10:
        return np.array2string(np.asarray(value), precision=4, separator=", ", max_line_width=200)
    return f"{value.dtype}{list(value.shape)}"


def _statuses(status: Any) -> str:
    if not _is_readable(status) or status.dtype.kind != "i":
        return _brief(status)
    if status.ndim == 0:
        return Status(int(status)).name
    codes, counts = np.unique(status, return_counts=True)
    return " + ".join(f"{n} {Status(code).name}" for code, n in zip(codes, counts, strict=True))
