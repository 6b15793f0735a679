"""Data and independent answers that the tests of the fits share.

Compiling is most of a test's time, so tests keep to a few shapes, and to the optimiser objects
here: a new `optax.adam(...)` is a new program.
"""

import itertools
import warnings
from collections.abc import Callable
from contextlib import contextmanager
from typing import NamedTuple

import mpmath
import numpy as np
import optax
import pytest

import jaxreg
from jaxreg import likelihoods, priors

LBFGS = optax.lbfgs()
ADAM = optax.adam(1e-2)


def slow(*values):
    """A case that runs only under `pytest --slow`."""
    return pytest.param(*values, marks=pytest.mark.slow)


def some_slow(cases, chosen):
    """All the cases, of which the chosen ones are `slow`."""
    return [slow(case) if case in chosen else case for case in cases]


def plain(seed=0, n=40):
    """Standard normal columns, with `y = X·(1, −2, 0.5) + 3 + noise`."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, 3))
    return X, X @ [1, -2, 0.5] + 3 + 0.3 * rng.standard_normal(n)


def sparse_signal(n, p, *, seed=0, correlation=0.0, noise=0.5, nonzero=5):
    """Equicorrelated columns, of which a few have an effect."""
    rng = np.random.default_rng(seed)
    X = np.sqrt(1 - correlation) * rng.standard_normal((n, p))
    X += np.sqrt(correlation) * rng.standard_normal((n, 1))
    coef = np.zeros(p)
    coef[rng.choice(p, nonzero, replace=False)] = rng.choice([-2, -1, 1, 2], nonzero)
    return X, X @ coef + 1 + noise * rng.standard_normal(n)


class Solver(NamedTuple):
    """One way to minimise `½ Σ w r² + l1 ‖coef‖₁ + ½ l2 ‖coef‖²`, and penalties for `plain`."""

    name: str
    run: Callable
    l1: float = 0.0
    l2: float = 0.0

    def __call__(self, X, y, **options):
        return self.run(X, y, self.l1, self.l2, **options)

    def exact(self, X, y, **options):
        return exact_fit(X, y, self.l1, self.l2, **options)


def _by_optax(make_prior):
    def run(X, y, l1, l2, weights=None):
        model = jaxreg.Model(likelihoods.Normal(scale=1.0), make_prior(l1, l2))
        weights = np.ones(len(y)) if weights is None else weights  # One program serves both.
        return jaxreg.fit(model, X, y, weights=weights, solver=LBFGS)

    return run


# The L1 penalty holds the third coefficient of `plain` at zero.
SOLVERS = {
    solver.name: solver
    for solver in [
        Solver("least_squares", lambda X, y, l1, l2, **kw: jaxreg.least_squares(X, y, **kw)),
        Solver("ridge", lambda X, y, l1, l2, **kw: jaxreg.ridge(X, y, l2, **kw), l2=2.0),
        Solver("lasso", lambda X, y, l1, l2, **kw: jaxreg.lasso(X, y, l1, **kw), l1=25.0),
        Solver("elastic_net", jaxreg.elastic_net, l1=25.0, l2=2.0),
        Solver("optax_flat", _by_optax(lambda l1, l2: priors.Flat())),
        Solver("optax_ridge", _by_optax(lambda l1, l2: priors.Normal(scale=l2**-0.5)), l2=2.0),
        Solver("optax_l1", _by_optax(lambda l1, l2: priors.ElasticNet(l1=l1, l2=l2)), 25.0, 2.0),
    ]
}


@contextmanager
def statuses_unreported():
    """For a test that reads the status itself, whatever it is."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The status is")
        yield


def flat(fit):
    """The coefficients and then the intercept, in float64."""
    level = 0 * fit.coef[..., 0] if fit.intercept is None else fit.intercept
    return np.concatenate([np.asarray(fit.coef), np.asarray(level)[..., None]], -1, dtype=float)


def exact_fit(X, y, l1=0.0, l2=0.0, *, weights=None, intercept=True):
    """The elastic net of a few columns in 80 digits, as `flat`, by trying every set of signs."""
    precise = np.vectorize(lambda value: mpmath.mpf(float(value)), otypes=[object])
    with mpmath.workdps(80):
        X, y, p = precise(X), precise(y), np.shape(X)[1]
        w = precise(np.ones(len(y)) if weights is None else weights)
        x_mean, y_mean = intercept * (w @ X) / w.sum(), intercept * (w @ y) / w.sum()
        X, y, l1 = X - x_mean, y - y_mean, precise(np.broadcast_to(l1, p))
        hessian = (X.T * w) @ X + np.diag(precise(np.broadcast_to(l2, p)))
        cross = (w * y) @ X
        for signs in itertools.product(*([0, 1, -1] if value else [1] for value in l1)):
            on, coef = np.flatnonzero(signs), precise(np.zeros(p))
            if len(on):
                block, rhs = hessian[np.ix_(on, on)], (cross - l1 * signs)[on]
                size = block.diagonal() ** 0.5  # mpmath takes a badly scaled matrix for singular.
                block, rhs = block / size / size[:, None], rhs / size
                coef[on] = list(mpmath.lu_solve(block.tolist(), rhs.tolist())) / size
            at_rest = abs(cross - hessian @ coef) <= l1
            if np.where(signs, l1 * coef * signs >= 0, at_rest).all():
                return np.append(coef, y_mean - x_mean @ coef).astype(float)
    raise AssertionError("No set of signs meets the optimality conditions.")


def duality_gap(X, y, fit, l1, l2=0.0, *, weights=None):
    """The elastic net's gap over `½‖y‖²` for each lane of a fit, from the rows in long double."""
    wide = np.longdouble
    X, y, coef = np.asarray(X, wide), np.asarray(y, wide), np.asarray(fit.coef, wide)
    w = np.ones_like(y) if weights is None else np.asarray(weights, wide)
    l1, l2 = np.asarray(l1, wide), np.asarray(l2, wide)
    residual = y - coef @ X.T
    if fit.intercept is not None:
        residual -= np.asarray(fit.intercept, wide)[..., None]
    ridge = l2 * np.square(coef).sum(-1)
    primal = (np.square(residual) @ w + ridge) / 2 + l1 * np.abs(coef).sum(-1)

    if fit.intercept is not None:
        X, y = X - w @ X / w.sum(), y - w @ y / w.sum()
        residual -= (residual @ w / w.sum())[..., None]
    pull = np.abs((residual * w) @ X - l2[..., None] * coef).max(-1)
    shrink = l1 / np.maximum(pull, l1)
    dual = shrink * (residual @ (w * y)) - shrink**2 * (np.square(residual) @ w + ridge) / 2
    return ((primal - dual) / (w @ np.square(y) / 2)).astype(float)
