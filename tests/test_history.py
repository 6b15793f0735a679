"""The compact form of L-BFGS."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxreg._src.solvers.gradient import history

SIZE = 30


def bfgs(pairs):
    """The inverse Hessian in full, by one update after another."""
    move, change = pairs[-1]
    inverse = np.eye(SIZE) * (move @ change) / (change @ change)
    for move, change in pairs:
        left = np.eye(SIZE) - np.outer(move, change) / (move @ change)
        inverse = left @ inverse @ left.T + np.outer(move, move) / (move @ change)
    return inverse


@pytest.mark.parametrize("unit", [1.0, 1e-100, 1e100])
def test_it_is_bfgs_on_the_last_pairs_that_show_curvature(unit):
    rng, past, pairs = np.random.default_rng(0), history.blank(SIZE), []
    slope = rng.normal(size=SIZE)
    assert_allclose(past.downhill(jnp.array(unit * slope)) / unit, -slope, rtol=1e-6)
    for step in range(20):
        move = rng.normal(size=SIZE) / 3**step
        change = move * rng.uniform(0.2, 5, SIZE) * (-1 if step in (4, 13) else 1)
        past = past.after(jnp.array(unit * move), jnp.array(unit * change))
        pairs = [*pairs, (move, change)][-len(past.moves) :]
        expected = -bfgs([pair for pair in pairs if pair[0] @ pair[1] > 0]) @ slope
        assert_allclose(past.downhill(jnp.array(unit * slope)) / unit, expected, atol=1e-5)
