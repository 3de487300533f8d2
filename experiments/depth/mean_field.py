"""Train a DBM 500-1000 on fresh binary draws of MNIST, and estimate its bound."""

import jax.numpy as jnp
from matplotlib.figure import Figure

import rbmjax as rj
from experiments.recipe import Run, annealed

SIZES = (784, 500, 1000)
PRETRAINING_STEPS, JOINT_STEPS = 2500, 24_000


def main() -> None:
    run, grey = Run(__doc__), rj.datasets.mnist()
    train, rows = run.refit_rows(grey.train, grey.valid), run.draw_of_mnist()
    start, key = rj.init_dbm(run.key(), SIZES, data=train), run.key()
    # Mean field is nearer the truth for sparse units, so their upper weights last longer.
    trainer = annealed(rj.cd, PRETRAINING_STEPS, rate=6e-3, decay=2e-5, num_sweeps=1, sparsity=0.3)
    stacked = run.stage(
        "pretraining",
        lambda: rj.dbm.pretrain(
            key, start, train, trainer=trainer, num_steps=PRETRAINING_STEPS, batch_size=100
        )[0],
    )
    trainer = annealed(rj.pcd, JOINT_STEPS, rate=3e-3, decay=2e-5, num_sweeps=10, num_chains=64)
    dbm = run.fit("DBM", stacked, train, trainer=trainer, num_steps=JOINT_STEPS, fine_tune=False)
    run.score("DBM", dbm, rows, train, steps=20_000, after=["pretraining"])

    spreads = [jnp.std(means, axis=0).mean() for means in rj.dbm.mean_field(dbm, rows[::10])]
    print("the spread of a unit's mean over rows, by layer:", *(f"{x:.2f}" for x in spreads))
    figure = Figure(figsize=(5, 5), layout="constrained")
    samples = rj.dbm.sample(run.key(), dbm, num_samples=64, num_steps=5000)
    rj.plot.samples(samples, ax=figure.subplots())
    figure.savefig(run.folder / "samples.png", dpi=120)


if __name__ == "__main__":
    main()
