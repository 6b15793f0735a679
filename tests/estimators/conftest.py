import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def arrays():
    """`(X, y, weights)`, with columns of unlike scales and offsets."""
    rng = np.random.default_rng(0)
    Z = rng.standard_normal((83, 6)) + 0.5 * rng.standard_normal((83, 1))
    y = Z @ [2, -1, 0.5, 0, 0, 0] + 3 + rng.standard_normal(83)
    return Z * [1, 10, 0.1, 1, 5, 1] + [0, 50, 1, -3, 0, 0], y, rng.uniform(0.2, 3, 83)


@pytest.fixture
def houses():
    """`(frame, y, weights)`, with a column of every kind."""
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(
        {
            "area": rng.uniform(30, 200, 90),
            "city": rng.choice(["Oslo", "Lima", "Pune"], 90),
            "size": pd.Categorical(rng.choice(["S", "M", "L"], 90), ["S", "M", "L", "XL"]),
            "garden": rng.random(90) < 0.4,
            "rooms": rng.integers(1, 6, 90),
        }
    )
    y = 2 * frame.area + 40 * (frame.city == "Oslo") + 25 * frame.garden + rng.normal(0, 10, 90)
    return frame, y, rng.integers(1, 4, 90)
