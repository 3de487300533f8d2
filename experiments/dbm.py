"""Train a DBM with 500 and 1,000 hidden units on binarized MNIST, and estimate its bound."""

import jax.numpy as jnp
from matplotlib.figure import Figure
from recipe import Run, annealed

import rbmjax as rj

SIZES = (784, 500, 1000)
PRETRAINING_STEPS, JOINT_STEPS = 3000, 26_000


def main() -> None:
    run, data = Run("dbm", __doc__), rj.datasets.binarized_mnist()
    start, key = rj.init_dbm(run.key(), SIZES, data=data.train), run.key()
    trainer = annealed(rj.cd, PRETRAINING_STEPS, rate=3e-3, decay=1e-4, num_sweeps=1)
    stacked = run.stage(
        "pretraining",
        lambda: rj.dbm.pretrain(
            key, start, data.train, trainer=trainer, num_steps=PRETRAINING_STEPS, batch_size=128
        )[0],
    )
    trainer = annealed(rj.pcd, JOINT_STEPS, rate=3e-3, decay=1e-4, num_sweeps=10, num_chains=64)
    dbm = run.fit("joint", stacked, data.train, trainer=trainer, num_steps=JOINT_STEPS)

    rows = getattr(data, run.split)
    print(rj.evaluate(run.key(), dbm, rows, train=data.train, num_steps=20_000), flush=True)
    spreads = [jnp.std(means, axis=0).mean() for means in rj.dbm.mean_field(dbm, rows[::10])]
    print("the spread of a unit's mean over rows, by layer:", *(f"{x:.2f}" for x in spreads))
    figure = Figure(figsize=(5, 5), layout="constrained")
    rj.plot.samples(
        rj.dbm.sample(run.key(), dbm, num_samples=64, num_steps=5000), ax=figure.subplots()
    )
    figure.savefig(run.folder / "samples.png", dpi=120)


if __name__ == "__main__":
    main()
