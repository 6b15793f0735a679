"""The local model of a ridge on wide data, solved through an n × n system.

That needs only the kernel `X diag(1 / l2) Xᵀ`. The rows' curvatures merely centre and rescale it,
so one kernel serves every point. The solves are not quite exact, and callers repeat them.
"""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxreg._src.linalg import symmetric
from jaxreg._src.linalg.columns import column_sums
from jaxreg._src.linalg.design import Design
from jaxreg._src.linalg.floats import epsilon, inverse_root, ratio
from jaxreg._src.linalg.kernel import row_products
from jaxreg._src.linalg.ranking import largest
from jaxreg._src.solvers.gradient.objective import Objective


class Kernel(NamedTuple):
    """The products of the rows, once the columns have the prior's scales."""

    matrix: Array
    scale: Array  # (p,), in standard units


class System(NamedTuple):
    """A kernel under the curvatures that weight the design, factorised."""

    design: Design
    scale: Array
    lower: Array

    @property
    def shares(self) -> Array:
        """Of each row in the level."""
        return _shares(self.design)

    def on_columns(self, rows: Array) -> Array:
        """`rows @ X`, with X centred."""
        return rows @ self.design.rows.X - rows.sum() * self.design.x_units.low

    def solve(self, force: Array, rows: Array) -> tuple[Array, Array]:
        """The `coef` and `dual` at which `l2·coef − Xᵀdual = force` and `dual + c·X coef = rows`.

        Here `c` is the curvature, and X and `rows` are centred. `rows` is zero wherever `c` is.
        """
        (X, _, curvature), (_, mean, unit) = self.design.rows, self.design.x_units
        assert curvature is not None
        root = jnp.sqrt(curvature)

        def divided(pull: Array) -> Array:
            return self.scale * self.scale * (pull / unit) / unit

        stray = divided(force)
        rhs = ratio(rows - self.shares * rows.sum(), root) - root * (X @ stray - mean @ stray)
        dual = root * symmetric.cholesky_solve(self.lower, rhs[None])[0]
        return stray + divided(self.on_columns(dual)), dual


def make_kernel(objective: Objective, design: Design) -> Kernel:
    """The kernel of a design that is weighted by curvature."""
    scale = _prior_scales(objective, design)
    unweighted = dataclasses.replace(design, rows=design.rows._replace(weights=None))
    return Kernel(row_products(unweighted, scale), scale)


def make_system(kernel: Kernel, design: Design) -> System:
    """Factorise the kernel for this design, whose curvatures may be new."""
    matrix, shares, root = kernel.matrix, _shares(design), jnp.sqrt(design.rows.weights_or_ones)
    along = matrix @ shares
    # Centring leaves nothing along the constant vector, which is filled back in.
    level = along @ shares + jnp.diagonal(matrix) @ shares / len(root)
    matrix = symmetric.rescale(matrix - along[:, None] - (along - level), root)
    damping = 16 * epsilon(root) * jnp.diagonal(matrix)
    return System(design, kernel.scale, symmetric.cholesky(matrix + jnp.diag(1 + damping)))


def _shares(design: Design) -> Array:
    return design.rows.weights_or_ones / design.total * design.intercept


def _prior_scales(objective: Objective, design: Design) -> Array:
    """In standard units, and lowered for free or vast columns, which would swamp the kernel.

    That only shortens a solution a little, and solving for what it leaves restores it.
    """
    assert objective.l2 is not None
    n, unit = len(objective.y), objective.unit
    precision = objective.l2 / unit / unit
    (squares,) = column_sums(lambda rows: [jnp.square(rows.X / unit)], design.rows)
    squares *= design.total / n
    parts = jnp.where(precision > 0, squares / precision, 0)  # Each column's, in the system.
    # The n largest parts fill the system.
    usual = parts[largest(jnp.log(parts), n)[-1]]
    return inverse_root(jnp.maximum(precision, squares * epsilon(parts) ** 0.4 / (1 + n * usual)))
