"""A basis in which the Hessian of tall rows is the identity, however ill-conditioned they are."""

import jax.numpy as jnp
from jax import Array

from jaxreg._src.linalg import symmetric
from jaxreg._src.linalg.design import Design
from jaxreg._src.linalg.factor import Factor, factorise, rank_cutoff
from jaxreg._src.linalg.floats import epsilon
from jaxreg._src.linalg.penalised import standard_precision, with_room_for


def factorise_rows(design: Design, l2: Array) -> tuple[Design, Array, Factor]:
    """The design in units that hold the precision, the precision in those, and the factor."""
    design = with_room_for(design, l2)
    precision = standard_precision(design, l2)
    return design, precision, factorise(design, design.sum(lambda X, _: X.T @ X), precision)


def whiten(design: Design, precision: Array, root: Array) -> tuple[Array, Array]:
    """Such a basis, from the root of the factor, and `Xᵀy` in it, in the units of y."""
    _, cross, _, whitener = _from_rows(design, precision, root)
    return root @ whitener, cross @ whitener * design.y_units.unit


def project(design: Design, precision: Array, root: Array) -> tuple[Array, Array, Array]:
    """The same in a basis where the precision is diagonal too, and that diagonal.

    y is cleared from the directions in which the rows have only rounding. A tiny penalty would
    magnify that in a left-out row.
    """
    product, cross, norms, whitener = _from_rows(design, precision, root)
    shares, rotation = symmetric.eigh(whitener.T @ product @ whitener)
    whitener = whitener @ rotation
    basis = root @ whitener
    rounding = 16 * epsilon(root) + rank_cutoff(root) ** 2 * (norms @ jnp.square(basis))
    projection = jnp.where(shares > rounding, cross @ whitener, 0) * design.y_units.unit
    return basis, projection, jnp.vecdot(symmetric.times(basis.T, precision), basis.T)


def _from_rows(design: Design, precision: Array, root: Array) -> tuple[Array, Array, Array, Array]:
    """With `U = X root`: `UᵀU`, `Uᵀy`, the squares of X, and what finishes the whitening."""

    def sums(X: Array, y: Array) -> tuple[Array, Array, Array]:
        U = X @ root
        return U.T @ U, y @ U, jnp.square(X).sum(axis=0)

    product, cross, norms = design.sum(sums)
    hessian = product + symmetric.times(root.T, precision) @ root
    # The root is zero along the directions that the rows do not determine.
    damping = 16 * epsilon(root) * jnp.eye(len(root), dtype=root.dtype)
    return product, cross, norms, symmetric.inverse_factor(hessian + damping)
