"""Densities of different classes never share a compiled program, however alike their fields."""

import dataclasses
import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import plain

import jaxreg
from jaxreg import Model, Params, likelihoods, priors
from jaxreg._src.selection.recipe import as_recipe


def users_prior(strength):
    """An instance of a new class, which only its method tells from the others."""
    methods = {"log_prob": lambda self, coef: -strength * (coef / self.scale) ** 2}
    cls = dataclasses.make_dataclass("Prior", ["scale"], namespace=methods)
    return jax.tree_util.register_dataclass(cls)(1.0)


def test_every_built_in_density_has_a_structure_of_its_own():
    densities = [
        likelihoods.Normal(scale=1.0),
        likelihoods.StudentT(df=3.0, scale=1.0),
        likelihoods.Bernoulli(),
        likelihoods.Poisson(),
        priors.Flat(),
        priors.Normal(scale=1.0),
        priors.Laplace(scale=1.0),
        priors.ElasticNet(l1=1.0, l2=1.0),
    ]
    for first, second in itertools.combinations(map(jax.tree.structure, densities), 2):
        assert first != second


def test_each_of_many_users_classes_keeps_its_own_density():
    # A mix-up needs a collision in the table behind jit, so it takes many classes to show.
    for strength in range(80):
        model = Model(likelihoods.Poisson(), users_prior(strength), intercept=False)
        assert model.log_prior(Params(np.ones(1))) == -strength


@pytest.mark.slow
def test_tuning_tells_apart_priors_that_have_the_same_fields():
    X, y = plain()
    for prior in (priors.Normal, priors.Laplace):

        def make(scale, prior=prior):
            return Model(likelihoods.Normal(scale=5.0), prior(scale=scale))

        tuned = jaxreg.tune(make, 1.0, X, y, by=3)
        assert_allclose(tuned.objective, jaxreg.cross_validate(tuned.model, X, y, folds=3).mean)


def test_a_search_compiled_for_one_users_class_is_not_reused_for_another():
    def structure(prior):
        model = Model(likelihoods.Poisson(), prior)
        return jax.tree.structure(as_recipe(lambda _: model, 1.0))

    first, second = users_prior(1), users_prior(2)
    assert structure(first) == structure(first)
    assert structure(first) != structure(second)
