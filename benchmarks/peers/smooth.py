"""The peers' ridge, least-squares and evidence fits."""

import functools

import numpy as np
from scipy import linalg

from benchmarks.peers import Route, in_folds
from benchmarks.problems import FOLDS


def ridge_routes(problem):
    return [
        Route("scikit-learn", "Ridge, cholesky", functools.partial(_ridge, solver="cholesky")),
        Route("scikit-learn", "Ridge, svd", functools.partial(_ridge, solver="svd")),
        Route("himalaya", "solve_ridge_svd", _himalaya),
        Route("SciPy", "eigh, by hand", _eigh_by_hand, ranked=False),
    ]


def small_ridge_routes():
    return [Route("scikit-learn", "ridge_regression", _ridge_regression)]


def ridge_fold_routes(problem):
    kernel = Route("himalaya", "solve_kernel_ridge_cv_eigenvalues", _least_loss_by_kernel)
    return in_folds(ridge_routes(problem)) + ([] if problem.tall else [kernel])


def loo_routes(problem):
    return _ridge_cv_routes(problem, _least_loss, (None,))


def tuned_loo_routes(problem):
    """RidgeCV cannot search, so it gets ever finer grids."""
    return _ridge_cv_routes(problem, _best_penalty, (7, 13, 25, 49, 97, 193))


def _ridge_cv_routes(problem, solve, settings):
    return [
        Route("scikit-learn", f"RidgeCV, {mode}", functools.partial(solve, mode=mode), settings)
        for mode in (["auto", "svd"] if problem.tall else ["eigen"])
    ]


def least_squares_routes(problem):
    # Normal equations are right on these data, but lose every digit on ill-conditioned ones.
    normal_equations = functools.partial(_ridge, solver="cholesky")
    return [
        Route("SciPy", "lstsq, gelsy", functools.partial(_lstsq, driver="gelsy")),
        Route("SciPy", "lstsq, gelsd", functools.partial(_lstsq, driver="gelsd")),
        Route("scikit-learn", "LinearRegression", _linear_regression),
        Route("statsmodels", "OLS, qr", _ols),
        Route("scikit-learn", "normal equations", normal_equations, ranked=False),
    ]


def least_norm_routes(problem):
    # The default cutoff may keep the direction that centring has emptied.
    return [
        Route("SciPy", f"lstsq, {driver}", functools.partial(_lstsq, driver=driver, cond=1e-10))
        for driver in ("gelsy", "gelsd")
    ] + [Route("scikit-learn", "LinearRegression", _linear_regression)]


def evidence_routes(problem):
    return [Route("scikit-learn", "BayesianRidge", _bayesian_ridge, (1e-3, 1e-5, 1e-7))]


def _repeated(problem):
    """One copy of y for each penalty: both libraries take a penalty for each target."""
    y = problem.y
    return y if y.ndim > 1 else np.repeat(y[:, None], len(problem.l2), axis=1)


def _penalties(problem):
    return problem.l2 if problem.y.ndim == 1 else problem.l2[0]


def _ridge(problem, _, *, solver):
    from sklearn.linear_model import Ridge

    model = Ridge(_penalties(problem), solver=solver).fit(problem.X, _repeated(problem))
    return np.atleast_2d(model.coef_), model.intercept_


def _ridge_regression(problem, _):
    from sklearn.linear_model import ridge_regression

    mean, level = problem.X.mean(axis=0), problem.y.mean()
    coef = ridge_regression(problem.X - mean, problem.y - level, problem.l2[0], check_input=False)
    return coef[None], level - coef[None] @ mean


def _himalaya(problem, _):
    from himalaya.ridge import solve_ridge_svd

    coef, intercept = solve_ridge_svd(
        problem.X, _repeated(problem), _penalties(problem), fit_intercept=True
    )
    return coef.T, intercept


def _least_loss_by_kernel(problem, _):
    from himalaya.kernel_ridge import solve_kernel_ridge_cv_eigenvalues as solve

    X, y = problem.X, problem.y[:, None]
    return -solve(X @ X.T, y, problem.l2, cv=FOLDS, fit_intercept=True)[2]


def _eigh_by_hand(problem, _):
    mean, level = problem.X.mean(axis=0), problem.y.mean(axis=0)
    X, y = problem.X - mean, (problem.y - level).T
    eigenvalues, vectors = linalg.eigh(X.T @ X, driver="evd")
    coef = (y @ X @ vectors / (eigenvalues + problem.l2[:, None])) @ vectors.T
    return coef, level - coef @ mean


def _least_loss(problem, _, *, mode):
    from sklearn.linear_model import RidgeCV

    model = RidgeCV(problem.l2, gcv_mode=mode, alpha_per_target=problem.y.ndim > 1)
    return -model.fit(problem.X, problem.y).best_score_


def _best_penalty(problem, count, *, mode):
    from sklearn.linear_model import RidgeCV

    grid = np.geomspace(problem.l2[0], problem.l2[-1], count)
    return RidgeCV(grid, gcv_mode=mode).fit(problem.X, problem.y).alpha_


def _lstsq(problem, _, *, driver, cond=None):
    mean = problem.columns.mean(axis=0)
    X, y = problem.columns - mean, problem.y - problem.y.mean()
    coef = linalg.lstsq(X, y, cond, lapack_driver=driver, overwrite_a=True, check_finite=False)[0]
    return coef, problem.y.mean() - mean @ coef


def _linear_regression(problem, _):
    from sklearn.linear_model import LinearRegression

    model = LinearRegression().fit(problem.columns, problem.y)
    return model.coef_, model.intercept_


def _ols(problem, _):
    from statsmodels.regression.linear_model import OLS

    design = np.column_stack([problem.X, np.ones(len(problem.y))])
    params = OLS(problem.y, design, hasconst=True).fit(method="qr").params
    return params[:-1], params[-1]


def _bayesian_ridge(problem, tol):
    from sklearn.linear_model import BayesianRidge

    # No hyperpriors, and no intercept, which it counts as a free degree of freedom.
    flat = dict.fromkeys(["alpha_1", "alpha_2", "lambda_1", "lambda_2"], 0.0)
    model = BayesianRidge(tol=tol, fit_intercept=False, **flat).fit(problem.X, problem.y)
    return model.alpha_**-0.5, model.lambda_**-0.5
