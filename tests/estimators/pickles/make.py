"""Store fitted estimators with their answers. Run it once whenever the pickle format is raised.

A stored file is never made again: it stands for the pickles that users keep.
"""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd

from jaxreg import estimators


def answers(model, frame):
    table = model.summary()
    found = {"predict": model.predict(frame), "summary": table.values, "index": list(table.index)}
    if hasattr(model, "predict_interval"):
        found["interval"] = model.predict_interval(frame, 0.8)
    return found


def main():
    rng = np.random.default_rng(0)
    columns = {"x": rng.random(20).tolist(), "kind": list("abcab") * 4, "on": [True, False] * 10}
    frame, Y = pd.DataFrame(columns), rng.standard_normal((20, 2))
    Y += 5 * frame[["x"]].to_numpy()
    cases = []
    for name in estimators.__all__:
        for y in [Y[:, 0], Y]:
            options = {"alphas": 5} if name in ("LassoCV", "ElasticNetCV") else {}
            model = getattr(estimators, name)(standardize=True, **options).fit(frame, y)
            cases.append((model, answers(model, frame)))
    path = Path(__file__).parent / f"format_{model.__getstate__()['_pickle_format']}.pkl"
    with path.open("xb") as file:
        pickle.dump((columns, cases), file, protocol=5)


if __name__ == "__main__":
    main()
