"""The elastic net in standard units, and the certificate that it is solved."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg import symmetric
from jaxreg._src.linalg.design import Design, Moments
from jaxreg._src.linalg.floats import epsilon, inverse_root, ratio
from jaxreg._src.linalg.sparse_product import residual_of
from jaxreg._src.solvers.pieces import may_loop

# A penalty within this factor of the rounding leaves errors of several percent on wide data.
_LEAST_MARGIN = 8


def most_gathered(design: Design) -> int:
    """The most columns to form a Gram matrix of. Past 2n, an n × n system is much the smaller."""
    n, p = design.shape
    return min(p, max(2 * n, 256))


class Point(NamedTuple):
    """Coefficients with what their optimality depends on. Each has a leading axis of lanes."""

    coef: Array
    correlation: Array  # Xᵀ(y − X coef)
    rss: Array
    steps: Array

    def repeated(self, lanes: int) -> "Point":
        """From one point without that axis, the same for every lane."""
        return Point(*(lax.broadcast(leaf, (lanes,)) for leaf in self))


class Problem(NamedTuple):
    """`½‖y − X coef‖² + Σ l1·|coef| + ½ Σ l2·coef²`, less its penalties."""

    design: Design
    moments: Moments
    tol: Array
    max_steps: Array

    @property
    def resolution(self) -> Array:
        """A correlation with a unit column, or its coefficient, below this is rounding."""
        return 8 * epsilon(self.moments.target) * jnp.sqrt(self.moments.target)

    @property
    def step_limit(self) -> Array:
        """The most steps of a fast pass. The rest of the budget is for Newton steps."""
        return self.max_steps // 2

    def rough_rows(self) -> Array:
        """X in float32, with columns of unit norm."""
        X = self.design.block(self.design.rows)[0]
        return (X * inverse_root(self.moments.norms)).astype(jnp.float32)

    def origin(self) -> Point:
        """The point with no coefficients."""
        _, _, cross, target = self.moments
        return Point(jnp.zeros_like(cross), cross, target, jnp.int32(0))

    def from_gram(self, coef: Array, steps: Array) -> Point:
        """Evaluate coefficients `(k, p)` from the Gram matrix."""
        gram, _, cross, target = self.moments
        assert gram is not None
        correlation = cross - symmetric.product(coef, gram)
        rss = target - jnp.sum(coef * (cross + correlation), axis=-1)
        return Point(coef, correlation, jnp.maximum(rss, 0), steps)

    def evaluate(self, coef: Array, steps: Array) -> Point:
        """Evaluate coefficients accurately: from the rows, unless a float64 Gram is at hand."""
        if self.moments.gram is not None and epsilon(coef) < 1e-10:
            return self.from_gram(coef, steps)
        n, p = self.design.shape
        if coef.shape == (1, p) and p <= n and may_loop(self.design.rows.X):
            residual = residual_of(self.design, coef[0])
            return Point(
                coef, self.design.correlate(residual)[None], (residual @ residual)[None], steps
            )

        def sums(X: Array, y: Array) -> tuple[Array, Array]:
            residual = y - (X @ coef.T).T  # For one lane, XLA is slower at `coef @ X.T`.
            return residual @ X, jnp.square(residual).sum(axis=-1)

        return Point(coef, *self.design.sum(sums), steps)

    def curvature(self, moves: Array) -> Array:
        """`‖X move‖²` for each of `moves` `(k, p)`."""
        if self.moments.gram is not None:
            return jnp.sum(symmetric.product(moves, self.moments.gram) * moves, axis=-1)
        return self.design.sum(lambda X, _: jnp.square(moves @ X.T).sum(axis=-1))

    def objective(self, coef: Array, l1: Array, l2: Array) -> Array:
        """The objective at each of `coef` `(k, p)`, up to a constant."""
        linear = jnp.sum(l1 * jnp.abs(coef) + (l2 * coef / 2 - self.moments.cross) * coef, axis=-1)
        return linear + self.curvature(coef) / 2

    def rounding(self, coef: Array) -> Array:
        """How far rounding alone can move each correlation."""
        size = jnp.sqrt(jnp.square(coef) @ self.moments.norms)[..., None]
        return jnp.sqrt(self.moments.norms) * self.unit_rounding(size)

    def unit_rounding(self, size: Array) -> Array:
        """The same for columns of unit norm, whose coefficients have this length."""
        return self.resolution + 4 * epsilon(size) * size

    def drowns(self, coef: Array, l1: Array, l2: Array) -> Array:
        """Whether rounding hides the penalty on more columns than the rows determine.

        Many coefficients then fit y exactly, and no certificate can tell which the penalty prefers.
        """
        (n, p), norms = self.design.shape, self.moments.norms
        if p < n and self.design.rows.weights is None:
            return jnp.zeros(len(coef), bool)
        used = jnp.sum(coef != 0, axis=-1, dtype=coef.dtype)
        typical = jnp.sqrt(ratio(jnp.square(coef) @ norms, used))[:, None] * inverse_root(norms)
        hidden = (l1 + l2 > 0) & (l1 + l2 * typical < _LEAST_MARGIN * self.rounding(coef))
        return hidden.sum(axis=-1) > self.design.most_rank

    def certify(
        self, point: Point, l1: Array, l2: Array, *, final: Array | bool = False
    ) -> tuple[Array, Array]:
        """The duality gap over `½‖y‖²`, and whether the point meets the tolerance.

        A small gap alone would let a tiny penalty stop far from its answer, so every optimality
        condition must also hold to `tol` times its own penalty. A point is `final` once Newton
        steps gain nothing; what rounding then leaves in its correlations is not held against it.
        """
        coef = point.coef
        slope = point.correlation - l2 * coef
        rounding = self.rounding(coef)
        violation = jnp.where(coef == 0, jnp.abs(slope) - l1, jnp.abs(slope - l1 * jnp.sign(coef)))

        # The dual point is the residual, shrunk until feasible. No shrinking would bring a free
        # column's correlation to exactly zero, so its rounding is always forgiven.
        forgiven = jnp.where(final | (l1 == 0), rounding, 0)
        pull = jnp.abs(slope) - forgiven
        settled, shrink, ridge, slack, gain, doubt = _over_columns(
            violation <= rounding + self.tol * l1,
            jnp.where(pull > l1, l1 / pull, 1),
            l2 * jnp.square(coef),
            l1 * jnp.abs(coef) - slope * coef,
            slope * coef,
            jnp.square(forgiven * coef),
        )
        slack += (1 - shrink) * gain
        gap = jnp.abs(jnp.square(1 - shrink) * (point.rss + ridge) + 2 * slack)
        # Where large coefficients cancel, what was forgiven could hide a better point. This is
        # the typical size of that error, a sixteenth of its bound.
        gap = ratio(gap + jnp.sqrt(doubt) / 16, self.moments.target)
        return gap, settled & (gap <= self.tol)


def _over_columns(flags: Array, shares: Array, *terms: Array) -> list[Array]:
    """Whether all flags hold, the least share, and the sum of each term, in one loop."""

    def combine(left: list[Array], right: list[Array]) -> list[Array]:
        sums = map(jnp.add, left[2:], right[2:])
        return [left[0] & right[0], jnp.minimum(left[1], right[1]), *sums]

    zero = jnp.zeros((), shares.dtype)
    empty = [jnp.array(True), zero + 1, *(zero for _ in terms)]
    results: list[Array] = lax.reduce([flags, shares, *terms], empty, combine, [flags.ndim - 1])
    return results
