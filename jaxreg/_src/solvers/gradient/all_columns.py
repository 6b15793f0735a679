"""A sparse fit with no shortlist and no Gram matrix, for when very many columns are in use."""

import jax.numpy as jnp
from jax import Array

from jaxreg._src.linalg.floats import ratio
from jaxreg._src.solvers.gradient.objective import Objective
from jaxreg._src.solvers.gradient.orthant import make_kinks
from jaxreg._src.solvers.gradient.rough_copy import make_copy
from jaxreg._src.solvers.gradient.rough_rounds import run_rounds
from jaxreg._src.solvers.gradient.rough_steps import Axes, metric_on
from jaxreg._src.solvers.gradient.secant_steps import slack
from jaxreg._src.solvers.gradient.solve import Outcome
from jaxreg._src.solvers.gradient.survey import Bound, Slope


def descend(objective: Objective, start: Array, tol: Array, worth: Array) -> Outcome:
    """Minimise an objective with an L1 term, unless that would take over `worth` steps."""
    l1, axes = objective.l1, Axes(objective.mean_squares())
    assert l1 is not None

    def judge(slope: Slope) -> Bound:
        metric = metric_on(axes, objective, slope.design)
        kinks, gradient = make_kinks(l1, metric, slope.point), metric.whiten(slope.gradient)
        left = kinks.slope(jnp.zeros_like(gradient), gradient)
        # The length trusts a diagonal metric. The share of each penalty bounds the duality gap.
        share = ratio(jnp.abs(left) * (kinks.heights > 0), kinks.heights).max()
        length = jnp.maximum(jnp.linalg.norm(left), share / slack(tol) * tol * slope.size)
        return Bound(length, jnp.array(True))

    # No step could move the coefficient of an empty column.
    start = jnp.where(jnp.append(axes.mean_squares > 0, True), start, 0)
    return run_rounds(objective, make_copy(objective), axes, judge, start, tol, worth)
