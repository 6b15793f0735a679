"""Large NumPy arrays reach JAX by one fast copy, and give the same answers."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxreg
from jaxreg._src.host import aligned_zeros
from jaxreg._src.inputs import as_features

pytestmark = pytest.mark.cpu

N, P = 2**21, 4


def unaligned(dtype):
    X = aligned_zeros((N * P + 1,), dtype)[1:].reshape(N, P)
    X[...] = np.random.default_rng(0).integers(-9, 9, (N, P), np.int8)
    X.flags.writeable = False
    return X


@pytest.mark.parametrize("held", [np.float64, np.float32, np.int8])
def test_jax_uses_the_copy_in_place(held, dtype):
    X = unaligned(held)
    copy = as_features(X, P)
    assert_array_equal(copy, X)
    assert copy.dtype == as_features(X[:1], P).dtype
    assert jax.device_put(copy).unsafe_buffer_pointer() == copy.ctypes.data
    assert as_features(copy, P) is copy


def test_an_array_that_a_jit_closes_over_stays_one_constant():
    X = unaligned(np.float32)
    traced = jax.make_jaxpr(lambda coef: as_features(X, P) @ coef + as_features(X, P) @ coef)
    assert len(traced(np.ones(P, np.float32)).consts) == 1


@pytest.mark.slow
def test_a_sweep_recovers_the_coefficients():
    X, coef = unaligned(np.float64), np.arange(1.0, P + 1)
    y = X @ coef + 3
    fits = jax.vmap(lambda l2: jaxreg.ridge(X, y, l2))(np.array([0.0, 1e-6]))
    assert_allclose(fits.coef, [coef, coef], 1e-10)
    assert_allclose(fits.predict(X), [y, y], atol=1e-9)
