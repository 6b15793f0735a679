"""What is timed, at each size."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from benchmarks import problems, tasks
from benchmarks.problems import bundled, classes, l1_path, l2_path, one_l1, one_l2, unpenalised


class Size(NamedTuple):
    cases: tuple[str, ...]  # Patterns for the cases that run when none is chosen.
    duration: float  # Seconds for which a call is repeated.
    patience: float  # The longest that a peer's call may take.
    streamed_rows: int


_ON_ACCELERATOR = (
    *("lasso-tall", "lasso-wide", "lasso-small", "lasso-folds", "net-tall", "one-lasso-wide"),
    *("loo-tall", "least-squares", "logistic", "xl-*"),
)
SIZES = {
    "tiny": Size(("lasso-diabetes", "gradient-ridge", "stream"), 0.02, 5, 200_000),
    "full": Size(("[!x]*",), 2, 15, 10**8),  # All but the accelerator's.
    "accelerator": Size(_ON_ACCELERATOR, 0.4, 60, 10**8),
}


class Case(NamedTuple):
    table: str  # "headline", "other", "growth", "gradient" or "stream"
    title: str
    task: tasks.Task | None = None
    penalise: Callable | None = None
    data: Callable | None = None  # Takes `tiny`, and returns X and y.
    target: float | None = None  # The ratio over the fastest peer that we aim for.
    base: str | None = None  # The smaller case that a case of growth is compared with.
    every_way: bool = False  # Whether to time the first call, NumPy input and float32 too.
    beside_gram: bool = False

    def problem(self, tiny):
        return self.penalise(*self.data(tiny))


def _made(n, p, **options):
    def data(tiny):
        if not tiny:
            return problems.synthetic(n, p, **options)
        few = {key: small for key, small in [("batch", (8,)), ("targets", 3)] if key in options}
        return problems.synthetic(*((200, 10) if n > p else (20, 60)), **options | few)

    return data


def _factors(data, size):
    return lambda tiny: problems.with_factors(*data(tiny), size)


def _levels(data):
    return lambda tiny: problems.with_levels(*data(tiny))


def _real(name, **options):
    return lambda tiny: bundled(name, **options)


_tall, _wide, _long = _made(10_000, 500), _made(500, 5_000), _made(20_000, 500)
_equal = _made(10_000, 500, equicorrelated=True)
_many, _million = (_made(100, 10, batch=(count,)) for count in (10**4, 10**6))
_targets, _thin, _labelled = (
    _made(5_000, 1_000, targets=200),
    _made(200_000, 100),
    _made(50_000, 200),
)
_dense = _made(5_000, 2_000, true=2_000)
_mixed = functools.partial(l1_path, l2_per_l1=1.0)
_mostly_ridge = functools.partial(l1_path, l2_per_l1=9.0)
_mostly_lasso = functools.partial(l1_path, l2_per_l1=0.01)
# Central differences need a penalty whose effect is well above the solver's tolerance.
_shrunk_classes = functools.partial(classes, l2=100.0)
_fine_l1, _fine_l2 = (functools.partial(path, num=10_000) for path in (l1_path, l2_path))
_fine_classes = functools.partial(problems.classes_l2_path, num=200)

_PATH = "LASSO path", tasks.LASSO_PATH, l1_path
_EQUAL_PATH = "LASSO path, equicorrelated", tasks.LASSO_PATH, l1_path
_NET = "Elastic-net path", tasks.ELASTIC_NET, _mixed
_ONE = "One LASSO fit", tasks.LASSO, one_l1
_ONE_NET = "One elastic net", tasks.ELASTIC_NET, functools.partial(one_l1, l2_per_l1=1.0)
_RIDGE = "Ridge sweep", tasks.RIDGE, l2_path
_LOO = "Ridge leave-one-out", tasks.RIDGE_LOO, l2_path
_DEEP_LOO = f"{_LOO[0]} down to 1e-14", tasks.RIDGE_LOO, functools.partial(l2_path, least=1e-14)
_RIDGE_TARGETS = "One ridge fit to 100 targets", tasks.RIDGE_TARGETS, one_l2
_RIDGE_FOLDS = "10-fold ridge sweep", tasks.RIDGE_FOLDS, l2_path
_TUNED_LOO = "Ridge tuned by leave-one-out", tasks.TUNED_LOO, l2_path
_OLS = "Least squares", tasks.OLS, unpenalised
_EVIDENCE = "Evidence maximisation", tasks.EVIDENCE, unpenalised
_LOGISTIC = "Logistic regression", tasks.LOGISTIC, classes
_LOGISTIC_SWEEP = "Logistic sweep", tasks.LOGISTIC_SWEEP, problems.classes_l2_path
_SPARSE_LOGISTIC = "Sparse logistic regression", tasks.SPARSE_LOGISTIC, problems.classes_l1
_LOGISTIC_PATH = "Sparse logistic path", tasks.SPARSE_LOGISTIC_PATH, problems.classes_l1_path
_MANY_LASSO = "Many LASSO fits", tasks.MANY_LASSO, one_l1
_MANY_EVIDENCE = "Many evidence maximisations", tasks.MANY_EVIDENCE, unpenalised
_headline = functools.partial(Case, "headline", every_way=True)
_other, _growth, _gradient = (
    functools.partial(Case, table) for table in ("other", "growth", "gradient")
)


def _on(work, source, data):
    return _other(f"{work[0]}, {source}", *work[1:], data)


CASES = {
    "lasso-tall": _headline(*_PATH, _tall, 1.5, beside_gram=True),
    "lasso-equicorrelated": _headline(*_EQUAL_PATH, _equal, 2.5, every_way=False),
    "lasso-wide": _headline(*_PATH, _wide, 4),
    "lasso-small": _headline(*_PATH, _made(442, 10), 8),
    "lasso-folds": _headline("10-fold LASSO path", tasks.LASSO_FOLDS, l1_path, _tall, 6),
    "net-tall": _headline(*_NET, _tall, 1),
    "net-equicorrelated": _headline(
        "Elastic-net path, equicorrelated", tasks.ELASTIC_NET, _mixed, _equal, 30, every_way=False
    ),
    "one-lasso-tall": _headline(*_ONE, _tall, 1),
    "one-lasso-wide": _headline(*_ONE, _wide, 1),
    "ridge-tall": _headline(*_RIDGE, _tall, 1),
    "loo-tall": _headline(*_LOO, _long, 15),
    "loo-wide": _headline(*_LOO, _wide, 2.5),
    "loo-targets": _headline("Ridge leave-one-out, many targets", *_LOO[1:], _targets, 3),
    "evidence": _headline(*_EVIDENCE, _long, 5),
    "least-squares": _headline(*_OLS, _thin, 5),
    "many-lasso": _headline(*_MANY_LASSO, _many, 80),
    "many-evidence": _headline(*_MANY_EVIDENCE, _many, 80),
    "logistic": _headline(*_LOGISTIC, _labelled, 1),
    "lasso-thin": _on(_PATH, "seed 1", _made(50_000, 50, seed=1)),
    "lasso-narrow": _other(*_PATH, _made(1_000_000, 10)),
    "lasso-collinear": _on(_PATH, "seed 2, ρ = 0.95", _made(2_000, 200, seed=2, rho=0.95)),
    "lasso-flat": _on(_PATH, "seed 3, ρ = 0", _made(200, 2_000, seed=3, rho=0.0)),
    "lasso-few-rows": _other(*_PATH, _made(40, 7_000)),
    "one-lasso-large": _on(_ONE, "seed 5", _made(1_000, 5_000, seed=5)),
    "one-lasso-very-wide": _on(_ONE, "seed 9", _made(200, 30_000, seed=9)),
    "one-lasso-collinear": _on(_ONE, "seed 2, ρ = 0.99", _made(2_000, 1_000, seed=2, rho=0.99)),
    "one-lasso-middling": _other(*_ONE, _made(1_000, 500)),
    "one-lasso-square": _other(*_ONE, _made(1_000, 1_000)),
    "one-lasso-dense": _on(_ONE, "dense", _dense),
    "one-lasso-dense-tall": _on(_ONE, "dense", _made(20_000, 500, true=500)),
    "net-collinear": _on(_NET, "seed 2, ρ = 0.95", _made(2_000, 200, seed=2, rho=0.95)),
    "net-flat": _on(_NET, "seed 3, ρ = 0", _made(200, 2_000, seed=3, rho=0.0)),
    "net-wide": _on(_NET, "seed 4", _made(500, 5_000, seed=4)),
    "net-large": _on(_NET, "seed 3", _made(1_000, 5_000, seed=3)),
    "net-very-wide": _on(_NET, "seed 6", _made(100, 20_000, seed=6)),
    "net-few-rows": _other(*_NET, _made(50, 500)),
    "net-mostly-ridge": _on(
        (*_NET[:2], _mostly_ridge), "seed 6, l2 = 9 l1", _made(200, 5_000, seed=6)
    ),
    "net-mostly-lasso": _on(
        (*_NET[:2], _mostly_lasso), "seed 7, l1 = 100 l2", _made(200, 2_000, seed=7)
    ),
    "net-square": _on(_NET, "seed 1", _made(600, 500, seed=1)),
    "net-digits": _on(_NET, "digits", _real("digits")),
    "one-net-wide": _other(*_ONE_NET, _wide),
    "one-net-small": _other(*_ONE_NET, _made(100, 1_000)),
    "one-net-dense": _on(_ONE_NET, "dense", _dense),
    "net-factors": _other(
        "Elastic-net path, common factors", *_NET[1:], _factors(_wide, 2), every_way=True
    ),
    "one-ridge-wide": _other("One ridge fit", tasks.RIDGE, one_l2, _made(1_000, 10_000)),
    "one-ridge-factors": _other(
        "One ridge fit, common factors", tasks.RIDGE, one_l2, _factors(_wide, 100)
    ),
    "one-lasso-factors": _other(
        "One LASSO fit at 1e-4, common factors",
        tasks.LASSO,
        functools.partial(one_l1, share=1e-4),
        _factors(_wide, 10),
    ),
    "ridge-factors": _other(
        "Ridge sweep down to 1e-8, common factors",
        tasks.RIDGE,
        functools.partial(l2_path, least=1e-8),
        _factors(_made(10_000, 300), 10),
        every_way=True,
    ),
    "ridge-square": _on(_RIDGE, "seed 9", _made(1_000, 1_900, seed=9)),
    "ridge-targets": _other(*_RIDGE_TARGETS, _made(10_000, 500, targets=100)),
    "ridge-targets-wide": _other(*_RIDGE_TARGETS, _made(500, 10_000, targets=100)),
    "ridge-folds": _other(*_RIDGE_FOLDS, _tall),
    "ridge-folds-wide": _other(*_RIDGE_FOLDS, _wide),
    "ridge-folds-very-wide": _other(*_RIDGE_FOLDS, _made(100, 20_000)),
    "loo-tuned": _other(*_TUNED_LOO, _made(5_000, 500)),
    "loo-tuned-wide": _other(*_TUNED_LOO, _wide),
    "loo-factors": _on(_DEEP_LOO, "common factors", _factors(_made(10_000, 200), 1e4)),
    "loo-factors-wide": _on(_DEEP_LOO, "common factors", _factors(_wide, 1e4)),
    "loo-very-wide": _on(_LOO, "seed 9", _made(100, 20_000, seed=9)),
    "least-squares-collinear": _on(_OLS, "ρ = 0.99", _made(200_000, 100, rho=0.99)),
    "least-squares-wide": _other(_OLS[0], tasks.LEAST_NORM, unpenalised, _made(1_000, 1_500)),
    "least-squares-levels": _other(
        "Least squares, every level", tasks.LEAST_NORM, unpenalised, _levels(_made(10_000, 300))
    ),
    "evidence-units": _on(_EVIDENCE, "uneven units", _made(20_000, 100, decades=4)),
    "logistic-square": _on(_LOGISTIC, "seed 7", _made(5_000, 1_000, seed=7)),
    "logistic-wide": _on(_LOGISTIC, "seed 7", _made(1_000, 5_000, seed=7)),
    "logistic-wide-collinear": _on(
        _LOGISTIC, "seed 2, ρ = 0.99", _made(1_000, 5_000, seed=2, rho=0.99)
    ),
    "logistic-middling": _other(*_LOGISTIC, _made(500, 1_000)),
    "logistic-very-wide": _other(*_LOGISTIC, _made(40, 7_000)),
    "logistic-flat": _on(_LOGISTIC, "seed 8, ρ = 0", _made(20_000, 1_000, seed=8, rho=0.0)),
    "logistic-sweep": _other(*_LOGISTIC_SWEEP, _tall),
    "logistic-sweep-thin": _other(*_LOGISTIC_SWEEP, _made(100_000, 50)),
    "logistic-sweep-wide": _other(*_LOGISTIC_SWEEP, _made(200, 2_000)),
    "logistic-sparse": _on(_SPARSE_LOGISTIC, "seed 3", _made(200, 2_000, seed=3)),
    "logistic-sparse-tall": _on(_SPARSE_LOGISTIC, "seed 4", _made(20_000, 500, seed=4)),
    "logistic-sparse-wide": _other(*_SPARSE_LOGISTIC, _wide),
    "logistic-sparse-middling": _other(*_SPARSE_LOGISTIC, _made(5_000, 200)),
    "logistic-sparse-small": _other(*_SPARSE_LOGISTIC, _made(1_000, 100)),
    "logistic-sparse-dense": _on(_SPARSE_LOGISTIC, "dense", _dense),
    "logistic-path-small": _other(*_LOGISTIC_PATH, _made(442, 10)),
    "logistic-path": _other(*_LOGISTIC_PATH, _tall),
    "logistic-path-wide": _other(*_LOGISTIC_PATH, _wide),
    "logistic-path-cancer": _on(
        _LOGISTIC_PATH, "breast cancer", _real("breast_cancer", standardise=True)
    ),
    "many-ridge": _other("Many ridge fits", tasks.MANY_RIDGE, one_l2, _many),
    "many-logistic": _other("Many logistic regressions", tasks.MANY_LOGISTIC, classes, _many),
    "estimator": _other("LassoCV from NumPy, 10 folds", tasks.LASSO_ESTIMATOR, l1_path, _tall),
    "lasso-diabetes": _on(_PATH, "diabetes", _real("diabetes")),
    "lasso-cancer": _on(_PATH, "breast cancer", _real("breast_cancer", standardise=True)),
    "lasso-digits": _on(_PATH, "digits", _real("digits")),
    "loo-digits": _on(_LOO, "digits", _real("digits")),
    "evidence-digits": _on(_EVIDENCE, "digits", _real("digits")),
    "logistic-cancer": _on(_LOGISTIC, "breast cancer", _real("breast_cancer", standardise=True)),
    "growth-rows": _growth(*_PATH, _made(100_000, 500), base="lasso-tall"),
    "growth-columns": _growth(*_PATH, _made(500, 50_000), base="lasso-wide"),
    "growth-ridge-rows": _growth(*_RIDGE, _made(100_000, 500), base="ridge-tall"),
    "growth-lasso-grid": _growth(*_PATH[:2], _fine_l1, _tall, base="lasso-tall"),
    "growth-ridge-grid": _growth(*_RIDGE[:2], _fine_l2, _tall, base="ridge-tall"),
    "growth-logistic": _growth(*_LOGISTIC_SWEEP[:2], _fine_classes, _tall, base="logistic-sweep"),
    "gradient-ridge": _gradient("Ridge", tasks.RIDGE, one_l2, _tall),
    "gradient-lasso": _gradient("LASSO", tasks.LASSO, one_l1, _tall),
    "gradient-logistic": _gradient(*_LOGISTIC[:2], _shrunk_classes, _labelled),
    "stream": Case("stream", "Streamed least squares"),
    "xl-path": _headline(*_PATH, _made(10**6, 1_000), beside_gram=True),
    "xl-grid": _headline(
        "LASSO path of 10,000 penalties", tasks.LASSO_PATH, _fine_l1, _tall, every_way=False
    ),
    "xl-lasso": _headline(*_MANY_LASSO, _million, every_way=False),
    "xl-evidence": _headline(*_MANY_EVIDENCE, _million, every_way=False),
}
