"""Data and optimality conditions for robust, logistic and Poisson regression."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import expit
from support import flat, sparse_signal

import jaxreg
from jaxreg import likelihoods, priors

N, P = 120, 8
ONES = np.ones(N)
WEIGHTS = np.random.default_rng(0).integers(4, size=N) / 1.5
# With this many columns, a Normal prior's curvature may confirm the optimum in place of a Hessian.
MANY = 70

LIKELIHOODS = {
    "robust": likelihoods.StudentT(df=3.0, scale=0.5),
    "logistic": likelihoods.Bernoulli(),
    "poisson": likelihoods.Poisson(),
}


class OwnNormal(NamedTuple):
    """A Normal prior that the solvers do not know for one."""

    scale: jax.Array

    def log_prob(self, coef):
        return -jnp.square(coef / self.scale).sum() / 2


def draw(kind, n=N, p=P, **options):
    X, eta = sparse_signal(n, p, noise=0, nonzero=3, **{"correlation": 0.5, **options})
    rng, eta = np.random.default_rng(1), eta / eta.std()
    if kind == "robust":
        return X, eta + 0.5 * rng.standard_t(2, n)
    return X, 1.0 * (rng.poisson(np.exp(eta)) if kind == "poisson" else rng.random(n) < expit(eta))


def row_derivatives(likelihood, y, eta):
    match likelihood:
        case likelihoods.Bernoulli():
            return (1 - y) * expit(eta) - y * expit(-eta), expit(eta) * expit(-eta)
        case likelihoods.Poisson():
            return np.exp(eta) - y, np.exp(eta)
        case likelihoods.StudentT(df=df, scale=scale):
            width, r = df * scale**2, eta - y
            return (df + 1) * r / (width + r**2), (df + 1) * (width - r**2) / (width + r**2) ** 2


def penalty(prior, p):
    """`(l1, l2 as a matrix, loc)`."""
    zero, eye = np.zeros(p), np.eye(p)
    match prior:
        case priors.Normal(scale=scale, loc=loc):
            return zero, eye / np.square(scale), loc
        case priors.MultivariateNormal(precision=precision, loc=loc):
            return zero, precision, loc
        case priors.Laplace(scale=scale, loc=loc):
            return zero + 1 / scale, 0 * eye, loc
        case priors.ElasticNet(l1=l1, l2=l2):
            return zero + l1, l2 * eye, zero
    return zero, 0 * eye, zero


def assert_optimal(model, X, y, fit, weights=ONES, tol=1e-6):
    """The fit is a local minimum, to `tol` posterior standard deviations."""
    X, y, p = np.float64(X), np.float64(y), X.shape[1]
    coef, level = flat(fit)[:-1], flat(fit)[-1]
    l1, l2, loc = penalty(model.prior, p)
    offset = coef - np.asarray(loc, fit.coef.dtype)
    first, second = row_derivatives(model.likelihood, y, X @ coef + level)
    rows = np.c_[X - model.intercept * X.mean(0), np.ones(len(y))]
    slope = (weights * first) @ rows + np.append(l2 @ offset + l1 * np.sign(offset), 0)
    hessian = (rows.T * weights * second) @ rows + np.pad(l2, (0, 1))
    free = np.append((offset != 0) | (l1 == 0), model.intercept)
    root = np.linalg.cholesky(hessian[np.ix_(free, free)])

    assert fit.ok
    distance = np.linalg.norm(np.linalg.solve(root, slope[free]))
    assert distance < tol, distance
    assert (np.abs(slope[:-1]) <= l1 * (1 + tol))[~free[:-1]].all()


def fit_of(model, X, y, weights=ONES, **options):
    return jaxreg.fit(model, X, y, weights=weights, **options)


def lane(fits, *index):
    return jax.tree.map(lambda leaf: leaf[index], fits)


def grid_of(run, priors_inside):
    """`run(weights, prior)` over both. The weights' axis is first, however they nest."""
    if priors_inside:
        return jax.jit(jax.vmap(jax.vmap(run, (None, 0)), (0, None)))
    return jax.jit(jax.vmap(jax.vmap(run, (0, None)), (None, 0), out_axes=1))
