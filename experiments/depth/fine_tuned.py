"""On fresh binary draws of MNIST, compare a DBN and a DBM 500-1000 with RBMs.

Both deep models start from one RBM 500. The DBN's control is an RBM with as many weights, which
trains for as long as the DBN's two stages. The DBM's is its own run without the top layer.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np

import rbmjax as rj
from experiments.demo import draw_overview
from experiments.recipe import Run, annealed

NARROW, TOP, WIDE = 500, 1000, 1138
NARROW_STEPS, WIDE_STEPS, DBN_STEPS, DBM_STEPS = 40_000, 55_000, 16_000, 15_000
NUM_VALID, AIS_STEPS = 2000, 15_000
TOP_BIAS = -2.0  # sparse units are quicker in the kernels


def pcd(num_steps: int, rate: float, decay: float = 2e-5, num_chains: int = 128) -> dict[str, Any]:
    options: dict[str, Any] = {"num_sweeps": 10, "momentum": 0, "num_chains": num_chains}
    trainer = annealed(rj.pcd, num_steps, rate=rate, decay=decay, **options)
    return {"trainer": trainer, "num_steps": num_steps}


def main() -> None:
    run, grey = Run(__doc__), rj.datasets.mnist()
    train, rows = np.concatenate([grey.train, grey.valid[:-NUM_VALID]]), run.draw_of_mnist()
    rows = rows if run.split == "test" else rows[-NUM_VALID:]

    def fit_rbm(width: int, num_steps: int, rate: float) -> rj.RBM:
        start = rj.init_rbm(run.key(), 784, width, data=train)
        return run.fit(f"RBM {width}", start, train, **pcd(num_steps, rate))

    narrow, wide = fit_rbm(NARROW, NARROW_STEPS, 6e-3), fit_rbm(WIDE, WIDE_STEPS, 4e-3)
    tied = rj.dbn.untie(rj.dbn.add_layer(run.key(), rj.DBN((narrow,)), TOP))
    dbn = run.fit("DBN", tied, train, fine_tune=True, **pcd(DBN_STEPS, 1.5e-3, 1e-5, num_chains=64))
    upper = rj.init_rbm(run.key(), narrow.hidden, TOP)
    units = narrow.visible, narrow.hidden, rj.Bernoulli(jnp.full(TOP, TOP_BIAS))
    joint = pcd(DBM_STEPS, 3e-3, num_chains=64)
    start = rj.DBM(units, (narrow.weights, upper.weights))
    dbm = run.fit("DBM", start, train, fine_tune=True, **joint)
    topless = run.fit("DBM without its top", narrow, train, **joint)

    models = {"DBN": dbn, f"RBM {WIDE}": wide, "DBM": dbm, "DBM without its top": topless}
    for name, model in models.items():
        after = [] if model is wide else [f"RBM {NARROW}"]
        run.score(name, model, rows, train, steps=AIS_STEPS, after=after)
    spreads = [jnp.std(means, axis=0).mean() for means in rj.dbm.mean_field(dbm, rows[::10])]
    print("the spread of a DBM unit's mean over rows, by layer:", *(f"{x:.2f}" for x in spreads))
    draw_overview(run.key(), dbn, rows, run.folder / "overview.png")


if __name__ == "__main__":
    main()
