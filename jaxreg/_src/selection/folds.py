"""The `folds` argument, and the three forms that it takes inside.

Each form has a layout for out-of-fold values: `(n,)` where no row is held out twice, and otherwise
`(k, n)`. A row of weight zero is in no fold.
"""

import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._src.checks import Requirement
from jaxreg._src.inputs import as_array
from jaxreg._src.placement import verb
from jaxreg._src.pytree import pytree, static
from jaxreg._src.tracing import is_concrete

_FORMS = (
    'Pass a count, "loo", a boolean (k, n) mask of held-out rows, or a pair (train, test) of such '
    "masks. For groups, the mask is groups == np.unique(groups)[:, None]."
)


@pytree()
class Partition:
    """Folds that share no row, each trained on all of the other rows."""

    members: Array  # (k, m): each fold's rows, padded with n
    place: Array  # (n,): each row's index in members.ravel(), or k·m if it has none

    def __len__(self) -> int:
        return len(self.members)

    @property
    def most_training(self) -> int:
        """A bound on how many rows of non-zero weight a fold is fitted to."""
        return min(self.members[1:].size, len(self.place))

    def training(self, fold: Array) -> Array:
        """Which rows a fold is fitted to."""
        return self.place // self.members.shape[1] != fold

    def held_rows(self, values: Array, fold: Array) -> Array:
        """The rows of `values` that a fold predicts, padded with the last of all."""
        return values.at[self.members[fold]].get(mode="clip")

    def lay_out(self, values: Array) -> Array:
        """Each fold's values for its `held_rows`, in the layout."""
        return values.ravel().at[self.place].get(mode="fill", fill_value=0)

    def held(self) -> Array:
        """Which entries of the layout are held out."""
        return self.place < self.members.size

    def sum(self, layout: Array) -> Array:
        """Each fold's total, of a layout that is zero where nothing is held out."""
        return layout.at[self.members].get(mode="fill", fill_value=0).sum(axis=1)


@pytree()
class LeaveOneOut:
    """Each row is a fold. The methods are those of `Partition`."""

    n: int = static()

    def __len__(self) -> int:
        return self.n

    def training(self, fold: Array) -> Array:
        return jnp.arange(self.n) != fold

    def held_rows(self, values: Array, fold: Array) -> Array:
        return values[fold][None]

    def lay_out(self, values: Array) -> Array:
        return values.ravel()

    def held(self) -> Array:
        return jnp.ones(self.n, bool)

    def sum(self, layout: Array) -> Array:
        return layout


@pytree()
class Masks:
    """Any folds at all, as two `(k, n)` masks. The methods are those of `Partition`."""

    train: Array
    test: Array

    def __len__(self) -> int:
        return len(self.test)

    @property
    def most_training(self) -> int:
        return self.train.shape[1]

    def training(self, fold: Array) -> Array:
        return self.train[fold]

    def held_rows(self, values: Array, fold: Array) -> Array:
        return values

    def lay_out(self, values: Array) -> Array:
        return values

    def held(self) -> Array:
        return self.test

    def sum(self, layout: Array) -> Array:
        return layout.sum(axis=1)


Folds = Partition | LeaveOneOut | Masks


def as_folds(name: str, folds: Any, key: Any, n: int, weights: Array | None) -> Folds:
    """Check the argument called `name` against `n` rows, and put it in its cheapest form."""
    if _is_count(name, folds):
        if not 2 <= folds <= n:
            raise ValueError(
                f"{name} is {folds}, but a count of folds must be from 2 to the number of rows, "
                f"{n}. For one held-out set, pass a (1, n) mask."
            )
        return _deal(_as_key(key), weights, k=int(folds), n=n)
    if key is not None:
        raise ValueError(f"key shuffles a count of folds, but {name} is not one. Leave key out.")
    if isinstance(folds, str):
        if folds != "loo":
            raise ValueError(f"{name} is {folds!r}, which is not known. {_FORMS}")
        return LeaveOneOut(n)
    if _is_pair(folds):
        train, test = (_as_mask(f"{name}[{i}]", mask, n) for i, mask in enumerate(folds))
        if train.shape != test.shape:
            raise ValueError(
                f"{name} has {len(train)} training masks and {len(test)} test masks. Pass one of "
                "each for every fold."
            )
        return Masks(train, test)
    test = _as_mask(name, folds, n)
    return _tabulate(test) if _is_partition(test) else Masks(~test, test)


@verb()
def _occupancy(folds: Folds, weights: Array | None) -> tuple[Array, Array]:
    """Which folds have a row to fit, and which have a row to predict."""
    present = jnp.ones(folds.held().shape[-1], bool) if weights is None else weights != 0
    tested = folds.sum((folds.held() & present).astype(jnp.int32))
    if isinstance(folds, Masks):
        return jnp.any(folds.train & present, axis=1), tested > 0
    return tested < present.sum(), tested > 0


def fold_requirements(folds: Folds, weights: Array | None) -> list[Requirement]:
    """Every fold has a row to fit, and some fold has a row to predict."""
    trained, tested = _occupancy(folds, weights)

    def untrained() -> str:
        return (
            f"Fold {int(jnp.argmin(trained))} has no training row of positive weight. Hold out "
            "fewer rows, or leave that fold out."
        )

    untested = "No fold holds out a row of positive weight. Mark held-out rows with True."
    return [Requirement(trained.all(), untrained), Requirement(tested.any(), lambda: untested)]


def _is_count(name: str, folds: Any) -> bool:
    if isinstance(folds, jax.Array | np.ndarray) and folds.ndim == 0:
        if not is_concrete(folds):
            raise ValueError(f"{name} is traced, but a count must be static under jax.jit.")
        folds = folds.item()
    return isinstance(folds, numbers.Integral) and not isinstance(folds, bool)


def _is_partition(test: Any) -> bool:
    """Whether the mask is known to hold out every row once."""
    return isinstance(test, np.ndarray) and bool(np.all(test.sum(axis=0) == 1))


def _is_pair(folds: Any) -> bool:
    if not isinstance(folds, tuple | list) or len(folds) != 2:
        return False
    return isinstance(folds, tuple) or getattr(folds[0], "ndim", None) == 2


def _as_key(key: Any) -> Array | None:
    if key is None:
        return None
    if getattr(key, "dtype", None) == np.uint32 and key.ndim == 1:
        return jax.random.wrap_key_data(key)
    if (
        isinstance(key, jax.Array)
        and jnp.issubdtype(key.dtype, jax.dtypes.prng_key)
        and not key.ndim
    ):
        return key
    raise ValueError(
        f"key is {key!r}, but must be one JAX random key. Pass jax.random.key(seed), and use "
        "jax.vmap for several."
    )


def _as_mask(name: str, mask: Any, n: int) -> Any:
    """A boolean `(k, n)` array, in NumPy wherever its values can be read."""
    try:
        mask = as_array(name, mask)
    except ValueError as error:
        raise ValueError(f"{name} is a {type(mask).__name__}, not a mask. {_FORMS}") from error
    if mask.ndim != 2 or mask.shape[1] != n or len(mask) == 0:
        cure = "For one fold, pass mask[None]. " if mask.shape == (n,) else ""
        raise ValueError(f"{name} has shape {mask.shape}, but must be (k, {n}). {cure}{_FORMS}")
    if is_concrete(mask) and getattr(mask, "is_fully_addressable", True):
        mask = np.asarray(mask)
        mask = mask == 1 if mask.dtype != bool and np.isin(mask, (0, 1)).all() else mask
    if mask.dtype != bool:
        raise ValueError(f"{name} holds {mask.dtype} values, but must be boolean. {_FORMS}")
    return mask


@verb(static=["k", "n"])
def _deal(key: Array | None, weights: Array | None, *, k: int, n: int) -> Partition:
    """Cut the rows of non-zero weight into `k` runs, the longer ones first."""
    present = jnp.ones(n, bool) if weights is None else weights != 0
    count, rows = present.sum(dtype=jnp.int32), jnp.arange(n, dtype=jnp.int32)
    rank = rows if weights is None else jnp.cumsum(present, dtype=jnp.int32) - 1
    if key is not None:
        # Lots are drawn by rank, so that absent rows do not change the others' folds.
        lots = jnp.where(rows < count, jax.random.bits(key, (n,), jnp.uint32), np.uint32(2**32 - 1))
        rank = jnp.argsort(lots).astype(jnp.int32)[rank]
    (short, extra), m = jnp.divmod(count, k), -(-n // k)
    fold = jnp.maximum(rank // (short + 1), (rank - extra) // jnp.maximum(short, 1))
    place = jnp.where(present, fold * m + rank - fold * short - jnp.minimum(fold, extra), k * m)
    members = jnp.full(k * m, n, jnp.int32).at[place].set(rows, mode="drop")
    return Partition(members.reshape(k, m), place)


def _tabulate(test: Any) -> Partition:
    """The partition with these disjoint held-out rows."""
    (k, n), sizes = test.shape, test.sum(axis=1)
    fold, row = np.nonzero(test)
    members: Any = np.full((k, sizes.max()), n, np.int32)
    place: Any = np.full(n, members.size, np.int32)
    place[row] = fold * members.shape[1] + np.arange(len(row)) - (np.cumsum(sizes) - sizes)[fold]
    members.flat[place[row]] = row
    return Partition(members, place)
