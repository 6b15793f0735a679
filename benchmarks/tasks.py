"""The kinds of work: who does each, and what makes an answer right."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from benchmarks import accuracy
from benchmarks.peers import Route, logistic, smooth, sparse


class Task(NamedTuple):
    ours: str  # A function in ours.py, named so that only a fresh process imports JAX.
    routes: Callable
    judge: Callable
    tolerance: float = 1e-6


def _looped(routes):
    """Routes for a batch of problems: a Python loop over each route for one."""

    def loop(solve, batch, setting):
        answers = [solve(batch[index], setting) for index in range(len(batch.y))]
        return tuple(map(np.stack, zip(*answers, strict=True)))

    return lambda batch: [
        route._replace(solve=functools.partial(loop, route.solve)) for route in routes
    ]


_SMALL_LASSO = [
    Route("scikit-learn", "enet_path, Gram", functools.partial(sparse.descent, gram=True), (5e-7,)),
    Route("scikit-learn", "Lasso", sparse.estimator, (5e-7,)),
]

LASSO_PATH = Task("lasso_path", sparse.path_routes, accuracy.duality_gap)
LASSO = Task("lasso", sparse.path_routes, accuracy.duality_gap)
ELASTIC_NET = Task("elastic_net_path", sparse.path_routes, accuracy.duality_gap)
LASSO_FOLDS = Task("lasso_folds", sparse.fold_routes, accuracy.fold_losses)
LASSO_ESTIMATOR = LASSO_FOLDS._replace(ours="lasso_estimator")
RIDGE = Task("ridge_sweep", smooth.ridge_routes, accuracy.ridge_coefficients, 1e-9)
RIDGE_TARGETS = RIDGE._replace(ours="ridge_targets")
RIDGE_FOLDS = Task("ridge_folds", smooth.ridge_fold_routes, accuracy.least_ridge_fold_loss)
RIDGE_LOO = Task("ridge_loo", smooth.loo_routes, accuracy.least_loo_loss)
TUNED_LOO = Task("tuned_loo", smooth.tuned_loo_routes, accuracy.excess_loo_loss, 1e-4)
EVIDENCE = Task("evidence", smooth.evidence_routes, accuracy.evidence_scales, 1e-4)
OLS = Task("least_squares", smooth.least_squares_routes, accuracy.least_squares_step, 1e-12)
LEAST_NORM = Task("least_squares", smooth.least_norm_routes, accuracy.least_norm, 1e-12)
LOGISTIC = Task("logistic", logistic.ridge_routes, accuracy.logistic_step)
LOGISTIC_SWEEP = LOGISTIC._replace(ours="logistic_sweep")
SPARSE_LOGISTIC = Task("sparse_logistic", logistic.lasso_routes, accuracy.logistic_conditions)
SPARSE_LOGISTIC_PATH = SPARSE_LOGISTIC._replace(ours="sparse_logistic_path")
MANY_LASSO = Task("many_lasso", _looped(_SMALL_LASSO), accuracy.duality_gap)
MANY_EVIDENCE = EVIDENCE._replace(
    ours="many_evidence", routes=_looped(smooth.evidence_routes(None))
)
MANY_RIDGE = Task(
    "many_ridge", _looped(smooth.small_ridge_routes()), accuracy.of_each(RIDGE.judge), 1e-9
)
MANY_LOGISTIC = Task(
    "many_logistic", _looped(logistic.scikit_learn_routes()), accuracy.of_each(LOGISTIC.judge)
)
