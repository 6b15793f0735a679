"""Every verb, with its gradient, lowers for GPUs and TPUs. No such device is needed."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxreg
from jaxreg import Model, bases, likelihoods, priors

pytestmark = [
    pytest.mark.usefixtures("divided_for"),
    pytest.mark.parametrize("divided_for", ["cpu", "gpu"], indirect=True),
]

TALL, WIDE = (41, 6), (23, 300)
GRID = np.array([0.5, 1, 2], np.float32)


def normal(prior):
    return Model(likelihoods.Normal(scale=np.float32(1)), prior)


def gaussian(scale):
    return normal(priors.Normal(scale=scale))


def logistic(prior):
    return Model(likelihoods.Bernoulli(), prior)


def inference(found, X, y):
    key, predictive = jax.random.key(0), found.predictive(X)
    of_params = found.mean, found.stddev, found.cov, found.interval(0.9), found.log_evidence
    of_rows = predictive.log_prob(y), predictive.interval(0.9), predictive.sample(key)
    return of_params, of_rows, found.log_prob(found.sample(key))


def summaries(X, y, w, s):
    summary = jaxreg.summarize(X, y, weights=w)
    summary = summary.discount(s).merge(summary)
    return summary.fit(normal(priors.Laplace(scale=s))), summary.posterior(gaussian(s)).stddev


def densities(X, y, w, s):
    domain = np.float32(-1), np.float32(1)
    features = [
        bases.polynomial(X, 2),
        bases.chebyshev(X, 2, domain=domain),
        bases.radial(X, X[:2], s),
        bases.fourier(X, 2, period=s),
    ]
    model = normal(priors.MultivariateNormal(cov=s * np.eye(TALL[1], dtype=np.float32)))
    return features, model.neg_log_posterior(jaxreg.Params(X[0], s), X, y, weights=w)


def path(X, y, w, s):
    grid = jaxreg.l1_grid(X, y, num=3, weights=w)
    return jaxreg.sweep(lambda l1: jaxreg.lasso(X, y, s * l1, weights=w), grid)


def ridges(X, y, w, s):
    return jax.vmap(lambda l2: jaxreg.ridge(X, y, l2, weights=w))(s * GRID).predict(X)


def student_posterior(X, y, w, s):
    found = jaxreg.posterior(gaussian(s), X, y, weights=w, variance_prior=priors.InverseGamma())
    return inference(found, X, y)


def laplace_posterior(X, y, w, s):
    found = jaxreg.posterior(logistic(priors.Normal(scale=s)), X, y, weights=w, approximate=True)
    return found.stddev, found.log_evidence, found.predictive(X).mean


def least_squares(X, y, w, s):
    return jaxreg.least_squares(X, y, weights=w).predictive(X).log_prob(y)


def elastic_net(X, y, w, s):
    return jax.vmap(lambda l1: jaxreg.elastic_net(X, y, l1, s, weights=w))(GRID)


def adam(X, y, w, s):
    return jaxreg.fit(logistic(priors.Laplace(scale=s)), X, y, weights=w, solver=optax.adam(0.1))


def robust(X, y, w, s):
    return jaxreg.fit(Model(likelihoods.StudentT(df=3 * s, scale=s)), X, y, weights=w)


def folds(X, y, w, s):
    return jaxreg.cross_validate(normal(priors.Laplace(scale=s)), X, y, folds=2, weights=w)


def leave_one_out(X, y, w, s):
    return jaxreg.cross_validate(gaussian(s), X, y, folds="loo", weights=w)


def tune(X, y, w, s):
    return jaxreg.tune(gaussian, s, X, y, weights=w)


VERBS = [densities, least_squares, ridges, path, elastic_net, adam, robust, summaries]
VERBS += [student_posterior, laplace_posterior, folds, leave_one_out]
CASES = [pytest.param(fn, TALL, id=fn.__name__) for fn in VERBS]
CASES += [pytest.param(tune, TALL, id="tune", marks=pytest.mark.slow)] + [
    pytest.param(fn, WIDE, id=f"{fn.__name__}-wide", marks=pytest.mark.slow)
    for fn in (ridges, path, student_posterior)
]


def faults(fn, shape):
    """The operations that would be slow or inexact on an accelerator, in `fn` and its gradient."""

    def total(*args):
        arrays = [leaf for leaf in jax.tree.leaves(fn(*args)) if isinstance(leaf, jax.Array)]
        floats = [leaf for leaf in arrays if leaf.dtype.kind == "f" and not leaf.weak_type]
        assert {leaf.dtype for leaf in floats} == {np.dtype(np.float32)}
        return sum(leaf.sum() for leaf in floats)

    args = [jax.ShapeDtypeStruct(s, np.float32) for s in (shape, shape[:1], shape[:1], ())]
    program = jax.jit(jax.value_and_grad(total, (0, 1, 2, 3)))
    # Exporting refuses host callbacks, and any custom call that JAX does not keep stable.
    text = jax.export.export(program, platforms=["cuda", "tpu"])(*args).mlir_module()
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*", text)
    assert products
    inexact = [line for line in products if "[HIGHEST, HIGHEST]" not in line]
    # With float64 enabled, JAX's eigh for TPUs and optax's L-BFGS hold a few float64 numbers of
    # their own. Anything of ours has an axis as long as the rows or the parameters.
    n, p = shape
    return inexact + re.findall(rf".*tensor<(?:\d+x)*(?:{n}|{p}|{p + 1})x(?:\d+x)*f64>.*", text)


@pytest.mark.parametrize(("fn", "shape"), CASES)
def test_a_float32_program_has_no_callback_no_float64_and_only_exact_products(fn, shape):
    # Float64 is enabled, so nothing but the library keeps it out of the program.
    assert faults(fn, shape) == []


def test_each_fault_would_be_noticed():
    def through_float64(X, y, w, s):
        return jnp.matmul(y.astype(np.float64), X, precision="highest").astype(np.float32)

    def with_callback(X, y, w, s):
        return jax.pure_callback(np.sin, jax.typeof(y), jax.lax.stop_gradient(y)) @ X

    assert faults(lambda X, y, w, s: y @ X, TALL)
    assert faults(through_float64, TALL)
    with pytest.raises((ValueError, NotImplementedError), match="callback"):
        faults(with_callback, TALL)
