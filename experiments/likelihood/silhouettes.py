"""Train RBMs with 500 and with 2,000 hidden units on the Caltech-101 Silhouettes."""

import numpy as np

import rbmjax as rj
from experiments.recipe import Run, annealed

BATCH_SIZE = 64
# Hidden units, steps, rate, decay. Strong decay lets a run go on for long without overfitting.
RECIPES = [(500, 60_000, 4e-3, 5e-3), (2000, 21_000, 2e-3, 4e-3)]


def main() -> None:
    run = Run(__doc__, files="one .npz file with the arrays train, valid and test")
    with np.load(run.options.files[0]) as arrays:
        train, rows = arrays["train"], arrays[run.split]
    for hidden, steps, rate, decay in RECIPES:
        name, start = f"RBM {hidden}", rj.init_rbm(run.key(), train.shape[1], hidden, data=train)
        trainer = annealed(
            rj.pcd, steps, rate=rate, decay=decay, num_sweeps=10, momentum=0, num_chains=64
        )
        rbm = run.fit(name, start, train, trainer=trainer, num_steps=steps, batch_size=BATCH_SIZE)
        run.score(name, rbm, rows, train, steps=10_000)


if __name__ == "__main__":
    main()
