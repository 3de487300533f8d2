"""Train a DBN 1000-1000 on fresh binary draws of MNIST, or with `--model rbm` its control.

That is an RBM with as many weights. Both rates are from short trials at half these widths.
"""

from typing import Any

import numpy as np

import rbmjax as rj
from experiments.demo import draw_overview
from experiments.recipe import Run, annealed

FIRST, TOP, CONTROL = 1000, 1000, 2276
NUM_VALID, AIS_STEPS = 2000, 30_000


def pcd(num_steps: int, rate: float, num_chains: int = 128) -> dict[str, Any]:
    options: dict[str, Any] = {"num_sweeps": 5, "momentum": 0, "num_chains": num_chains}
    trainer = annealed(rj.pcd, num_steps, rate=rate, decay=2e-5, **options)
    return {"trainer": trainer, "num_steps": num_steps}


def fit_rbm(run: Run, train: np.ndarray, width: int, num_steps: int, rate: float) -> rj.RBM:
    start = rj.init_rbm(run.key(), 784, width, data=train)
    return run.fit(f"RBM {width}", start, train, **pcd(num_steps, rate))


def main() -> None:
    run, grey = Run(__doc__, model=["dbn", "rbm"]), rj.datasets.mnist()
    train, rows = np.concatenate([grey.train, grey.valid[:-NUM_VALID]]), run.draw_of_mnist()
    rows = rows if run.split == "test" else rows[-NUM_VALID:]
    if run.options.model == "rbm":
        control = fit_rbm(run, train, CONTROL, 45_000, 5e-3)
        run.score(f"RBM {CONTROL}", control, rows, train, steps=AIS_STEPS)
        return

    first = fit_rbm(run, train, FIRST, 25_000, 6e-3)
    start = rj.dbn.untie(rj.dbn.add_layer(run.key(), rj.DBN((first,)), TOP))
    deep = run.fit("DBN", start, train, fine_tune=True, **pcd(22_000, 2.5e-3, num_chains=64))
    run.score("DBN", deep, rows, train, steps=AIS_STEPS, after=[f"RBM {FIRST}"])
    draw_overview(run.key(), deep, rows, run.folder / "overview.png")


if __name__ == "__main__":
    main()
