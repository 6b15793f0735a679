"""A Gaussian prior's precision in the standard units of a design.

It is divided by the square of a column's unit, which for a tiny column would overflow. So a
penalised column has a least unit. Its own squares may then underflow, but only where the penalty
dwarfs them.
"""

import dataclasses

import jax.numpy as jnp
from jax import Array

from jaxreg._src.linalg import symmetric
from jaxreg._src.linalg.design import Design
from jaxreg._src.linalg.lanes import lane_max


def least_unit(like: Array) -> float:
    """The least unit of a penalised column: 2⁻²⁵⁶ in float64, and 2⁻³² in float32."""
    return float(2.0 ** -(jnp.finfo(like.dtype).maxexp // 4))


def with_room_for(design: Design, precision: Array) -> Design:
    """The design in units that hold this precision. All lanes of a sweep get the same."""
    unit, penalised = design.x_units.unit, lane_max(symmetric.diagonal(precision) > 0)
    # Squares that are close to underflowing are made to, all of them. A lane that leaves the column
    # free then reports it as empty, where a few lost squares would give a wrong fit.
    raised = jnp.where(unit < least_unit(unit) ** 2.5, 1, jnp.maximum(unit, least_unit(unit)))
    unit = jnp.where(penalised, raised, unit)
    return dataclasses.replace(design, x_units=design.x_units._replace(unit=unit))


def standard_precision(design: Design, precision: Array) -> Array:
    """A `(p,)` or `(p, p)` precision in the units of a design that has room for it."""
    unit = design.x_units.unit
    # A smaller unit is that of a free column. A sweep may give it a shape, but never a strength.
    return symmetric.rescale(precision, 1 / jnp.maximum(unit, least_unit(unit)))
