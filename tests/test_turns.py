"""A `vmap` that runs as a loop is `vmap` under any nesting, and keeps shared results shared."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxreg._src.linalg.blocks import Rows
from jaxreg._src.solvers.turns import apart, in_cache

X = np.random.default_rng(0).normal(size=(11, 2**15, 2))  # Four fit a batch.


def moments(X, scale, lanes=None):
    return in_cache(lambda: (X.T @ X, scale * X.sum(axis=0)), Rows(X, X[:, 0], None), lanes)


@pytest.mark.parametrize("lanes", [None, 2])
@pytest.mark.parametrize("count", [0, 3, 11])
@pytest.mark.parametrize("data_outside", [True, False])
def test_batches_of_data_and_of_other_values_nest(count, data_outside, lanes):
    data, scales = X[:count], np.array([2.0, 3.0, 5.0])
    inner, outer = ((None, 0), (0, None)) if data_outside else ((0, None), (None, 0))
    mapped = jax.vmap(jax.vmap(partial(moments, lanes=lanes), inner), outer, int(data_outside))
    grams, sums = mapped(data, scales)
    assert_allclose(grams, [data.mT @ data] * 3, atol=1e-8)
    assert_allclose(sums, scales[:, None, None] * data.sum(axis=1), atol=1e-8)


def test_a_result_of_the_data_alone_is_not_batched_with_other_values():
    gram, _ = jax.vmap(moments, (None, 0), (None, 0))(X[0], np.array([2.0, 3.0]))
    assert_allclose(gram, X[0].T @ X[0])


@pytest.mark.cpu
def test_only_a_lane_that_repeats_the_one_before_is_spared():
    calls = []

    def doubled(value):
        jax.debug.callback(calls.append, value)
        return 2 * value

    values = jnp.array([0.0, 0.0, 1.0, 1.0, 0.0, np.nan, np.nan, 0.0])
    assert_allclose(jax.vmap(lambda value: apart(doubled, X[0], value))(values), 2 * values)
    jax.effects_barrier()
    assert len(calls) == 6


def test_a_repeat_in_one_row_of_a_grid_does_not_spare_the_others():
    values = jnp.array([[1.0, 1.0, 2.0], [3.0, 4.0, 4.0]])
    found = jax.vmap(jax.vmap(lambda value: apart(jnp.square, X[0], value)))(values)
    assert_allclose(found, values**2)
