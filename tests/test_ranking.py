import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jaxreg._src.linalg.ranking import largest


@pytest.mark.parametrize("count", [1, 17, 40])
def test_largest_is_the_start_of_a_stable_sort_with_nan_last(count):
    values = np.random.default_rng(0).integers(-3, 4, size=40).astype(float)
    values[[3, 9, 20, 39]] = np.inf, -np.inf, np.nan, -np.nan
    expected = np.argsort(-values, kind="stable")[:count]
    assert_array_equal(largest(values, count), expected)


def test_flags_come_first_in_their_own_order():
    assert_array_equal(largest(np.array([False, True, False, True]), 4), [1, 3, 0, 2])


@pytest.mark.cpu
def test_a_full_ranking_compiles_no_sort():
    program = jax.jit(lambda values: largest(values, 40)).lower(np.zeros(40)).compile()
    assert " sort(" not in program.as_text()
