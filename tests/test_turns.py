"""`in_cache` is `vmap` under any nesting, and keeps shared results shared."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxreg._src.solvers.turns import in_cache

X = np.random.default_rng(0).normal(size=(11, 2**15, 2))  # Four fit a batch.


def moments(X, scale):
    return in_cache(lambda: (X.T @ X, scale * X.sum(axis=0)), X)


@pytest.mark.parametrize("count", [0, 3, 11])
@pytest.mark.parametrize("data_outside", [True, False])
def test_batches_of_data_and_of_other_values_nest(count, data_outside):
    data, scales = X[:count], np.array([2.0, 3.0])
    inner, outer = ((None, 0), (0, None)) if data_outside else ((0, None), (None, 0))
    mapped = jax.vmap(jax.vmap(moments, inner), outer, int(data_outside))
    grams, sums = mapped(data, scales)
    assert_allclose(grams, [data.mT @ data] * 2, atol=1e-8)
    assert_allclose(sums, scales[:, None, None] * data.sum(axis=1), atol=1e-8)


def test_a_result_of_the_data_alone_is_not_batched_with_other_values():
    gram, _ = jax.vmap(moments, (None, 0), (None, 0))(X[0], np.array([2.0, 3.0]))
    assert_allclose(gram, X[0].T @ X[0])
