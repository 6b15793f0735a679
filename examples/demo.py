"""Least squares, a ridge sweep and a LASSO path on the diabetes data of Efron et al. (2004)."""

import jax
import jax.numpy as jnp
from matplotlib.figure import Figure
from sklearn.datasets import load_diabetes

import jaxreg
from jaxreg import plot

PICTURE = "lasso_path.png"
TRAINING_ROWS = 300


def held_out_error(fits, X, y):
    return jnp.sqrt(jnp.mean((fits.predict(X) - y) ** 2, axis=-1))


def pick(fits, index):
    return jax.tree.map(lambda leaf: leaf[index], fits)


def print_row(label, values, spec=".2f"):
    print(f"{label:<16}" + "".join(format(value, f">15{spec}") for value in values))


def main():
    data = load_diabetes(scaled=False)
    # A penalty treats all coefficients alike, so the columns should share one scale.
    X = (data.data - data.data.mean(axis=0)) / data.data.std(axis=0)
    train = X[:TRAINING_ROWS], data.target[:TRAINING_ROWS]
    held = X[TRAINING_ROWS:], data.target[TRAINING_ROWS:]

    # A vmap over the penalty runs as one decomposition for ridge, and one path for the LASSO.
    l2s, l1s = jnp.geomspace(1e-2, 1e4, 100), jaxreg.l1_grid(*train, num=100, min_ratio=1e-3)
    ridges = jax.vmap(lambda l2: jaxreg.ridge(*train, l2))(l2s)
    lassos = jax.vmap(lambda l1: jaxreg.lasso(*train, l1))(l1s)
    best_l2, best_l1 = (held_out_error(fits, *held).argmin() for fits in (ridges, lassos))
    fits = [jaxreg.least_squares(*train), pick(ridges, best_l2), pick(lassos, best_l1)]

    print(f"Diabetes: fitted to {TRAINING_ROWS} patients, with {len(held[1])} held out.")
    print("Each penalty is the one of 100 with the least held-out error.\n")
    print_row("", ["least squares", "ridge", "LASSO"], "s")
    print_row("penalty", [0, l2s[best_l2], l1s[best_l1]])
    for index, name in enumerate(data.feature_names):
        print_row(name, [fit.coef[index] for fit in fits])
    print_row("intercept", [fit.intercept for fit in fits])
    print_row("held-out RMSE", [held_out_error(fit, *held) for fit in fits])
    print_row("status", [jaxreg.Status(int(fit.status)).name for fit in fits], "s")

    figure = Figure(figsize=(7, 4.5), layout="constrained")
    ax = plot.path(l1s, lassos, names=data.feature_names, chosen=l1s[best_l1], ax=figure.subplots())
    ax.set_title("The LASSO path on the diabetes data")
    figure.savefig(PICTURE, dpi=150)
    print(f"\nSaved the LASSO path to {PICTURE}.")


if __name__ == "__main__":
    main()
