import numpy as np
import pytest

import jaxreg


@pytest.mark.parametrize("l2", [1e-14, 1e-16, 1e-18, 1e-20, 1e-22])
def test_ridge_on_dependent_columns_tends_to_the_least_norm_solution(l2):
    random = np.random.default_rng(42)
    X, y = random.random((15, 30)), random.normal(size=15)
    limit = np.linalg.pinv(X - X.mean(axis=0), rtol=1e-10) @ y
    np.testing.assert_allclose(jaxreg.ridge(X, y, l2).coef, limit, atol=1e-7)
