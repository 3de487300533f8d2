"""Squeeze MNIST through 30 real codes, with a DBN that is unrolled and then fine-tuned."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

import rbmjax as rj
from experiments.features.backprop import fine_tune
from experiments.recipe import Run, annealed

SIZES = (784, 1000, 500, 250, rj.Gaussian.init(30))
PRETRAINING_STEPS, EPOCHS = 2_000, 60


def main() -> None:
    run, data = Run(__doc__), rj.datasets.mnist()
    train, rows = run.refit_rows(data.train, data.valid), getattr(data, run.split)
    shared: dict[str, Any] = {"rate": 5e-3, "decay": 1e-4, "num_sweeps": 1}
    lower = annealed(rj.cd, PRETRAINING_STEPS, sparsity=0.1, **shared)
    trainers = (lower, lower, lower, annealed(rj.cd, PRETRAINING_STEPS, **shared))
    start, key = rj.init_dbn(run.key(), SIZES, data=train), run.key()
    options: dict[str, Any] = {
        "num_steps": PRETRAINING_STEPS,
        "batch_size": 100,
        "propagate": "mean",
    }
    stack = run.stage(
        "greedy", lambda: rj.greedy_stack(key, start, train, trainer=trainers, **options)[0]
    )
    unrolled = rj.nn.autoencoder(stack)
    run.score_errors("greedy", np.sum((unrolled(rows) - rows) ** 2, axis=1))

    tuned = fine_tune(
        run,
        "fine-tuned",
        unrolled,
        lambda _, network, batch: network.loss(batch),
        (train,),
        rate=8e-3,
        decay=0.01,
        epochs=EPOCHS,
        batch_size=200,
    )
    run.score_errors("fine-tuned", np.sum((tuned(rows) - rows) ** 2, axis=1), after=["greedy"])
    figure = Figure(figsize=(8, 4.3), layout="constrained")
    left, right = figure.subplots(1, 2)
    rj.plot.samples(rows[:36], ax=left).set_title("held-out images")
    rj.plot.samples(tuned(rows[:36]), ax=right).set_title("from their 30 codes")
    figure.savefig(run.folder / "reconstructions.png", dpi=100)


if __name__ == "__main__":
    main()
