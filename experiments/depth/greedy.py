"""Train an RBM 500 on fresh binary draws of MNIST, and then a DBN 500-2000 on top of it."""

import rbmjax as rj
from experiments.demo import draw_overview
from experiments.recipe import DTYPES, Run, annealed

RBM_STEPS, TOP_STEPS = 50_000, 25_000


def main() -> None:
    run, grey = Run(__doc__, dtype=DTYPES), rj.datasets.mnist()
    train, rows = run.refit_rows(grey.train, grey.valid), run.draw_of_mnist()
    shared = {"num_sweeps": 10, "momentum": 0, "dtype": run.options.dtype}

    trainer = annealed(rj.pcd, RBM_STEPS, rate=6e-3, decay=2e-5, **shared)
    start = rj.init_rbm(run.key(), 784, 500, data=train)
    rbm = run.fit("RBM", start, train, trainer=trainer, num_steps=RBM_STEPS)
    run.score("RBM", rbm, rows, train, steps=30_000)

    trainer = annealed(rj.pcd, TOP_STEPS, rate=1e-3, decay=1e-5, num_chains=64, **shared)
    tied = rj.dbn.add_layer(run.key(), rj.DBN((rbm,)), 2000)
    dbn = run.fit("DBN", tied, train, trainer=trainer, num_steps=TOP_STEPS, first_layer=1)
    run.score("DBN", dbn, rows, train, steps=20_000, after=["RBM"])
    draw_overview(run.key(), dbn, rows, run.folder / "overview.png")


if __name__ == "__main__":
    main()
