"""Serve adelie's paths to external.py, which describes the steps."""

import sys

import adelie
import numpy as np


def solve(X, y, l1, l2, tol, logistic):
    n, total = len(y), l1 + l2
    options = {
        "alpha": l1[0] / total[0],
        "lmda_path": total / n,
        "tol": tol,
        "max_iters": 10**7,
        "early_exit": False,
        "progress_bar": False,
    }
    if logistic:
        state = adelie.grpnet(X, adelie.glm.binomial(y), irls_tol=tol, **options)
        return state.betas, state.intercepts
    if n <= X.shape[1] or len(l1) == 1:
        state = adelie.grpnet(X, adelie.glm.gaussian(y), **options)
        return state.betas, state.intercepts
    mean = X.mean(axis=0)
    covariance = X.T @ X / n - np.outer(mean, mean)
    coef = adelie.gaussian_cov(covariance.T, (y - y.mean()) @ X / n, **options).betas
    return coef, y.mean() - coef @ mean


def serve():
    print(adelie.__version__, flush=True)
    for line in sys.stdin:
        values = np.fromfile(line.strip())
        n, p, k = values[:3].astype(int)
        X, y, l1, l2 = np.split(values[5:], np.cumsum([n * p, n, k]))
        print(flush=True)

        sys.stdin.readline()
        coef, intercept = solve(X.reshape(p, n).T, y, l1, l2, *values[3:5])
        print(flush=True)

        sys.stdin.readline()
        np.column_stack([coef.toarray(), intercept]).tofile(line.strip())
        print(flush=True)


if __name__ == "__main__":
    serve()
