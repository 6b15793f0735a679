"""The singular value decomposition of a wide matrix, up to its rank."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxreg._src.linalg import lapack
from jaxreg._src.linalg.factor import rank_cutoff
from jaxreg._src.linalg.floats import ratio
from jaxreg._src.linalg.lanes import when


class Thin(NamedTuple):
    """A thin SVD `left diag(values) right`, with negligible directions set to zero."""

    left: Array
    values: Array
    right: Array

    @property
    def reciprocals(self) -> Array:
        """The singular values of the pseudo-inverse."""
        return ratio((self.values > 0).astype(self.values.dtype), self.values)


def thin_svd(matrix: Array, size: Array | None = None, rank: Array | None = None) -> Thin:
    """The SVD. Of a projected matrix, `size` is its norm before, and `rank` what can be left."""
    right, values, left = lapack.svd(matrix.T, full_matrices=False)
    kept = values > rank_cutoff(values) * (values[0] if size is None else size)
    if rank is not None:
        kept &= jnp.arange(len(values)) < rank
    return Thin(left.T * kept, values * kept, right.T * kept[:, None])


def thin_svd_unless_zero(matrix: Array) -> Thin:
    """The same, for a matrix that is usually zero. LAPACK would take almost as long over that."""
    (n, p), rank = matrix.shape, min(matrix.shape)
    zero = Thin(*(jnp.zeros(shape, matrix.dtype) for shape in [(n, rank), rank, (rank, p)]))
    return when(matrix.any(), lambda: thin_svd(matrix), zero)


def of_rank_zero(like: Array) -> Thin:
    """The SVD of zeros in this shape, which takes no room."""
    return Thin(like[:, :0], like[0, :0], like[:0])
