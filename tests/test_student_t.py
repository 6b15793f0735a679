import jax
import mpmath
import numpy as np
from numpy.testing import assert_allclose
from scipy import stats

from jaxreg._src.densities.student_t import upper_quantile

DF = np.array([0.5, 1, 2, 3.3, 8, 31, 33, 1e3, 1e6, 1e12, np.inf])[:, None]
TAIL = np.array([0.45, 0.25, 0.025, 1e-4, 1e-12])


def test_quantiles_equal_scipy(dtype):
    rtol = 1e-12 if dtype is np.float64 else 2e-5
    assert_allclose(jax.jit(upper_quantile)(TAIL, DF), stats.t.isf(TAIL, DF), rtol=rtol)


@mpmath.workdps(40)
def test_quantiles_invert_mpmaths_distribution_for_tiny_df():
    df = np.geomspace(0.04, 0.5, len(DF))[:, None]
    quantiles = np.asarray(jax.jit(upper_quantile)(TAIL, df))
    for (row, column), t in np.ndenumerate(quantiles):
        nu = mpmath.mpf(df[row, 0])
        x = nu / (nu + mpmath.mpf(t) ** 2)
        tail = mpmath.betainc(nu / 2, 0.5, 0, x, regularized=True) / 2
        assert_allclose(float(tail), TAIL[column], rtol=1e-12)


def test_quantiles_are_differentiable_in_the_tail_and_in_df():
    df = np.array([0.7, 4, 50, np.inf])
    slopes = jax.jit(jax.vmap(jax.grad(upper_quantile, (0, 1)), (None, 0)))(0.05, df)
    by_df = (stats.t.isf(0.05, df + 1e-5) - stats.t.isf(0.05, df - 1e-5)) / 2e-5
    assert_allclose(slopes[0], -1 / stats.t.pdf(stats.t.isf(0.05, df), df), rtol=1e-10)
    assert_allclose(slopes[1], by_df, rtol=1e-6)
