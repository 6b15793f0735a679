"""A ridge sweep, a LASSO path and a posterior, with each process holding only its own rows.

Run it alone, or start one copy on each machine. Two copies on one machine:

    python examples/distributed.py --coordinator 127.0.0.1:29500 --processes 2 --process 0 &
    python examples/distributed.py --coordinator 127.0.0.1:29500 --processes 2 --process 1
"""

import argparse

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

import jaxreg
from jaxreg import likelihoods, priors

BLOCK_ROWS, BLOCKS = 840, 24
TRUTH = np.array([2.0, -1.0, 0.5, 0.0, 0.0, 0.0])


def load_rows(process, processes):
    """This process's share of the data. Read your own files here; shares must be equal."""
    if BLOCKS % processes:
        raise ValueError(f"The number of processes must divide {BLOCKS}, but is {processes}.")
    blocks = np.split(np.arange(BLOCKS), processes)[process]
    shape = BLOCK_ROWS, len(TRUTH) + 1
    draws = np.concatenate([np.random.default_rng(seed).normal(size=shape) for seed in blocks])
    X, noise = draws[:, :-1], draws[:, -1]
    return X, X @ TRUTH + 3 + noise


def analyse(X, y):
    """The same calls as for arrays on one device. Every process receives every result."""
    ridges = jax.vmap(lambda l2: jaxreg.ridge(X, y, l2))(np.geomspace(1, 1e5, 20))
    lassos = jax.vmap(lambda l1: jaxreg.lasso(X, y, l1))(jaxreg.l1_grid(X, y, num=20))
    model = jaxreg.Model(likelihoods.Normal(scale=1.0), priors.Normal(scale=1.0))
    posterior = jaxreg.posterior(model, X, y)
    return {
        "ridge sweep": ridges.coef,
        "LASSO path": lassos.coef,
        "posterior mean": posterior.mean.coef,
        "posterior stddev": posterior.stddev.coef,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--coordinator", help="the address of process 0, as HOST:PORT")
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--process", type=int, default=0)
    parser.add_argument("--save", help="a .npz file for the results")
    args = parser.parse_args()

    jax.config.update("jax_enable_x64", True)
    if args.processes > 1:
        jax.distributed.initialize(
            args.coordinator,
            args.processes,
            args.process,
            coordinator_bind_address=args.coordinator,
            cluster_detection_method="deactivate",
        )
    mesh = jax.sharding.Mesh(jax.devices(), ("rows",))
    by_rows = NamedSharding(mesh, PartitionSpec("rows"))
    own = load_rows(args.process, args.processes)
    X, y = jax.make_array_from_process_local_data(by_rows, own)

    results = jax.device_get(analyse(X, y))
    print(f"Process {args.process} holds {len(own[1]):,} of {len(y):,} rows.")
    if args.save:
        np.savez(args.save, **results)
    if args.process == 0:
        with np.printoptions(precision=3, suppress=True, threshold=50, edgeitems=3):
            for name, values in results.items():
                print(f"{name}:\n{values}")


if __name__ == "__main__":
    main()
