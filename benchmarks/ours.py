"""jaxreg's route to each answer: the public API, at its default settings.

Each function takes a problem's arrays and returns the answer with its status, so that the compiler
cannot drop the work of checking the input and the optimality conditions.
"""

import jax

import jaxreg
from benchmarks.problems import FOLDS
from jaxreg import likelihoods, priors
from jaxreg._src.linalg.blocks import Rows
from jaxreg._src.linalg.design import gram_moments, make_design


def lasso_path(X, y, l1, l2):
    return _answer(jax.vmap(lambda l1: jaxreg.lasso(X, y, l1))(l1))


def lasso(X, y, l1, l2):
    return _answer(jaxreg.lasso(X, y, l1[0]))


def elastic_net_path(X, y, l1, l2):
    return _answer(jax.vmap(lambda l1, l2: jaxreg.elastic_net(X, y, l1, l2))(l1, l2))


def ridge_sweep(X, y, l1, l2):
    return _answer(jax.vmap(lambda l2: jaxreg.ridge(X, y, l2))(l2))


def ridge_targets(X, Y, l1, l2):
    return _answer(jax.vmap(lambda y: jaxreg.ridge(X, y, l2[0]), 1)(Y))


def least_squares(X, y, l1, l2):
    return _answer(jaxreg.least_squares(X, y))


def logistic(X, y, l1, l2):
    model = jaxreg.Model(likelihoods.Bernoulli(), priors.Normal(scale=l2[0] ** -0.5))
    return _answer(jaxreg.fit(model, X, y))


def logistic_sweep(X, y, l1, l2):
    return jax.vmap(logistic, (None, None, 0, 0))(X, y, l1[:, None], l2[:, None])


def sparse_logistic(X, y, l1, l2):
    model = jaxreg.Model(likelihoods.Bernoulli(), priors.Laplace(scale=1 / l1[0]))
    return _answer(jaxreg.fit(model, X, y))


def sparse_logistic_path(X, y, l1, l2):
    return jax.vmap(sparse_logistic, (None, None, 0, 0))(X, y, l1[:, None], l2[:, None])


def lasso_folds(X, y, l1, l2):
    scores = jax.vmap(lambda l1: _validate(priors.Laplace(scale=1 / l1), X, y, FOLDS))(l1)
    return scores.mean, scores.status


def lasso_estimator(X, y, l1, l2):
    """It takes NumPy arrays, and also fits all the rows. It reports no status."""
    from jaxreg.estimators import LassoCV  # Here, so that other cases do not hold scikit-learn.

    alphas = l1 / (len(y) - len(y) / FOLDS)
    return LassoCV(alphas=alphas, cv=FOLDS).fit(X, y).mse_mean_, jaxreg.Status.OK


def ridge_folds(X, y, l1, l2):
    scores = jax.vmap(lambda l2: _validate(priors.Normal(scale=l2**-0.5), X, y, FOLDS))(l2)
    return scores.mean, scores.status


def ridge_loo(X, y, l1, l2):
    def least_loss(y):
        scores = jax.vmap(lambda l2: _validate(priors.Normal(scale=l2**-0.5), X, y, "loo"))(l2)
        return scores.mean.min(), scores.status

    return least_loss(y) if y.ndim == 1 else jax.vmap(least_loss, 1)(y)


def tuned_loo(X, y, l1, l2):
    tuned = jaxreg.tune(lambda scale: _under(priors.Normal(scale=scale)), 1.0, X, y, by="loo")
    return tuned.value**-2, tuned.status


def evidence(X, y, l1, l2):
    tuned = jaxreg.tune(_gaussian_model, (1.0, 1.0), X, y)
    return tuned.value, tuned.status


many_lasso = jax.vmap(lasso_path)
many_evidence = jax.vmap(evidence)
many_ridge = jax.vmap(ridge_sweep)
many_logistic = jax.vmap(logistic)


def gram(X, y, l1, l2):
    """The floor under a tall path: its Gram matrix alone, which no public function gives."""
    return gram_moments(make_design(Rows(X, y, None), intercept=True))


def _answer(fit):
    return (fit.coef, fit.intercept), fit.status


def _validate(prior, X, y, folds):
    return jaxreg.cross_validate(_under(prior), X, y, folds=folds, loss=_squared_error)


def _under(prior):
    return jaxreg.Model(likelihoods.Normal(scale=1.0), prior)


def _squared_error(eta, y):
    return (y - eta) ** 2


def _gaussian_model(scales):
    noise, prior = scales
    return jaxreg.Model(
        likelihoods.Normal(scale=noise), priors.Normal(scale=prior), intercept=False
    )
