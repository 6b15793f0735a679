"""Floats ranked as integers."""

import numpy as np
from numpy.testing import assert_array_equal

from jaxreg._src.linalg.floats import ranks


def test_ranks_rise_with_the_values_from_zero_to_nan(dtype):
    info = np.finfo(dtype)
    values = np.array([0, info.tiny, 1, 1 + info.eps, info.max, np.inf, np.nan], dtype)
    assert np.all(np.diff(ranks(values)) > 0)
    assert_array_equal(ranks(-values[:-1]), 0)
    assert ranks(np.copysign(values, -1))[-1] > ranks(values)[-2]
