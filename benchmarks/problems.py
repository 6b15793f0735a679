"""The data and penalties that every contestant receives. NumPy only."""

import dataclasses
import functools

import numpy as np

FOLDS = 10


@dataclasses.dataclass(frozen=True, eq=False)
class Problem:
    """Minimise `½‖r‖² + l1 ‖coef‖₁ + ½ l2 ‖coef‖²` for each of k pairs of penalties.

    A batch of problems has one more leading axis on every array.
    """

    X: np.ndarray  # (n, p)
    y: np.ndarray  # (n,), or (n, targets)
    l1: np.ndarray  # (k,)
    l2: np.ndarray  # (k,)

    @property
    def arrays(self):
        return self.X, self.y, self.l1, self.l2

    @property
    def tall(self):
        return self.X.shape[-2] > self.X.shape[-1]

    @functools.cached_property
    def columns(self):
        """X in Fortran order. Only a peer's first call pays for the copy."""
        return np.asfortranarray(self.X)

    def __getitem__(self, index):
        return Problem(*(array[index] for array in self.arrays))

    def folds(self):
        """The training problem and the held-out rows of each contiguous fold."""
        for held in np.array_split(np.arange(len(self.y)), FOLDS):
            X, y = np.delete(self.X, held, axis=0), np.delete(self.y, held)
            yield Problem(X, y, self.l1, self.l2), held


def synthetic(
    n, p, *, rho=0.5, equicorrelated=False, seed=0, batch=(), targets=None, true=20, decades=0
):
    """Correlated columns, some true coefficients, and a signal-to-noise ratio of 3.

    The columns' units are spread over so many `decades`.
    """
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((*batch, n, p))
    if equicorrelated:
        X = np.sqrt(1 - rho) * X + np.sqrt(rho) * rng.standard_normal((*batch, n, 1))
    else:
        for column in range(1, p):
            X[..., column] = rho * X[..., column - 1] + np.sqrt(1 - rho**2) * X[..., column]
    support = rng.choice(p, min(true, p), replace=False)
    signal = X[..., support] @ rng.standard_normal((*batch, len(support), targets or 1))
    noise = rng.standard_normal(signal.shape) * signal.std(axis=-2, keepdims=True) / np.sqrt(3)
    y = signal + noise + 1
    X *= np.logspace(0, decades, p)
    return X, y if targets else y[..., 0]


def bundled(name, *, degree=1, standardise=False):
    """One of the real data sets that scikit-learn ships."""
    from sklearn import datasets, preprocessing

    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    X = preprocessing.PolynomialFeatures(degree, include_bias=False).fit_transform(X)
    return np.ascontiguousarray(preprocessing.scale(X) if standardise else X), y.astype(float)


def with_factors(X, y, size):
    """Add three common factors to the columns, each `size` times as large as a column."""
    rng = np.random.default_rng(1)
    return X + size * rng.standard_normal((len(X), 3)) @ rng.standard_normal((3, X.shape[1])), y


def with_levels(X, y):
    """Replace half the columns by an indicator for every level of categories that have ten."""
    X, rng = X.copy(), np.random.default_rng(1)
    for start in range(0, X.shape[1] // 20 * 10, 10):
        X[:, start : start + 10] = np.eye(10)[rng.integers(10, size=len(X))]
    return X, y


def l1_path(X, y, *, num=100, l2_per_l1=0.0):
    """Penalties from the least that zeroes all, down to 1e-3 of it, or 1e-2 when wide."""
    l1 = _largest_l1(X, y) * np.geomspace(1, 1e-3 if len(X) > X.shape[1] else 1e-2, num)
    return Problem(X, y, l1, l2_per_l1 * l1)


def one_l1(X, y, *, share=0.05, l2_per_l1=0.0):
    l1 = share * _largest_l1(X, y)
    return Problem(X, y, l1, l2_per_l1 * l1)


def l2_path(X, y, *, num=100, least=1e-4):
    """Penalties from `least` to 100 times the mean squared length of a centred column."""
    l2 = len(X) * X.var(axis=0).mean() * np.geomspace(least, 1e2, num)
    return Problem(X, y, 0 * l2, l2)


def one_l2(X, y, *, l2=1.0):
    zero = np.zeros((*X.shape[:-2], 1))
    return Problem(X, y, zero, zero + l2)


def unpenalised(X, y):
    return one_l2(X, y, l2=0.0)


def classes(X, y, *, l2=1.0):
    return one_l2(X, (y > y.mean()).astype(float), l2=l2)


def classes_l2_path(X, y, *, num=20):
    """Penalties from n down to 1e-4 of it."""
    l2 = len(y) * np.geomspace(1, 1e-4, num)
    return Problem(X, classes(X, y).y, 0 * l2, l2)


def classes_l1(X, y):
    return one_l1(X, classes(X, y).y)


def classes_l1_path(X, y):
    return l1_path(X, classes(X, y).y)


def _largest_l1(X, y):
    centred = y - y.mean(axis=-1, keepdims=True)
    return np.abs(centred[..., None, :] @ X).max(axis=-1)
