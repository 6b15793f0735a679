from pathlib import Path

import nbclient
import nbformat
import pytest
from support import slow

ROOT = Path(__file__).resolve().parents[1]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))

# What each notebook's prose says of its numbers. It runs as one more cell.
CLAIMS = {
    "1_curve_fitting": """
        assert np.abs(slope(cubic.params, features(x, 3), y).coef).max() < 1e-9
        assert fits.likelihood.scale[9] < 1e-9 and new_errors[9] > 2 * new_errors[3]
        assert np.allclose(posterior.mean.coef, ridge.coef)
        by_order = evidence.max(axis=1)
        assert by_order.argmax() == 3 and by_order[2] < by_order[1]
        assert new_errors[3] < new_errors.min() + 0.01
        assert tuned.ok and tuned.value["noise"] > NOISE
        assert rms(curve - y_new) < 1.15 * new_errors[3]
    """,
    "2_priors_and_sparsity": """
        assert [np.count_nonzero(path[index]) for index in (best, sparse)] == [8, 4]
        assert round(mean[sparse] / mean[best], 2) == 1.07
        assert round(np.corrcoef(X[:, 4], X[:, 5])[0, 1], 1) == 0.9
        positive = dict(zip(names, np.mean(draws > 0, axis=0)))
        assert 0.4 < positive["age"] < 0.6 and positive["sex"] < 0.25 and positive["s6"] > 0.7
        assert draws.all() and split_gelman_rubin(draws[None]).max() < 1.02
    """,
    "3_batches_and_gradients": """
        assert grid["ok"].all() and grid["valid"][0].min() < grid["valid"][:, 0].min()
        assert abs(covered.mean() - 0.95) < 0.007 and np.mean(np.abs(t) < 1.96) < 0.9
        assert valid[-1] < test[-1] < grid["test"][row, column]
        assert np.median(np.abs(coef[-1, SIGNALS:])) < 0.05
    """,
    "4_bayesian_last_layer": """
        assert abs(np.exp(params["log_scales"][0]) / NOISE - 1) < 0.15
        assert abs(np.mean((lower < y_test) & (y_test < upper)) - 0.95) < 0.03
        assert held_out.stddev.mean() < predict(initial, x_test).stddev.mean() / 2
        spread = np.asarray(predict(params, x_grid).stddev)
        assert spread[[0, 200, -1]].min() > 1.2 * held_out.stddev.mean()
    """,
}

LONGEST = "1_curve_fitting", "2_priors_and_sparsity", "3_batches_and_gradients"
RUNS = [slow(path) if path.stem in LONGEST else path for path in NOTEBOOKS]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_stored_without_outputs(path):
    assert not any(cell.get("outputs") for cell in nbformat.read(path, as_version=4).cells)


@pytest.mark.parametrize("path", RUNS, ids=lambda path: path.stem)
def test_a_notebook_runs_and_its_prose_is_true(path, monkeypatch):
    # The data are tiny, so optimising the programs would take far longer than running them.
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(ROOT / ".jax_cache"))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(path, as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(CLAIMS[path.stem]))
    nbclient.execute(notebook, cwd=ROOT, timeout=600)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not any("The status is" in output.get("text", "") for output in outputs)
