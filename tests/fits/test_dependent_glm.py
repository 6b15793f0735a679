"""Under a weak prior, dependent columns share their effect as that prior says."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from glm_support import LIKELIHOODS, OwnNormal, draw
from scipy import linalg
from support import slow

import jaxreg
from jaxreg import Model, likelihoods, priors

N, P = 300, 9
UNEQUAL = np.diag(np.geomspace(1, 9, P))
CORRELATIONS = linalg.toeplitz(0.5 ** np.arange(P))


# Each with its covariance at a scale of one, and its mean.
PRIORS = {
    "normal": (lambda cov: priors.Normal(scale=jnp.diag(cov) ** 0.5, loc=0.25), UNEQUAL, 0.25),
    "correlated": (lambda cov: priors.MultivariateNormal(cov=cov), CORRELATIONS, 0),
    "own": (lambda cov: OwnNormal(jnp.diag(cov) ** 0.5), UNEQUAL, 0),
}


def with_every_category(kind):
    """Four indicators that add up to the intercept, and a column that is twice another."""
    X, y = draw(kind, N, P, correlation=0)
    X[:, :4] = np.eye(4)[np.digitize(X[:, 0], [-1, 0, 0.5])]
    X[:, 5] = 2 * X[:, 4]
    null = np.array([[1, 1, 1, 1, 0, 0, 0, 0, 0], [0, 0, 0, 0, 2, -1, 0, 0, 0]])
    return X, y, null


@pytest.mark.parametrize("prior", ["normal", slow("correlated"), slow("own")])
@pytest.mark.parametrize("kind", ["poisson", slow("logistic")])
def test_no_move_that_keeps_the_predictions_is_likelier_under_the_prior(kind, prior, dtype):
    (X, y, null), (make, cov, loc) = with_every_category(kind), PRIORS[prior]
    scales, bound = ([1e4, 1e6], 1e-7) if dtype is np.float64 else ([30.0, 300.0], 1e-3)
    fit = jax.jit(jax.vmap(lambda cov: jaxreg.fit(Model(LIKELIHOODS[kind], make(cov)), X, y)))
    fits, weighted = fit(np.square(scales)[:, None, None] * cov), np.linalg.solve(cov, null.T)
    move = (np.float64(fits.coef) - loc) @ weighted @ np.linalg.solve(null @ weighted, null)
    assert fits.ok.all()
    assert np.abs(move).max() < bound


@pytest.mark.parametrize("source", ["rows", "summary"])
def test_columns_that_differ_in_their_last_digits_are_left_to_the_data(source):
    X, y = draw("poisson", N, P, correlation=0)
    X[:, 1] = X[:, 0] + 5e-13 * np.random.default_rng(2).standard_normal(N)
    prior = priors.Normal(scale=1e5)
    if source == "rows":
        fit = jaxreg.fit(Model(LIKELIHOODS["poisson"], prior), X, y)
        residual = y - np.exp(X @ fit.coef + fit.intercept)
    else:
        fit = jaxreg.summarize(X, y).fit(Model(likelihoods.Normal(scale=1.0), prior))
        residual = y - X @ fit.coef - fit.intercept
    expected = prior.scale**2 * residual @ (X[:, 1] - X[:, 0])  # The optimality condition.
    np.testing.assert_allclose(fit.coef[1] - fit.coef[0], expected, rtol=0.05)
