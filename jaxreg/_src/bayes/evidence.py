"""The evidence alone, for a search that evaluates it many times."""

from jax import Array

from jaxreg._src.bayes.posterior import infer
from jaxreg._src.bayes.posterior_exact import exact, is_conjugate
from jaxreg._src.bayes.summary_solve import solve_scatter
from jaxreg._src.densities.model import Model
from jaxreg._src.inputs import Data
from jaxreg._src.linalg.blocks import Rows
from jaxreg._src.linalg.scatter import Scatter, scatter_of


def reduce(model: Model, data: Data) -> Data | Scatter:
    """The smallest form of the data that gives the evidence of models shaped like this one."""
    n, p = data.X.shape
    if is_conjugate(model) and model.likelihood.scale.ndim == 0 and n > p:  # type: ignore[attr-defined]
        return scatter_of(Rows(*data))
    return data


def log_evidence(model: Model, data: Data | Scatter) -> tuple[Array, Array]:
    """`log p(y | X)` of a checked model, exact or by Laplace's method, and its status."""
    if isinstance(data, Scatter):
        post = exact(model, solve_scatter(model, data), None)
    else:
        post = infer(model, data)
    return post.log_evidence, post.status
