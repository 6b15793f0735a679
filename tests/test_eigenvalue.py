"""The estimate that sizes gradient steps, against NumPy's eigenvalues."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.linalg import toeplitz

from jaxreg._src.linalg.eigenvalue import largest_eigenvalue

P = 60
SIGNS = (-1.0) ** np.arange(P)
CORRELATIONS = {
    "independent": np.eye(P),
    "autoregressive": toeplitz(0.9 ** np.arange(P)),
    "alternating": toeplitz((-0.9) ** np.arange(P)),
    "equicorrelated": 0.5 + 0.5 * np.eye(P),
    "rank one": np.outer(SIGNS, SIGNS),
    "sampled": np.corrcoef(np.random.default_rng(0).standard_normal((P, 200))),
    "wide": np.corrcoef(np.random.default_rng(0).standard_normal((P, 10))),
}


@pytest.mark.parametrize("name", CORRELATIONS)
def test_the_estimate_errs_high_by_less_than_a_half(name, dtype):
    matrix = jnp.asarray(CORRELATIONS[name], dtype)
    estimate = largest_eigenvalue(lambda vector: matrix @ vector, matrix[0])
    assert 0.999 <= estimate / np.linalg.eigvalsh(CORRELATIONS[name])[-1] < 1.5
