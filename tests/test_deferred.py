"""Solvers that are traced only when their program is lowered."""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose

from jaxreg._src.solvers.batching import one_lane, sweepable

DATA, GRID = np.arange(3.0), np.linspace(1, 2, 5)


def sines(traced):
    def solve(data, lanes):
        traced.append(len(lanes))
        return jnp.sin(lanes[:, None] * data)

    swept = sweepable(solve, like=lambda data, lanes: jnp.zeros((len(lanes), len(data))))
    return lambda lane: one_lane(swept, DATA, lane)


def test_a_sweep_traces_its_solver_once_for_all_the_lanes():
    traced = []
    one = jax.jit(sines(traced))
    for scale in (1, 2):
        found = jax.jit(lambda grid, scale=scale: scale * jax.vmap(one)(grid))(GRID)
        assert_allclose(found, scale * np.sin(np.outer(GRID, DATA)))
    assert traced == [len(GRID)]


def test_it_runs_without_jit_and_has_derivatives():
    value, slope = jax.jvp(sines([]), (jnp.array(2.0),), (jnp.array(1.0),))
    assert_allclose(value, np.sin(2 * DATA))
    assert_allclose(slope, DATA * np.cos(2 * DATA))


def test_a_strict_program_may_relax_promotion_around_the_call():
    def relaxed(lane):
        with jax.numpy_rank_promotion("allow"):
            return sines([])(lane)

    with jax.numpy_rank_promotion("raise"):
        assert_allclose(jax.jit(relaxed)(2.0), np.sin(2 * DATA))
