import io
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn import linear_model
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils import estimator_checks
from support import some_slow

from jaxreg import estimators

CLASSES = [getattr(estimators, name) for name in estimators.__all__]
PICKLES = sorted((Path(__file__).parent / "pickles").glob("*.pkl"))


@pytest.mark.filterwarnings("ignore:The columns of X are linearly dependent")
@pytest.mark.parametrize(
    "cls", some_slow(CLASSES, [estimators.ElasticNet, estimators.ElasticNetCV])
)
def test_scikit_learns_checks_pass(cls):
    estimator_checks.check_estimator(cls(), on_skip=None)
    estimator_checks.check_dataframe_column_names_consistency(cls.__name__, cls())


def test_a_search_over_a_pipeline_scores_as_with_scikit_learns_estimator(arrays):
    def search(model):
        pipeline = make_pipeline(PolynomialFeatures(), model)
        grid = {"polynomialfeatures__degree": [1, 2], "ridge__alpha": [0.1, 10.0]}
        return GridSearchCV(pipeline, grid).fit(*arrays[:2]).cv_results_["mean_test_score"]

    assert_allclose(search(estimators.Ridge()), search(linear_model.Ridge()), rtol=1e-6)


def test_weights_and_groups_are_routed_through_a_pipeline(arrays):
    X, y, weights = arrays
    given = {"sample_weight": weights, "groups": np.arange(83) % 4}
    expected = estimators.LassoCV(cv=GroupKFold(4)).fit(X, y, **given)
    with sklearn.config_context(enable_metadata_routing=True):
        model = estimators.LassoCV(cv=GroupKFold(4)).set_fit_request(
            sample_weight=True, groups=True
        )
        assert_allclose(make_pipeline(model).fit(X, y, **given)[0].mse_path_, expected.mse_path_)


def test_a_failed_fit_leaves_no_model_behind(houses):
    frame, y, _ = houses
    model = estimators.Ridge().fit(frame, y)
    with pytest.raises(ValueError, match="missing"):
        model.fit(frame.assign(city="Oslo", area=np.nan), y)
    with pytest.raises(NotFittedError):
        model.predict(frame)


def test_a_summary_names_targets_and_keeps_markup_as_text(arrays):
    X, y, _ = arrays
    frame = pd.DataFrame(X[:, :2], columns=["$5 to $10", "<b>"])
    table = estimators.Ridge().fit(frame, pd.DataFrame({"up": y, "down": -y})).summary()
    assert table.coef["up", "<b>"] == -table.coef["down", "<b>"] != 0
    html = table.round(2)._repr_html_()
    assert "&lt;b&gt;" in html
    assert "mathjax_ignore" in html
    assert type(pickle.loads(pickle.dumps(table))) is pd.DataFrame


@pytest.mark.parametrize("cls", CLASSES)
def test_a_pickle_holds_only_its_public_class_and_numpy(cls, houses):
    modules = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add("numpy" if module.startswith("numpy") else module)
            return super().find_class(module, name)

    model = cls().fit(*houses)
    copy = Recorder(io.BytesIO(pickle.dumps(model))).load()
    assert modules == {"jaxreg.estimators", "numpy"}
    assert copy.summary().equals(model.summary())


def test_a_pickle_from_a_later_format_is_refused():
    state = estimators.Ridge().__getstate__()
    with pytest.raises(ValueError, match="Upgrade jaxreg"):
        estimators.Ridge().__setstate__(state | {"_pickle_format": state["_pickle_format"] + 1})


def test_the_current_format_has_a_stored_pickle():
    number = estimators.Ridge().__getstate__()["_pickle_format"]
    assert f"format_{number}.pkl" in [path.name for path in PICKLES]


@pytest.mark.parametrize("path", PICKLES, ids=lambda path: path.stem)
def test_pickles_of_every_release_still_give_their_answers(path):
    columns, cases = pickle.loads(path.read_bytes())
    frame = pd.DataFrame(columns)
    assert {type(model) for model, _ in cases} == set(CLASSES)
    for model, answers in cases:
        assert_allclose(model.predict(frame), answers["predict"], rtol=1e-12)
        assert_allclose(model.summary(), answers["summary"], rtol=1e-9)
        assert list(model.summary().index) == answers["index"]
        assert repr(sklearn.clone(model)).startswith(type(model).__name__)
        if "interval" in answers:
            assert_allclose(model.predict_interval(frame, 0.8), answers["interval"], rtol=1e-9)
