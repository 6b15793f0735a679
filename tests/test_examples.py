"""The scripts in examples/, run as a user runs them."""

import os
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from matplotlib.image import imread
from numpy.testing import assert_allclose
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Lasso, LinearRegression, Ridge, lasso_path

import jaxreg

ROOT = Path(__file__).resolve().parents[1]
EXAMPLES = ROOT / "examples"


def test_the_demo_prints_the_right_table_and_draws_the_path(
    tmp_path, monkeypatch, capsys, float32_mode
):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(EXAMPLES / "demo.py"), run_name="__main__")
    table = {line[:16].strip(): line[16:].split() for line in capsys.readouterr().out.splitlines()}

    data = load_diabetes(scaled=False)
    X = (data.data - data.data.mean(axis=0)) / data.data.std(axis=0)
    _, l2, l1 = map(float, table["penalty"])
    printed = np.array([table[name] for name in data.feature_names], float).T
    peers = [LinearRegression(), Ridge(l2), Lasso(l1 / 300, tol=1e-10, max_iter=10**5)]
    for coef, peer in zip(printed, peers, strict=True):
        assert_allclose(coef, peer.fit(X[:300], data.target[:300]).coef_, atol=0.01)
    assert table["status"] == ["OK"] * 3
    assert np.ptp(imread(tmp_path / "lasso_path.png")[..., :3], axis=-1).max() > 0.5


def test_streaming_a_file_compiles_once_and_loses_no_row(tmp_path, float32_mode):
    example = runpy.run_path(str(EXAMPLES / "streaming.py"))
    path = example["write_example"](tmp_path / "rows.npy", rows=100_000)
    summary = example["summarize_file"](path)

    table = np.load(path).astype(float)
    assert example["absorb"]._cache_size() == 1
    fit = summary.fit(jaxreg.Model(jaxreg.likelihoods.Normal(scale=1.0)))
    peer = LinearRegression().fit(table[:, :-1], table[:, -1])
    assert_allclose(fit.coef, peer.coef_, atol=5e-6)
    assert_allclose(fit.intercept, peer.intercept_, atol=5e-6)


def test_the_streaming_example_finds_the_true_support(monkeypatch, capsys, float32_mode):
    monkeypatch.setattr(sys, "argv", ["streaming.py"])
    runpy.run_path(str(EXAMPLES / "streaming.py"), run_name="__main__")
    _, fit, posterior = capsys.readouterr().out.split("\n", 2)
    coef = np.fromstring(fit.partition("[")[2].partition("]")[0], sep=",")
    assert_allclose(coef, [2, -1, 0.5, 0, 0], rtol=0.1)
    assert "status=OK" in posterior


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="The test of Gloo is written for Linux.")
def test_two_processes_agree_with_the_answer_from_all_rows(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    # gRPC would send even loopback traffic to a proxy.
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    environment |= {"JAX_PLATFORMS": "cpu", "PYTHONPATH": str(ROOT)}
    script = [sys.executable, EXAMPLES / "distributed.py", "--coordinator", address]
    processes = [
        subprocess.Popen(
            [*script, "--processes=2", f"--process={index}", f"--save={tmp_path / str(index)}"],
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for index in range(2)
    ]
    try:
        outputs = [process.communicate(timeout=600)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
            process.wait()

    X, y = runpy.run_path(str(EXAMPLES / "distributed.py"))["load_rows"](0, 1)
    X, y, n = X - X.mean(axis=0), y - y.mean(), len(y)
    alphas = np.abs(y @ X).max() / n * np.geomspace(1, 1e-4, 20)
    cov = np.linalg.inv(X.T @ X + np.eye(X.shape[1]))
    expected = {
        "ridge sweep": [Ridge(l2).fit(X, y).coef_ for l2 in np.geomspace(1, 1e5, 20)],
        "LASSO path": lasso_path(X, y, alphas=alphas, tol=1e-14)[1].T,
        "posterior mean": cov @ X.T @ y,
        "posterior stddev": np.sqrt(np.diag(cov)),
    }
    for index, (process, output) in enumerate(zip(processes, outputs, strict=True)):
        assert process.returncode == 0, output
        assert f"holds {n // 2:,} of {n:,} rows" in output
        with np.load(tmp_path / f"{index}.npz") as results:
            jax.tree.map(
                lambda found, right: assert_allclose(found, right, atol=1e-10),
                dict(results),
                {name: np.asarray(value) for name, value in expected.items()},
            )
