"""Plots of paths, model choice and uncertainty. Install them with `pip install ".[plot]"`.

Each function draws on the matplotlib `Axes` passed as `ax`, or on a new figure, and returns it.
"""

from jaxreg._src.extras import needs_extra as _needs_extra

with _needs_extra("plot"):
    from jaxreg._src.plot import band, curve, intervals, path

__all__ = ["band", "curve", "intervals", "path"]
