import dataclasses
import pickle
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from jaxreg import Model, Params, Status, likelihoods, priors
from jaxreg._src.checks import enforce
from jaxreg._src.densities.model_checks import as_model, model_requirements
from jaxreg._src.inputs import as_data

rng = np.random.default_rng(0)
X, y = rng.normal(size=(6, 3)), np.array([0.0, 1, 1, 0, 1, 0])
PARAMS = Params(np.array([0.5, -1, 2]), np.array(0.3))
ETA = X @ PARAMS.coef + PARAMS.intercept
NOISE = likelihoods.Normal(scale=0.5)
MODEL = Model(NOISE, priors.Laplace(scale=2.0))


class Gumbel(NamedTuple):
    scale: jax.Array

    def log_prob(self, y, eta):
        z = (y - eta) / self.scale
        return -z - jnp.exp(-z) - jnp.log(self.scale)

    def mean(self, eta):
        return eta + np.euler_gamma * self.scale


class Summed(Gumbel):
    def log_prob(self, y, eta):
        return super().log_prob(y, eta).sum()


class EquinoxPrior(eqx.Module):
    scale: float

    def log_prob(self, coef):
        return jax.scipy.stats.norm.logpdf(coef, scale=self.scale)


@dataclasses.dataclass
class Unregistered:
    scale: float
    log_prob = EquinoxPrior.log_prob


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Registered(Unregistered):
    pass


def test_the_posterior_is_the_weighted_likelihood_times_the_prior(dtype):
    weights = np.array([2, 0, 1, 0.5, 3, 1])
    expected = weights @ stats.norm(ETA, 0.5).logpdf(y)
    expected += stats.laplace(0, 2).logpdf(PARAMS.coef).sum()
    value = MODEL.neg_log_posterior(PARAMS, X, y, weights=weights)
    assert value.dtype == dtype
    assert_allclose(value, -expected, rtol=20 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    "make",
    [
        lambda scale: likelihoods.Normal(scale=scale),
        lambda scale: likelihoods.Poisson(),
        Gumbel,
    ],
)
def test_rows_of_weight_zero_change_no_value_and_no_gradient(make):
    @jax.jit
    @jax.value_and_grad
    def loss(inputs):
        params, *rows = inputs
        X, y, scale, weights = rows
        return Model(make(scale)).log_likelihood(params, X, y, weights=weights)

    weights, scale = np.array([0.0, 0, 1, 2, 1, 1]), np.linspace(1, 2, 6)
    spoiled = [X.copy(), y.copy(), scale.copy()]
    for array in spoiled:
        array[0], array[1] = np.nan, -np.inf
    value, slopes = loss((PARAMS, *spoiled, weights))
    kept = Model(make(scale[2:])).log_likelihood(PARAMS, X[2:], y[2:], weights=weights[2:])
    assert_allclose(value, kept)
    clean = loss((PARAMS, X, y, scale, weights))[1]
    for ours, theirs in zip(*map(jax.tree.leaves, (slopes, clean)), strict=True):
        assert_allclose(ours, theirs, equal_nan=False)
    assert not any(slope[:2].any() for slope in slopes[1:])


def test_predict_broadcasts_over_leading_axes():
    coef, intercept = rng.normal(size=(2, 6, 3)), rng.normal(size=(2, 6))
    predicted = Model(likelihoods.Bernoulli()).predict(Params(coef, intercept), X)
    assert_allclose(predicted, special.expit(coef @ X.T + intercept[..., None]))


def test_a_model_without_an_intercept_has_none():
    model = Model(NOISE, intercept=False)
    assert model.init(3).intercept is None
    assert_allclose(model.predict(Params(PARAMS.coef), X), X @ PARAMS.coef)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        (PARAMS.coef, "jaxreg.Params"),
        (Params(PARAMS.coef), "no intercept"),
        (Params(PARAMS.coef, y), "intercept has shape"),
        (Params(X, y), "vmap"),
        (Params(y, 0.0), "3 columns, but there are 6"),
    ],
)
def test_parameters_of_the_wrong_form_are_refused(params, message):
    with pytest.raises(ValueError, match=message):
        MODEL.neg_log_posterior(params, X, y)


@pytest.mark.parametrize(
    "prior",
    [
        dist.Normal(0.0, 2.0),
        dist.Normal(np.zeros(3), 2.0),
        dist.Normal(np.zeros(3), 2.0).to_event(),
        dist.MultivariateNormal(np.zeros(3), scale_tril=2 * np.eye(3)),
        EquinoxPrior(2.0),
        Registered(2.0),
    ],
)
def test_a_foreign_prior_is_summed_in_the_dtype_of_the_parameters(prior):
    params = jax.tree.map(np.float32, PARAMS)
    value = Model(NOISE, prior).log_prior(params)
    assert value.dtype == np.float32
    assert_allclose(value, stats.norm(0, 2).logpdf(PARAMS.coef).sum(), rtol=1e-6)


def gaussian(**matrices):
    return Model(NOISE, priors.MultivariateNormal(**matrices))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (NOISE, "must be a jaxreg.Model"),
        (Model(NOISE, intercept=1.5), "True or False"),
        (Model(likelihoods.Poisson), "not a pytree"),
        (Model(priors.Normal(scale=1)), "lacks the methods"),
        (Model(NOISE, NOISE), "jaxreg.priors"),
        (Model(NOISE, None), "Flat"),
        (Model(NOISE, priors.InverseGamma()), "variance_prior"),
        (Model(NOISE, Unregistered(1.0)), "not a pytree"),
        (Model(NOISE, EquinoxPrior(abs)), "static"),
        (Model(NOISE, dist.HalfNormal(1.0)), "support"),
        (Model(NOISE, dist.Normal(np.zeros((2, 1)), 1)), r"\(2, 1\)"),
        (Model(NOISE, dist.Normal(np.zeros((3, 3)), 1).to_event(1)), r"\(3, 3\)"),
        (Model(Summed(1.0)), "without summing"),
        (Model(likelihoods.Normal(scale=[1, 2])), r"scalar or \(6,\)"),
        (Model(likelihoods.Normal(scale=None)), "scale is None"),
        (Model(NOISE, priors.Normal(scale=y)), r"scalar or \(3,\)"),
        (gaussian(), "exactly one"),
        (gaussian(cov=np.eye(4)), r"must be \(3, 3\)"),
        (Model(likelihoods.Normal(scale=0)), "likelihood.scale is 0"),
        (Model(likelihoods.StudentT(df=-1, scale=1)), "df is -1"),
        (Model(NOISE, priors.Laplace(scale=[1, -2, 1])), r"scale\[1\] is -2"),
        (Model(NOISE, priors.Normal(scale=1, loc=np.inf)), "loc is inf"),
        (Model(NOISE, priors.ElasticNet(l1=1, l2=np.nan)), "l2 is nan"),
        (gaussian(cov=np.ones((3, 3))), "not positive definite"),
        (gaussian(cov=np.tri(3)), "not symmetric"),
        (gaussian(precision=np.diag([1e8, 1, -1e-8])), "negative eigenvalue"),
    ],
)
def test_a_bad_model_is_refused_with_its_cause(model, message):
    data = as_data(X, y, None)
    with pytest.raises(ValueError, match=message):
        enforce(lambda: model_requirements(as_model(model, data), data))


@pytest.mark.parametrize("likelihood", [likelihoods.Bernoulli(), likelihoods.Poisson()])
def test_a_target_outside_the_support_raises_or_spoils_its_lane(likelihood):
    def density(y):
        return Model(likelihood).log_likelihood(PARAMS, X, y)

    with pytest.raises(ValueError, match=r"y\[1\] is -2"):
        density(-2 * y)
    assert np.isnan(jax.vmap(density)(np.stack([y, -y]))).tolist() == [False, True]


def test_every_spelling_of_a_number_shares_one_trace():
    traces = []
    verb, data = jax.jit(traces.append), as_data(X.astype(np.float32), y > 0, None)
    for scale in [1, 2.0, np.float64(3), jnp.asarray(4.0), jnp.asarray(5)]:
        verb(as_model(Model(likelihoods.Normal(scale=scale)), data))
    assert [model.likelihood.scale.dtype for model in traces] == [np.float32]


def test_classes_pickle_under_their_public_names():
    pickled = pickle.dumps((MODEL, PARAMS, Status.DIVERGED))
    assert b"_src" not in pickled
    model, params, status = pickle.loads(pickled)
    assert model.log_prior(params) == MODEL.log_prior(PARAMS)
    assert status is Status.DIVERGED


def test_a_model_is_immutable_and_serves_as_in_axes():
    with pytest.raises(dataclasses.FrozenInstanceError):
        MODEL.intercept = False
    axes = Model(likelihoods.Normal(scale=None), priors.Laplace(scale=0, loc=None))
    scales = np.array([1.0, 2])
    batch = Model(NOISE, priors.Laplace(scale=scales))
    values = jax.vmap(lambda model: model.log_prior(PARAMS), (axes,))(batch)
    assert_allclose(values, stats.laplace(0, scales).logpdf(PARAMS.coef[:, None]).sum(0))
