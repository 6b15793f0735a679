"""How many columns a fit without the full Gram matrix makes room for, and in what order."""

import jax.numpy as jnp
from jax import Array

from jaxreg._src.linalg.design import Design
from jaxreg._src.solvers.sparse.problem import Problem, most_gathered

# Steps on up to this many columns cost little beside a pass over X.
_FIRST_CAPACITY = 256
# Steps on the residual need an n × n inverse, but are several times fewer than proximal steps.
# Up to these numbers of rows they replace those steps in a dense fit, then in a sweep, and then
# pivots as well.
_CHEAP_INVERSE, _SHARED_INVERSE, _FEW_ROWS = 256, 200, 128
_SLIGHT_RIDGE = 0.01


def shares_inverse(design: Design, lanes: int) -> bool:
    """Whether this is a sweep whose steps act on the residual, however few columns are in use."""
    return lanes > 1 and design.shape[0] <= _SHARED_INVERSE


def keeps_too_many(problem: Problem, l1: Array, l2: Array) -> Array:
    """Whether more columns than rows want to enter, under a ridge that outweighs their data.

    Most of them then stay, and pivots spent before they overflow the working set are wasted.
    On few rows, steps on the residual beat pivots under a slight ridge too, if all have one.
    """
    (n, p), (_, norms, cross, _) = problem.design.shape, problem.moments
    wanting, ridged = jnp.abs(cross) > l1, l2 > norms
    if n <= _FEW_ROWS and p > most_gathered(problem.design):
        ridged |= jnp.all(~wanting | (l2 > _SLIGHT_RIDGE * norms))
    return jnp.sum(wanting & ridged) > n


def plan(design: Design, has_ridge: bool, is_dense: bool) -> list[tuple[int, int]]:
    """Growing pairs of a capacity and the most columns in use that it serves."""
    (n, p), usual = design.shape, most_gathered(design)
    starts_small = usual > 2 * _FIRST_CAPACITY and not is_dense
    # Steps are padded to the capacity, so the next stage's must not be far above what is in use.
    small = max(_FIRST_CAPACITY, usual // 4)
    first = [(small, small - small // 4)] if starts_small else []
    if usual == p or not has_ridge:
        return [*first, (usual, usual)]
    # A strong ridge keeps many more columns than there are rows. Newton steps would find them one
    # lane at a time, and take up to forty times as long.
    least = min(p, usual + usual // 2) if is_dense and n <= _CHEAP_INVERSE else usual
    capacities = sorted({least, min(p, 16 * usual), p})
    return [*first, *((size, p if size == p else size - size // 16) for size in capacities)]
