"""The peers' LASSO and elastic-net paths, each returning `(coef, intercept)`."""

import functools

import numpy as np

from benchmarks.peers import Route, external, in_folds

_ITERATIONS = 100_000
# scikit-learn stops on the same gap as the judge's, but over ‖y‖², and often overshoots.
_GAPS = (5e-6, 5e-7, 5e-8)


def lars(problem, _):
    from sklearn import linear_model

    options = {"method": "lasso", "max_iter": _ITERATIONS}
    # Going just past the last penalty keeps lars_path's absolute tolerance out of the answer.
    last, n = 0.999 * problem.l1[-1], len(problem.y)
    if problem.tall:
        gram, cross, mean = _moments(problem)
        knots, _, path = linear_model.lars_path_gram(
            cross, gram, n_samples=1, alpha_min=last, copy_Gram=False, **options
        )
    else:
        X, y, mean = _centred(problem)
        knots, _, path = linear_model.lars_path(X, y, alpha_min=last / n, copy_X=False, **options)
        knots = knots * n
    position = np.interp(-problem.l1, -knots, np.arange(len(knots)))
    before = np.minimum(position.astype(int), len(knots) - 2)
    share = position - before
    return _with_intercept(
        problem, mean, path[:, before] * (1 - share) + path[:, before + 1] * share
    )


def descent(problem, tol, *, gram, selection="cyclic"):
    from sklearn.linear_model import enet_path

    if gram:
        precompute, cross, mean = _moments(problem)
        X, y = problem.X, problem.y - problem.y.mean()  # Only X's shape is read.
    else:
        (X, y, mean), precompute, cross = _centred(problem), False, None
    _, path, _ = enet_path(
        X,
        y,
        **_alphas(problem),
        precompute=precompute,
        Xy=cross,
        tol=tol,
        max_iter=_ITERATIONS,
        selection=selection,
        random_state=0,
        check_input=False,
        copy_X=False,
    )
    return _with_intercept(problem, mean, path)


def estimator(problem, tol):
    from sklearn.linear_model import Lasso

    model = Lasso(problem.l1[0] / len(problem.y), tol=tol, max_iter=_ITERATIONS)
    model.fit(problem.X, problem.y)
    return model.coef_[None], np.array([model.intercept_])


def celer(problem, tol):
    from celer import celer_path

    X, y, mean = _centred(problem)
    path = celer_path(X, y, "lasso", **_alphas(problem), tol=tol, max_iter=100, prune=True)[1]
    return _with_intercept(problem, mean, path)


def skglm(problem, tol):
    from skglm import ElasticNet

    X, y, mean = _centred(problem)
    penalties = _alphas(problem)
    # Its tolerance is on the gradient, so it has the units of a penalty.
    tol *= penalties["alphas"][0]
    model = ElasticNet(l1_ratio=penalties["l1_ratio"], tol=tol, max_iter=100, fit_intercept=False)
    return _with_intercept(problem, mean, model.path(X, y, penalties["alphas"])[1])


def path_routes(problem):
    """Every route that suits the problem's shape, the likely fastest first."""
    route = functools.partial(Route, "scikit-learn", settings=_GAPS)
    exact, single = not problem.l2.any(), len(problem.l1) == 1
    solve = functools.partial(descent, gram=problem.tall)
    name = "enet_path, Gram" if problem.tall else "enet_path"
    routes = [Route("scikit-learn", "lars_path", lars)] if exact else []
    routes += [
        route(f"{name}, random order", functools.partial(solve, selection="random")),
        route(name, solve),
    ]
    if problem.tall and single:
        routes.append(route("enet_path", functools.partial(descent, gram=False)))
    return [
        *routes,
        Route("celer", "celer_path", celer, (5e-7, 1e-8, 1e-10, 1e-12)),
        Route("skglm", "ElasticNet.path", skglm, (1e-6, 1e-7, 1e-8, 1e-9, 1e-10)),
        Route(
            "adelie",
            "gaussian_cov" if problem.tall and not single else "grpnet",
            external.adelie,
            external.THRESHOLDS,
        ),
        Route("glmnet", "glmnet", external.glmnet, external.THRESHOLDS),
        Route("glmnet", "default threshold", external.glmnet, (1e-7,), ranked=False),
    ]


def fold_routes(problem):
    """Each path route on every training set, giving the held-out squared error."""
    return in_folds(path_routes(problem))


def _alphas(problem):
    total = problem.l1 + problem.l2
    return {"alphas": total / len(problem.y), "l1_ratio": float(problem.l1[0] / total[0])}


def _moments(problem):
    """The centred Gram matrix by BLAS's symmetric product, with no centred copy of X."""
    X, y = problem.X, problem.y
    mean = np.full(len(y), 1 / len(y)) @ X
    gram = X.T @ X
    gram -= np.outer(len(y) * mean, mean)
    return gram, (y - y.mean()) @ X, mean


def _centred(problem):
    mean = problem.columns.mean(axis=0)
    return problem.columns - mean, problem.y - problem.y.mean(), mean


def _with_intercept(problem, mean, path):
    return path.T, problem.y.mean() - mean @ path
