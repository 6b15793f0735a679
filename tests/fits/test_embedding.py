"""Densities and fits inside other JAX libraries."""

from typing import NamedTuple

import blackjax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import optax
import pytest
from numpy.testing import assert_allclose
from numpyro.infer import hmc
from support import exact_fit, flat, plain, slow

import jaxreg
from jaxreg import Model, likelihoods, priors


def test_a_numpyro_distribution_is_a_prior_with_gradients():
    X, y = plain()

    def coef(scale):
        fit = jaxreg.fit(Model(likelihoods.Normal(scale=1.0), dist.Normal(0.0, scale)), X, y)
        return fit.coef, fit

    slope, fit = jax.jit(jax.jacfwd(coef, has_aux=True))(0.2)
    up, down = (exact_fit(X, y, l2=scale**-2)[:-1] for scale in (0.2 + 1e-6, 0.2 - 1e-6))
    assert fit.ok
    assert_allclose(flat(fit), exact_fit(X, y, l2=25.0), atol=1e-8)
    assert_allclose(slope, (up - down) / 2e-6, rtol=1e-6)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: dist.HalfNormal(1.0), "unbounded support"),
        (lambda: dist.Normal(np.zeros((2, 3)), 1.0), r"shape \(2, 3\)"),
    ],
)
def test_a_numpyro_distribution_that_would_mislead_the_solver_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        jaxreg.fit(Model(likelihoods.Normal(scale=1.0), make()), *plain())


DRAWS = 6000


def numpyro_nuts(potential, start, key):
    begin, step = hmc.hmc(potential)
    state = begin(start, num_warmup=500, rng_key=key)
    draws = jax.lax.scan(lambda state, _: (step(state), state.z), state, length=500 + DRAWS)[1]
    return jax.tree.map(lambda leaf: leaf[500:], draws)


def blackjax_nuts(potential, start, key):
    nuts = blackjax.nuts(lambda params: -potential(params), 0.1, jnp.ones(3))

    def step(state, key):
        return nuts.step(key, state)[0], state.position

    draws = jax.lax.scan(step, nuts.init(start), jax.random.split(key, 500 + DRAWS))[1]
    return jax.tree.map(lambda leaf: leaf[500:], draws)


def posterior_moments(X, y, penalty):
    """Of two coefficients and the intercept under noise of scale 2, by quadrature."""
    axis = np.linspace(-4, 4, 401)
    coef = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    residuals = y - coef @ X.T
    energy = len(y) * residuals.var(axis=1) / 8 + penalty(coef).sum(axis=1)
    mass, values = np.exp(energy.min() - energy), np.c_[coef, residuals.mean(axis=1)]
    cov = np.cov(values.T, aweights=mass, ddof=0) + np.diag([0, 0, 4 / len(y)])
    return np.average(values, axis=0, weights=mass), cov


@pytest.mark.parametrize("sampler", [numpyro_nuts, slow(blackjax_nuts)])
def test_nuts_recovers_the_gaussian_posterior_and_the_bayesian_lasso(sampler):
    X, y = plain()
    X, noise = X[:, ::2] + 0.5, likelihoods.Normal(scale=2.0)
    gaussian, lasso = (Model(noise, prior(scale=0.3)) for prior in (priors.Normal, priors.Laplace))

    @jax.jit
    def sample(is_lasso):
        def potential(params):
            both = (model.neg_log_posterior(params, X, y) for model in (lasso, gaussian))
            return jnp.where(is_lasso, *both)

        return sampler(potential, lasso.init(2), jax.random.key(0))

    for is_lasso, penalty in [(False, lambda c: c**2 / 0.18), (True, lambda c: np.abs(c) / 0.3)]:
        draws, (mean, cov) = flat(sample(is_lasso)), posterior_moments(X, y, penalty)
        sd = np.sqrt(np.diag(cov))
        assert_allclose(draws.mean(axis=0) / sd, mean / sd, atol=0.08)
        assert_allclose(np.cov(draws.T) / np.outer(sd, sd), cov / np.outer(sd, sd), atol=0.12)


def train(loss, parts):
    """Adam on the arrays of a pytree."""
    arrays, rest = eqx.partition(parts, eqx.is_array)
    adam = optax.adam(optax.cosine_decay_schedule(0.03, 1000))

    def step(state, _):
        arrays, moments = state
        value, gradient = jax.value_and_grad(lambda a: loss(eqx.combine(a, rest)))(arrays)
        updates, moments = adam.update(gradient, moments)
        return (optax.apply_updates(arrays, updates), moments), value

    (arrays, _), values = jax.lax.scan(step, (arrays, adam.init(arrays)), length=1000)
    return eqx.combine(arrays, rest), values


def curve():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (300, 1))
    return x, np.sin(3 * x[:, 0]) + 0.2 * rng.standard_normal(300)


def test_a_likelihood_on_an_equinox_network_learns_the_noise_with_it():
    x, y = curve()

    def loss(parts):
        network, likelihood = parts
        return -likelihood.log_prob(y, jax.vmap(network)(x)).mean()

    network = eqx.nn.MLP(1, "scalar", 8, 1, jnp.tanh, key=jax.random.key(0))
    (_, likelihood), _ = train(loss, (network, likelihoods.Normal(scale=jnp.array(1.0))))
    assert_allclose(likelihood.scale, 0.2, rtol=0.1)


def test_a_network_is_trained_through_an_inner_ridge_fit():
    x, y = curve()

    def loss(layer):
        features = jnp.tanh(jax.vmap(layer)(x))
        head = jaxreg.ridge(features[:150], y[:150], 0.1)
        return jnp.mean((head.predict(features[150:]) - y[150:]) ** 2)

    _, errors = train(loss, eqx.nn.Linear(1, 4, key=jax.random.key(0)))
    assert errors[0] > 0.2
    assert errors[-1] < 0.05


@pytest.mark.slow
@pytest.mark.parametrize("where", ["prior", "likelihood", "solver"])
def test_a_derivative_reaches_an_array_that_a_density_closes_over(where):
    X, y = np.array([[1.0], [2.0], [-1.0]]), np.array([1.0, 3.0, 0.5])

    def coef(l2):
        class Prior(NamedTuple):
            def log_prob(self, coef):
                return -l2 * jnp.square(coef) / 2

        class Likelihood(NamedTuple):
            def log_prob(self, y, eta):
                return -jnp.square(y - eta) / (2 * l2)

            def mean(self, eta):
                return eta

        noise, unit = likelihoods.Normal(scale=1.0), priors.Normal(scale=1.0)
        parts = {
            "prior": (noise, Prior()),
            "likelihood": (Likelihood(), unit),
            "solver": (noise, priors.Normal(scale=l2**-0.5)),
        }
        solver = optax.sgd(l2 / 4) if where == "solver" else None
        return jaxreg.fit(jaxreg.Model(*parts[where], intercept=False), X, y, solver=solver).coef[0]

    # The coefficient is 6.5 / (6 + l2).
    for derivative in (jax.grad(jax.jit(coef)), jax.jacfwd(coef)):
        assert_allclose(derivative(2.0), -6.5 / 64, 1e-6)
