"""Train RBMs with 500 hidden units on binarized MNIST by CD-1, CD-3 and CD-25, and score them."""

import rbmjax as rj
from experiments.recipe import DTYPES, Run, annealed

STEPS, BATCH_SIZE = 12_000, 100


def main() -> None:
    run, data = Run(__doc__, dtype=DTYPES), rj.datasets.binarized_mnist()
    train = run.refit_rows(data.train, data.valid)
    start = rj.init_rbm(run.key(), 784, 500, data=train)
    for sweeps in (1, 3, 25):
        name, dtype = f"CD-{sweeps}", run.options.dtype
        trainer = annealed(rj.cd, STEPS, rate=6e-3, decay=1e-4, num_sweeps=sweeps, dtype=dtype)
        rbm = run.fit(name, start, train, trainer=trainer, num_steps=STEPS, batch_size=BATCH_SIZE)
        run.score(name, rbm, getattr(data, run.split), train, steps=10_000)


if __name__ == "__main__":
    main()
