import jax
import numpy as np
import pytest
from numpy.polynomial.chebyshev import chebvander
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import PolynomialFeatures

from jaxreg import bases

x = np.random.default_rng(0).uniform(-1, 2, size=(5, 3))


@pytest.mark.parametrize(
    ("d", "degree", "constant"),
    [(1, 9, False), (3, 4, True), (3, 2, False), (2, 0, True)],
)
def test_polynomial_equals_scikit_learn(d, degree, constant):
    expected = PolynomialFeatures(degree, include_bias=constant).fit_transform(x[:, :d])
    assert_allclose(bases.polynomial(x[:, :d], degree, constant=constant), expected)


def test_degree_zero_has_no_columns():
    assert bases.polynomial(x[:, 0], 0).shape == (5, 0)


def test_integers_are_raised_to_powers_as_floats(dtype):
    powers = bases.polynomial(np.array([60_000], np.int32), 3)
    assert powers.dtype == dtype
    assert_allclose(powers[0], [6e4, 3.6e9, 2.16e14], rtol=1e-6)


def test_powers_have_exact_derivatives_at_zero():
    curvature = jax.jit(jax.hessian(lambda t: bases.polynomial(t[None], 3)[0]))(0.0)
    assert curvature.tolist() == [0, 2, 0]


def test_chebyshev_multiplies_numpys_polynomials_in_the_same_order():
    low, high = np.array([-1, 0, -3]), 2
    table = chebvander(2 * (x - low) / (high - low) - 1, 4)
    powers = PolynomialFeatures(4).fit(x).powers_
    expected = table[:, np.arange(3), powers].prod(axis=-1)
    found = bases.chebyshev(x, 4, domain=(low, high), constant=True)
    assert_allclose(found, expected, atol=1e-13)


def test_radial_equals_the_rbf_kernel_even_far_from_the_origin():
    expected = rbf_kernel(x, x[:2], gamma=1 / (2 * 0.7**2))
    assert_allclose(bases.radial(x, x[:2], 0.7), expected)
    assert_allclose(bases.radial(x + 1e8, x[:2] + 1e8, 0.7), expected, rtol=1e-6)


def test_fourier_gives_sine_then_cosine_input_by_input():
    period = [1, 2.5, 7]
    expected = [
        wave(2 * np.pi * k * x[:, j] / period[j])
        for j in range(3)
        for k in (1, 2)
        for wave in (np.sin, np.cos)
    ]
    assert_allclose(bases.fourier(x, 2, period=period).T, expected, atol=1e-13)


def test_fourier_keeps_its_phase_after_many_periods(dtype):
    hours = np.array([6, 24 * 600_000 + 6], dtype)
    assert_allclose(bases.fourier(hours, 1, period=24), [[1, 0], [1, 0]], atol=1e-6)


def test_a_bad_traced_width_spoils_only_its_lane():
    lanes = jax.vmap(lambda width: bases.radial(x, x[:2], width))(np.array([1.0, -1]))
    assert np.isfinite(lanes[0]).all()
    assert np.isnan(lanes[1]).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bases.polynomial(np.ones((2, 30)), 30), "size limit"),
        (lambda: bases.chebyshev(x, 10**30, domain=(0, 1)), "size limit"),
        (lambda: bases.fourier(x, 10**9, period=1), "size limit"),
        (lambda: bases.radial(np.zeros(10**6), np.zeros(10**6), 1), "size limit"),
        (lambda: bases.polynomial(x, -1), "non-negative"),
        (lambda: bases.polynomial(x, 2.5), "integer"),
        (lambda: bases.polynomial(x[None], 2), r"\(n,\) or \(n, d\)"),
        (lambda: bases.chebyshev(x, 2, domain=(1, 1)), "positive"),
        (lambda: bases.chebyshev(x, 2, domain=1), "pair"),
        (lambda: bases.radial(x, x[:, 0], 1), r"shape \(m, 3\)"),
        (lambda: bases.radial(x, x[:2], 0), "width is 0"),
        (lambda: bases.fourier(x, 1, period=[1, 2]), "one for each input"),
        (lambda: bases.fourier(x + 1e9, 1, period=1), "jax_enable_x64"),
    ],
)
@pytest.mark.usefixtures("float32_mode")
def test_a_bad_request_is_refused_with_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
