"""Data, models and plain refits for the tests of cross-validation and tuning."""

import jax
import mpmath
import numpy as np

import jaxreg
from jaxreg import likelihoods, priors


def problem(n, p, seed=0):
    """Correlated columns off the origin, a sparse signal, and uneven weights."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + 0.5 * rng.normal(size=(n, 1)) + rng.normal(size=p)
    y = X[:, :3] @ [2.0, -1.0, 0.5] + 3 + rng.normal(size=n)
    return X, y, rng.uniform(0.5, 2, n)


def gaussian(scale, loc=0.0, noise=1.0, intercept=True):
    prior = priors.Normal(scale=scale, loc=loc)
    return jaxreg.Model(likelihoods.Normal(scale=noise), prior, intercept=intercept)


def refit(X, y, weights, l2, loc=0.0):
    """Every row's prediction by ridge with an intercept, from NumPy's least squares."""
    root, prior = np.sqrt(weights), np.sqrt(l2) * np.ones(X.shape[1])
    centred, level = X - np.average(X, 0, weights), np.average(y, 0, weights)
    stacked = np.vstack([root[:, None] * centred, np.diag(prior)])
    coef = np.linalg.lstsq(stacked, np.r_[root * (y - level), prior * loc], rcond=1e-13)[0]
    return centred @ coef + level


def refit_each_row(X, y, weights, l2, loc=0.0):
    rows = np.arange(len(y))
    return np.array([refit(X, y, weights * (rows != row), l2, loc)[row] for row in rows])


@mpmath.workdps(60)
def refit_each_row_exactly(X, y, l2):
    """The same without weights, in 60 digits."""
    n, p = X.shape
    if p > n:
        return _refit_each_row_in_the_dual(X, y, l2)
    A, target = mpmath.matrix(np.c_[X, np.ones(n)].tolist()), mpmath.matrix(y.tolist())
    hessian, cross = A.T * A + mpmath.diag([l2] * p + [0]), A.T * target

    def predict(i):
        row = A[i, :]
        return (row * mpmath.lu_solve(hessian - row.T * row, cross - row.T * target[i]))[0]

    return np.array([float(predict(i)) for i in range(n)])


def _refit_each_row_in_the_dual(X, y, l2):
    """Kernel ridge, bordered for the intercept: the smaller system when the data is wide."""
    n, rows = len(y), np.vectorize(mpmath.mpf)(X.astype(float))
    system = np.block([[rows @ rows.T + l2 * np.eye(n), np.ones((n, 1))], [np.ones(n), 0]])

    def predict(i):
        kept = np.arange(n + 1) != i
        dual = mpmath.lu_solve(system[kept][:, kept].tolist(), np.r_[y, 0][kept].tolist())
        return mpmath.fdot(system[i, kept], dual)

    return np.array([float(predict(i)) for i in range(n)])


def assert_gradient(fn, args, *, rtol=1e-6, step=1e-5):
    """Compare the gradient in each argument with a central difference in a random direction."""
    both = jax.jit(jax.value_and_grad(lambda args: fn(*args)))
    gradients, rng = both(args)[1], np.random.default_rng(0)
    for index, (arg, gradient) in enumerate(zip(args, gradients, strict=True)):
        move = step * np.nan_to_num(arg, posinf=0) * rng.normal(size=np.shape(arg))
        up, down = (both((*args[:index], arg + m, *args[index + 1 :]))[0] for m in (move, -move))
        np.testing.assert_allclose(np.sum(gradient * move), (up - down) / 2, rtol, 1e-14)
