"""On the digits, compare deep models with an RBM of as many weights, for five seeds."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

import rbmjax as rj
from experiments.recipe import Run

NUM_SEEDS, DEEP, WIDE = 5, (64, 48, 64), (64, 96)
CALLS: dict[str, tuple[Callable[..., Any], tuple[int, ...], dict[str, Any]]] = {
    "fine-tuned DBN": (rj.init_dbn, DEEP, {"fine_tune": True}),
    "RBM, for as long": (rj.init_dbn, WIDE, {"num_steps": 44_000}),
    "fine-tuned DBM": (rj.init_dbm, DEEP, {"fine_tune": True}),
    "DBM without its top": (rj.init_dbm, DEEP[:2], {}),
    "mean-field DBM": (rj.init_dbm, DEEP, {"fine_tune": False}),
    "greedy DBN": (rj.init_dbn, DEEP, {}),
    "RBM": (rj.init_dbn, WIDE, {}),
    "RBM, for longer": (rj.init_dbn, WIDE, {"num_steps": 60_000}),
}


def main() -> None:
    run, data = Run(__doc__), rj.datasets.digits()
    rows = getattr(data, run.split)
    for name, (init, sizes, options) in CALLS.items():
        scores, seconds = [], []
        for _ in range(NUM_SEEDS):
            start, started = init(run.key(), sizes, data=data.train), time.process_time()
            model, _ = rj.fit(run.key(), start, data.train, valid=data.valid, **options)
            seconds.append(time.process_time() - started)
            report: Any = rj.evaluate(run.key(), model, rows, train=data.train, num_steps=3000)
            scores.append(report.cautious)
        mean, stderr = np.mean(scores), np.std(scores, ddof=1) / np.sqrt(NUM_SEEDS)
        print(f"{name:20}{mean:8.2f} +/- {stderr:.2f}, in {np.median(seconds):.0f} s", flush=True)
        if isinstance(model, rj.DBM):
            spreads = (f"{x.std(axis=0).mean():.2f}" for x in rj.dbm.mean_field(model, rows))
            print("  the spread of a unit's mean over rows, by layer, in the last run:", *spreads)


if __name__ == "__main__":
    main()
