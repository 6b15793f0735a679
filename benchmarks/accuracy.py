"""How wrong an answer is. Each function takes a problem and returns a judge of its answers.

Nothing here uses jaxreg, or trusts a contestant's own report of convergence.
"""

import functools

import numpy as np
from scipy import linalg, special

from benchmarks.peers.sparse import lars


def duality_gap(problem):
    """The largest gap over `½‖y‖²`, for `(coef, intercept)` along a path."""
    X, y, l1, l2 = problem.arrays
    y = y[..., None, :]
    centred = y - y.mean(axis=-1, keepdims=True)

    def judge(answer):
        coef, intercept = answer
        residual = y - coef @ X.mT - intercept[..., None]
        ridge = l2 * _squares(coef)
        primal = (_squares(residual) + ridge) / 2 + l1 * np.abs(coef).sum(axis=-1)
        # An elastic net is a LASSO with p more rows. Its residual, shrunk, is dual feasible.
        residual -= residual.mean(axis=-1, keepdims=True)
        correlation = np.abs(residual @ X - l2[..., None] * coef).max(axis=-1)
        shrink = l1 / np.maximum(correlation, l1)
        fit = (residual * centred).sum(axis=-1)
        dual = shrink * fit - shrink**2 * (_squares(residual) + ridge) / 2
        return np.max((primal - dual) / (_squares(centred) / 2))

    return judge


def fold_losses(problem):
    """The relative error of the held-out squared error at each penalty."""
    expected = 0
    for train, held in problem.folds():
        coef, intercept = path = lars(train, None)
        if not duality_gap(train)(path) <= 1e-9:
            raise ArithmeticError("The reference path is not accurate enough to judge by.")
        expected += _squares(problem.y[held] - coef @ problem.X[held].T - intercept[:, None])
    return lambda losses: np.abs(losses * len(problem.y) / expected - 1).max()


def least_ridge_fold_loss(problem):
    """The relative error of the least of the held-out squared errors, by each fold's SVD."""
    total = 0
    for train, held in problem.folds():
        coef, intercept = _ridge_by_svd(train)
        total += _squares(problem.y[held] - coef @ problem.X[held].T - intercept[:, None])
    return lambda losses: abs(np.min(losses) * len(problem.y) / total.min() - 1)


def least_norm(problem):
    """The relative error of `(coef, intercept)`, by the pseudo-inverse."""
    mean, level = problem.X.mean(axis=0), problem.y.mean()
    coef = np.linalg.pinv(problem.X - mean, 1e-10) @ (problem.y - level)
    expected = np.append(coef, level - mean @ coef)
    return lambda answer: np.sqrt(_squares(np.append(*answer) - expected) / _squares(expected))


def ridge_coefficients(problem):
    """The largest relative error of `(coef, intercept)` over penalties or targets, by the SVD."""
    expected = np.column_stack(_ridge_by_svd(problem))
    return lambda answer: np.sqrt(
        _squares(np.column_stack(answer) - expected) / _squares(expected)
    ).max()


def least_squares_step(problem):
    """The relative length of the Newton step from `(coef, intercept)` to the optimum."""
    return _newton_step(problem, mean=lambda eta: eta, variance=np.ones_like)


def logistic_step(problem):
    """The same for logistic regression, and the largest along a path."""
    return _newton_step(problem, mean=special.expit, variance=lambda mean: mean * (1 - mean))


def logistic_conditions(problem):
    """The largest breach of the optimality conditions of each sparse fit, over its penalty."""

    def judge(answer):
        coef, intercept = (np.reshape(part, (len(problem.l1), -1)) for part in answer)
        scores = (problem.y - special.expit(coef @ problem.X.T + intercept)) / problem.l1[:, None]
        pull = scores @ problem.X
        breach = np.where(coef == 0, np.abs(pull) - 1, np.abs(pull - np.sign(coef)))
        return np.append(breach, abs(scores.sum(axis=1))).max()

    return judge


def least_loo_loss(problem):
    """The relative error of each target's least leave-one-out loss, on up to ten targets."""
    n = len(problem.y)
    targets = problem.y.reshape(n, -1).T
    chosen = np.unique(np.linspace(0, len(targets) - 1, 10).astype(int))
    losses_of = _loo_losses(problem.X)
    expected = [losses_of(y, problem.l2).min() for y in targets[chosen]]
    return lambda losses: np.abs(np.ravel(losses)[chosen] / expected - 1).max()


def excess_loo_loss(problem):
    """The relative excess of a penalty's leave-one-out loss over the least in the range."""
    losses_at = functools.partial(_loo_losses(problem.X), problem.y)
    best = problem.l2[losses_at(problem.l2).argmin()]
    step = problem.l2[1] / problem.l2[0]
    least = losses_at(best * np.geomspace(1 / step, step, 201)).min()
    return lambda l2: abs(losses_at(np.ravel(l2))[0] / least - 1)


def evidence_scales(problem):
    """The relative error of the scales `(noise, prior)`, against Bishop's (3.92) and (3.95)."""
    X, y = problem.X, problem.y
    eigenvalues, vectors = np.linalg.eigh(X.mT @ X)
    cross = (y[..., None, :] @ X @ vectors)[..., 0, :]
    total, ratio = _squares(y), np.ones(y.shape[:-1])
    for _ in range(100_000):
        shrunk = eigenvalues + ratio[..., None]
        coef, effective = cross / shrunk, (eigenvalues / shrunk).sum(axis=-1)
        misfit = total - (coef * (2 * cross - eigenvalues * coef)).sum(axis=-1)
        noise, prior = misfit / (y.shape[-1] - effective), _squares(coef) / effective
        last, ratio = ratio, noise / prior
        if np.allclose(ratio, last, rtol=1e-13, atol=0):
            break
    return lambda scales: np.abs(np.stack(scales) / np.sqrt([noise, prior]) - 1).max()


def of_each(judge):
    """The same judge for a batch of problems: the largest error of `(coef, intercept)`."""

    def of_batch(batch):
        judges = [judge(batch[index]) for index in range(len(batch.y))]
        return lambda answer: np.max([own(fit) for own, *fit in zip(judges, *answer, strict=True)])

    return of_batch


def _newton_step(problem, mean, variance):
    design = np.column_stack([problem.X, np.ones(len(problem.y))])

    def step_length(params, l2):
        penalty = np.append(np.full(problem.X.shape[1], l2), 0)
        fitted = mean(design @ params)
        rooted = design * np.sqrt(variance(fitted))[:, None]
        gradient = (fitted - problem.y) @ design + penalty * params
        step = np.linalg.solve(rooted.T @ rooted + np.diag(penalty), gradient)
        return np.sqrt(_squares(step) / _squares(params))

    def judge(answer):
        path = np.column_stack([np.atleast_2d(answer[0]), np.ravel(answer[1])])
        return np.max([step_length(*lane) for lane in zip(path, problem.l2, strict=True)])

    return judge


def _ridge_by_svd(problem):
    left, singular, right = _centred_svd(problem.X)
    gains = singular / (singular**2 + problem.l2[:, None])
    level = problem.y.mean(axis=0)
    coef = (gains * ((problem.y - level).T @ left)) @ right
    return coef, level - coef @ problem.X.mean(axis=0)


def _loo_losses(X):
    """The mean squared errors, as a function of a target and of penalties."""
    left, singular, _ = _centred_svd(X)

    def losses(y, l2):
        y, filters = y - y.mean(), singular**2 / (singular**2 + l2[:, None])
        leverage = filters @ (left**2).T + 1 / len(y)
        return _squares((y - (filters * (y @ left)) @ left.T) / (1 - leverage)) / len(y)

    return losses


def _centred_svd(X):
    return linalg.svd(X - X.mean(axis=0), full_matrices=False, overwrite_a=True)


def _squares(values):
    return np.square(values).sum(axis=-1)
