"""Wide data in several blocks of columns, on the routes that the kernel cannot serve."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg
from selection_support import assert_gradient, gaussian, problem

import jaxreg
from jaxreg import Status

# Three blocks, of which the last overlaps the second.
N, P = 10, 1_301
OVERLAP = 867


def precisions(free, l2):
    return np.where(np.isin(np.arange(P), free), 0, l2 * np.geomspace(0.5, 2, P))


def scales(l2):
    return np.where(l2 > 0, np.where(l2 > 0, l2, 1) ** -0.5, np.inf)


def by_scipy(X, y, weights, l2):
    """Ridge on what the free columns leave, and then their coefficients of least norm."""
    x_mean, y_mean = np.average(X, 0, weights), np.average(y, 0, weights)
    X, y, free = np.sqrt(weights)[:, None] * (X - x_mean), np.sqrt(weights) * (y - y_mean), l2 == 0
    left = linalg.null_space(np.c_[X[:, free], np.sqrt(weights)].T, 1e-10)
    Z, coef = left.T @ X[:, ~free], np.zeros(P)
    coef[~free] = np.linalg.solve(Z / l2[~free] @ Z.T + np.eye(len(Z)), y @ left) @ Z / l2[~free]
    coef[free] = linalg.lstsq(X[:, free], y - X @ coef, 1e-10)[0]
    return coef, y_mean - x_mean @ coef


@jax.jit
def swept_fits(X, y, weights, scales):
    return jax.vmap(lambda scale: jaxreg.fit(gaussian(scale), X, y, weights=weights))(scales)


@pytest.mark.parametrize(
    ("free", "status"),
    [
        ([3, OVERLAP, P - 1], Status.OK),
        ([600], Status.OK),
        # They fit every row, so all that is left of the other columns is rounding.
        (range(0, P, 50), Status.RANK_DEFICIENT),
        (range(P), Status.RANK_DEFICIENT),
    ],
)
def test_free_columns_in_any_block(free, status, dtype):
    X, y, weights = problem(N, P)
    l2 = np.array([precisions(free, strength) for strength in (1e-5, 1e3)])
    fits = swept_fits(*(array.astype(dtype) for array in (X, y, weights, scales(l2))))
    assert_array_equal(fits.status, status)
    for coef, own in zip(fits.coef, l2, strict=True):
        expected = by_scipy(X, y, weights, own)[0]
        assert_allclose(coef, expected, atol=1e3 * np.finfo(dtype).eps * np.abs(expected).max())


def test_leave_one_out_equals_refits():
    X, y, weights = problem(N, P)
    l2 = precisions([3, OVERLAP], 100.0)
    result = jaxreg.cross_validate(gaussian(scales(l2)), X, y, folds="loo", weights=weights)
    for row in np.flatnonzero(weights):
        coef, intercept = by_scipy(X, y, weights * (np.arange(N) != row), l2)
        assert_allclose(result.predictions[row], X[row] @ coef + intercept, 1e-9)


def test_gradients_equal_finite_differences():
    X, y, weights = problem(N, P)
    l2, direction = precisions([3, OVERLAP], 100.0), np.cos(np.arange(P))

    def along(y, noise):
        return jaxreg.fit(gaussian(scales(l2), noise=noise), X, y, weights=weights).coef @ direction

    assert_gradient(along, (y, 1.0))
