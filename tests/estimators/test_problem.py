import itertools

import numpy as np
import pytest

from jaxreg._src.estimators.problem import padded_shape
from jaxreg.estimators import Lasso, Ridge

SIZES = [1, 2, 31, 33, 500, 513, 5000, 123_457, 10**7 + 1]


def test_padding_holds_the_data_and_wastes_little_of_large_data():
    for n, p in itertools.product(SIZES, SIZES):
        rows, columns = padded_shape(n, p)
        assert rows >= n
        assert columns >= p
        assert rows * columns <= max(2**18, 1.13 * n * p)


def test_the_training_sets_of_a_search_share_a_shape():
    assert len({padded_shape(n, p) for n in range(1, 513) for p in range(1, 33)}) == 1
    assert len({padded_shape(n, 100) for n in range(8000, 8010)}) == 1


def test_fit_leaves_its_input_alone(arrays):
    copies = [array.copy() for array in arrays]
    Ridge(standardize=True).fit(*arrays)
    assert all(map(np.array_equal, arrays, copies))


def test_overflow_is_an_error(arrays):
    X, y, weights = arrays
    with pytest.raises(ValueError, match="overflowed"):
        Ridge().fit(X, y * 1e300, weights * 1e300)


@pytest.mark.filterwarnings("ignore:overflow encountered")
def test_a_penalty_that_overflows_is_an_error(arrays):
    with pytest.raises(ValueError, match="overflowed"):
        Lasso(1e308).fit(*arrays)
