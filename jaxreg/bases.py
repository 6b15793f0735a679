"""Basis expansions: each turns inputs `x`, (n,) or (n, d), into a matrix `X`.

A basis of more than 10⁷ columns or 10¹¹ entries is refused from its shape alone.
"""

from jaxreg._src.densities.bases import chebyshev, fourier, polynomial, radial

__all__ = ["chebyshev", "fourier", "polynomial", "radial"]
