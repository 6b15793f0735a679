"""One Gram matrix for each group of rows that every split keeps together.

Each training set is a union of such groups, and so is the final fit. All the fits of a
cross-validation then multiply each row once.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxreg._src.estimators.problem import ROUNDING, Groups, Problem, round_up
from jaxreg._src.linalg import parts
from jaxreg._src.linalg.blocks import Rows


class Known(NamedTuple):
    """What the groups tell a fit. Both fields lead with the targets."""

    part: parts.Part
    sd: np.ndarray | None  # To standardise is to multiply each coefficient by this in the penalty.


def share_grams(problem: Problem, splits: Sequence[tuple[Any, Any]]) -> Problem:
    """The problem with the groups of these splits, where that saves work."""
    if not problem.is_large or problem.has_many_targets:
        return problem
    if problem.standardize and not problem.intercept:  # Moments about zero give no sd.
        return problem
    # The Gram matrices may take as much room as X.
    rows, columns = problem.padded.shape
    groups = _group_rows(problem.weights > 0, splits, rows // columns // len(problem.Y))
    if groups is None:
        return problem
    size = round_up(max(map(len, groups)), 5)
    # Groups are padded to the largest, which for very unequal ones costs as much as refitting.
    if len(groups) * size > (len(splits) + 1) * rows / 2:
        return problem
    members = np.stack([np.pad(ids, (0, size - len(ids)), constant_values=rows) for ids in groups])
    with jax.enable_x64(True):
        stacked = _reduce(problem.rows, members, problem.intercept)
    return problem._replace(groups=Groups(stacked, members[:, 0]))


def known_moments(problem: Problem, penalties: np.ndarray) -> Known | None:
    """The moments under the problem's weights, or None if the fit must start from the rows."""
    if problem.groups is None:
        return None
    stacked, leaders = problem.groups
    with jax.enable_x64(True):
        part = jax.device_get(_unite(stacked, problem.weights[leaders] > 0))
    if not problem.standardize:
        return Known(part, None)
    sd = np.sqrt(part.moments.norms / part.total[:, None]) * part.x_units.unit
    # Only the rows tell whether a nearly constant column is rounding. Nor can a penalty stand in
    # for standardising if it leaves the range, or if it is zero and the least norm decides.
    plain = (sd > ROUNDING * np.abs(part.x_units.shift)) & (sd > 1e-50) & (sd < 1e50)
    in_range = np.all((penalties > 1e-200) & (penalties < 1e200))
    if not (in_range and np.all(plain | (sd == 0))):
        return None
    return Known(part, np.where(plain, sd, 1))


def _group_rows(
    present: np.ndarray, splits: Sequence[tuple[Any, Any]], most: int
) -> list[np.ndarray] | None:
    """The rows of each group; None if the groups are too many, or a split repeats a row."""
    rows = np.arange(len(present))
    groups = [rows[present]]
    for train, _ in splits:
        counts = np.bincount(rows[train], minlength=len(rows))
        halves = (group[counts[group] == count] for group in groups for count in (0, 1))
        groups = [half for half in halves if len(half)]
        if len(groups) > most or counts.max() > 1:
            return None
    return groups


_unite = jax.jit(jax.vmap(parts.unite, (0, None)))


@functools.partial(jax.jit, static_argnames="intercept")
@functools.partial(jax.vmap, in_axes=(Rows(None, 0, None), None, None))  # type: ignore[arg-type]
def _reduce(rows: Rows, members: Array, intercept: bool) -> parts.Stack:
    return parts.reduce_parts(rows, intercept, members)
