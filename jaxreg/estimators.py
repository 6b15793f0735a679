"""scikit-learn estimators for arrays and data frames.

Install them with `pip install ".[estimators]"`. They compute in float64 whatever JAX's setting,
and hold only NumPy arrays.
"""

from jaxreg._src.extras import needs_extra as _needs_extra

with _needs_extra("estimators"):
    from jaxreg._src.estimators.exact import BayesianRegression, LinearRegression
    from jaxreg._src.estimators.penalised import ElasticNet, Lasso, Ridge
    from jaxreg._src.estimators.validated import ElasticNetCV, LassoCV, RidgeCV

__all__ = [
    "BayesianRegression",
    "ElasticNet",
    "ElasticNetCV",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "Ridge",
    "RidgeCV",
]
