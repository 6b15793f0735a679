"""The peers' logistic regressions, each returning `(coef, intercept)` for every penalty."""

import functools

import numpy as np

from benchmarks.peers import Route, external

_TOLERANCES = tuple(10.0**-digits for digits in range(5, 12))


def scikit_learn_routes():
    return [
        Route("scikit-learn", solver, functools.partial(_ridge, solver=solver), _TOLERANCES)
        for solver in ["newton-cholesky", "newton-cg", "lbfgs"]
    ]


def ridge_routes(problem):
    return [*scikit_learn_routes(), *_path_solvers()]


def lasso_routes(problem):
    return [
        *_path_solvers(),
        Route("skglm", "SparseLogisticRegression", _skglm, _TOLERANCES),
        Route("scikit-learn", "saga", _saga, _TOLERANCES),
    ]


def _path_solvers():
    solvers = [("glmnet", "glmnet", external.glmnet), ("adelie", "grpnet", external.adelie)]
    return [
        Route(library, name, functools.partial(solve, logistic=True), external.THRESHOLDS)
        for library, name, solve in solvers
    ]


def _ridge(problem, tol, *, solver):
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(solver=solver, tol=tol, max_iter=10_000)
    return _warm_path(model, problem.X, problem.y, "C", 1 / problem.l2)


def _saga(problem, tol):
    """liblinear would penalise the intercept."""
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(l1_ratio=1, solver="saga", tol=tol, max_iter=10**6, random_state=0)
    return _warm_path(model, problem.X, problem.y, "C", 1 / problem.l1)


def _skglm(problem, tol):
    from skglm import SparseLogisticRegression

    model = SparseLogisticRegression(tol=tol, max_iter=200)
    return _warm_path(model, problem.columns, problem.y, "alpha", problem.l1 / len(problem.y))


def _warm_path(model, X, y, name, values):
    """From the strongest penalty down, each fit starting where the last ended."""
    model.warm_start, path = True, []
    for value in values:
        setattr(model, name, value)
        model.fit(X, y)
        path.append(np.append(model.coef_, model.intercept_))
    return np.array(path)[:, :-1], np.array(path)[:, -1]
