"""Fit a file that need not fit in memory, one chunk of rows at a time.

    python examples/streaming.py [FILE.npy]

The file holds the columns of X and then y. Without one, the example makes its own.
"""

import argparse
import tempfile
from pathlib import Path

import jax
import numpy as np

import jaxreg
from jaxreg import likelihoods, priors

CHUNK_ROWS = 32_768


@jax.jit
def absorb(summary, chunk, weights):
    return summary.merge(jaxreg.summarize(chunk[:, :-1], chunk[:, -1], weights=weights))


def summarize_file(path):
    table = np.load(path, mmap_mode="r")
    summary = jaxreg.summarize(table[:0, :-1], table[:0, -1])
    for start in range(0, len(table), CHUNK_ROWS):
        chunk = table[start : start + CHUNK_ROWS]
        # Rows of weight 0 give the last chunk the shape of the others, so `absorb` compiles once.
        padded = np.pad(chunk, ((0, CHUNK_ROWS - len(chunk)), (0, 0)))
        summary = absorb(summary, padded, np.arange(CHUNK_ROWS) < len(chunk))
        # Without waiting, the reader could run ahead and fill memory with chunks.
        jax.block_until_ready(summary)
    return summary


def write_example(path, rows=500_000):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, 5), np.float32)
    y = X @ [2.0, -1.0, 0.5, 0.0, 0.0] + 3 + rng.standard_normal(rows)
    np.save(path, np.column_stack([X, y]).astype(np.float32))
    return path


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", nargs="?", type=Path)
    with tempfile.TemporaryDirectory() as folder:
        path = parser.parse_args().file or write_example(Path(folder) / "rows.npy")
        summary = summarize_file(path)

    # The summary serves any prior, with no further pass over the file.
    noise = likelihoods.Normal(scale=1.0)
    print(summary)
    print(summary.fit(jaxreg.Model(noise, priors.Laplace(scale=1e-4))))
    print(summary.posterior(jaxreg.Model(noise), variance_prior=priors.InverseGamma()))


if __name__ == "__main__":
    main()
