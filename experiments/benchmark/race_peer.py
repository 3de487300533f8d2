"""Train one peer for `race.py`, in the peers' environment. The arguments are its own."""

import itertools
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from work import ROWS


def main() -> None:
    folder, peer = Path(sys.argv[1]), sys.argv[2]
    num_sweeps, rate, seconds = map(float, sys.argv[3:])
    with np.load(folder / "start.npz") as start:
        rows, parameters = start["rows"], (start["visible"], start["hidden"], start["weights"])
    rows = rows.astype(np.float32)
    arrays: tuple[Any, ...]
    if peer == "scikit-learn":
        from contestants import peer_sklearn

        model, update = peer_sklearn.learner(parameters, rate)
        arrays = model.intercept_visible_, model.intercept_hidden_, model.components_.T
    else:
        from contestants import peer_rbms, pytorch

        model, update = peer_rbms.learner(parameters, rate, int(num_sweeps), centered=True)
        rows, arrays = pytorch.tensor(rows), (model.vbias, model.hbias, model.weight_matrix)

    rng, usable = np.random.default_rng(0), len(rows) // ROWS * ROWS
    epochs = (rng.permutation(len(rows))[:usable].reshape(-1, ROWS) for _ in itertools.count())
    batches, count, started = itertools.chain.from_iterable(epochs), 0, time.perf_counter()
    while time.perf_counter() - started < seconds:
        update(rows[next(batches)])
        count += 1
    np.savez(folder / "end.npz", *(np.float32(x.tolist()) for x in arrays), count)


if __name__ == "__main__":
    main()
