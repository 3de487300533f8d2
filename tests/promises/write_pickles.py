"""Write a release's pickles, with that release's code: python write_pickles.py FOLDER

Each holds an object, and what that release got from it. They are never written again.
"""

import pickle
import sys
from pathlib import Path

import jax
import numpy as np
import optax
import pandas as pd

import rbmjax as rj
from rbmjax.sklearn import DBN, RBM, DBNClassifier, DBNRegressor

KEY = jax.random.key(0)
_RNG = np.random.default_rng(0)
LABELS = _RNG.integers(2, size=256)
ROWS = np.float32(LABELS[:, None] ^ (_RNG.random((256, 6)) < 0.1))
MEASURES = 50 + 10 * ROWS + _RNG.normal(size=ROWS.shape).astype(np.float32)
FRAME = pd.DataFrame({"size": MEASURES[:, 0].round(), "kind": np.array([*"ab"])[LABELS]})
RUN = {"trainer": rj.pcd(optax.adam(0.01), num_chains=8), "num_steps": 20, "batch_size": 8}


def outputs(estimator, rows):
    names = "transform", "predict_proba", "predict"
    return next(getattr(estimator, x) for x in names if hasattr(estimator, x))(rows[:8])


def estimators():
    options = {"n_iter": 100, "batch_size": 128, "random_state": 0}
    yield "RBM", RBM(4, **options).fit(ROWS), ROWS
    yield "DBN", DBN((4, 4), **options).fit(ROWS), ROWS
    yield "DBNClassifier", DBNClassifier((4, 4), **options).fit(MEASURES, LABELS), MEASURES
    yield "DBNRegressor", DBNRegressor((4,), **options).fit(ROWS, MEASURES[:, 0]), ROWS
    yield "stream", RBM(4, random_state=0).partial_fit(ROWS), ROWS
    young = RBM(4, learning_rate=0.1, random_state=0).partial_fit(MEASURES[:20])
    yield "young_stream", young, MEASURES


def runs():
    """Models, each with the history of its training."""
    rbm, dbn = rj.init_rbm(KEY, 6, 4, data=ROWS), rj.init_dbn(KEY, (6, 4, 4), data=ROWS)
    table = rj.Table.init(FRAME)
    yield "train", rj.train(KEY, rbm, ROWS, **RUN)
    yield "up_down", rj.dbn.up_down(KEY, rj.dbn.untie(dbn), ROWS, **RUN)
    yield "dbm", rj.dbm.train(KEY, rj.init_dbm(KEY, (6, 4, 4), data=ROWS), ROWS, **RUN)
    yield "fit", rj.fit(KEY, dbn, ROWS, **RUN)
    yield "table", rj.fit(KEY, rj.init_rbm(KEY, table, 4, data=FRAME), FRAME, **RUN)
    far = np.float32(LABELS[:, None] ^ (np.random.default_rng(0).random((256, 40)) < 0.02))
    yield "clusters", rj.fit(KEY, rj.init_rbm(KEY, 40, 2, data=far), far, num_steps=100)


if __name__ == "__main__":
    found = {name: (x, np.asarray(outputs(x, rows)).tolist()) for name, x, rows in estimators()}
    for name, (model, history) in runs():
        found[name] = (model, history), [np.asarray(x).tolist() for x in jax.tree.leaves(model)]
    (folder := Path(sys.argv[1]) / "pickles").mkdir()
    for name, content in found.items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(content))
