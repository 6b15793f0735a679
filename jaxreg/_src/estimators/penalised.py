"""Ridge, the LASSO and the elastic net at a given penalty."""

from typing import Any

import numpy as np

from jaxreg._src.estimators import paths
from jaxreg._src.estimators.arguments import FRACTION, NON_NEGATIVE, as_number, as_numbers
from jaxreg._src.estimators.base import Regressor
from jaxreg._src.estimators.problem import Problem
from jaxreg._src.pytree import public


@public("jaxreg.estimators")
class Ridge(Regressor):
    """Minimise `Σ w r² + alpha ‖coef‖²`, as scikit-learn's `Ridge` does.

    Args:
        alpha: The penalty, or one for each target.
        fit_intercept: Whether to fit one. It is never penalised.
        standardize: Whether to penalise each coefficient in units of its column's weighted
            standard deviation. `coef_` is in the original units either way.

    Attributes:
        coef_: The coefficients, (p,) or (targets, p).
        intercept_: The intercept, or one for each target.
        coef_names_: The name of each coefficient. A level of a category is `column=level`.

    Examples:
        >>> from jaxreg.estimators import Ridge
        >>> Ridge(alpha=2.0).fit([[-1.0], [0.0], [1.0]], [1.0, 3.0, 5.0]).summary()
                   coef
        feature
        intercept   3.0
        x0          1.0
    """

    def __init__(
        self, alpha: Any = 1.0, *, fit_intercept: bool = True, standardize: bool = False
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.standardize = standardize

    def _fit(self, problem: Problem) -> tuple[np.ndarray, np.ndarray]:
        alphas = as_numbers("alpha", self.alpha, NON_NEGATIVE)
        if len(alphas) not in (1, len(problem.Y)):
            raise ValueError(
                f"alpha has {len(alphas)} values, but must have one, or one for each target "
                f"({len(problem.Y)}). Use RidgeCV to choose among several."
            )
        path = paths.ridge_path(problem, alphas if len(alphas) == 1 else alphas[:, None])
        return path.coef[:, 0], path.intercept[:, 0]


class _Sparse(Regressor):
    alpha: float
    max_iter: int | None
    tol: float | None

    def _fit_net(self, problem: Problem, l1_ratio: float) -> tuple[np.ndarray, np.ndarray]:
        alphas = np.array([as_number("alpha", self.alpha, NON_NEGATIVE)])
        path = paths.net_path(problem, alphas, l1_ratio, paths.as_stop(self.tol, self.max_iter))
        # scikit-learn counts the pass that finds nothing to do.
        self.n_iter_ = max(int(path.steps.max()), 1)
        return path.coef[:, 0], path.intercept[:, 0]


@public("jaxreg.estimators")
class Lasso(_Sparse):
    """Minimise `Σ w r² / (2 Σ w) + alpha ‖coef‖₁`, as scikit-learn's `Lasso` does.

    Args:
        alpha: The penalty.
        fit_intercept: Whether to fit one. It is never penalised.
        standardize: Whether to penalise each coefficient in units of its column's weighted
            standard deviation. `coef_` is in the original units either way.
        max_iter: The most steps to take. By default it grows with the data.
        tol: The bound on the duality gap over `½‖y‖²`, by default 1e-8.

    Attributes:
        coef_: The coefficients, (p,) or (targets, p).
        intercept_: The intercept, or one for each target.
        coef_names_: The name of each coefficient. A level of a category is `column=level`.
        n_iter_: The most steps that any target took.

    Examples:
        >>> from jaxreg.estimators import Lasso
        >>> Lasso(alpha=1 / 3).fit([[-1.0], [0.0], [1.0]], [1.0, 3.0, 5.0]).coef_
        array([1.5])
    """

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        standardize: bool = False,
        max_iter: int | None = None,
        tol: float | None = None,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.max_iter = max_iter
        self.tol = tol

    def _fit(self, problem: Problem) -> tuple[np.ndarray, np.ndarray]:
        return self._fit_net(problem, 1.0)


@public("jaxreg.estimators")
class ElasticNet(_Sparse):
    """Minimise `Σ w r² / (2 Σ w) + alpha (l1_ratio ‖coef‖₁ + ½ (1 − l1_ratio) ‖coef‖²)`.

    That is scikit-learn's `ElasticNet`. The other arguments, and the attributes, are `Lasso`'s.

    Args:
        alpha: The penalty.
        l1_ratio: The share of it that is L1, from 0 for ridge to 1 for the LASSO.

    Examples:
        >>> from jaxreg.estimators import ElasticNet
        >>> ElasticNet(alpha=4 / 3).fit([[-1.0], [0.0], [1.0]], [1.0, 3.0, 5.0]).coef_
        array([0.5])
    """

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        standardize: bool = False,
        max_iter: int | None = None,
        tol: float | None = None,
    ) -> None:
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.max_iter = max_iter
        self.tol = tol

    def _fit(self, problem: Problem) -> tuple[np.ndarray, np.ndarray]:
        return self._fit_net(problem, as_number("l1_ratio", self.l1_ratio, FRACTION))
