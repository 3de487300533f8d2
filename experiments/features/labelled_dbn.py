"""Classify MNIST with a labelled DBN, before and after up-down, and draw samples of each class."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

import rbmjax as rj
from experiments.recipe import Run, annealed

SIZES = (784, 500, 500, 2000)
GREEDY_STEPS, UP_DOWN_STEPS = 8_000, 9_000
GENERATIVE_WEIGHT = 0.05


def hybrid(num_steps: int, **options: Any) -> rj.Trainer:
    weight = GENERATIVE_WEIGHT
    return annealed(rj.hybrid, num_steps, generative_weight=weight, decay=1e-5 * weight, **options)


def main() -> None:
    run, data = Run(__doc__), rj.datasets.mnist()
    train = run.refit_rows(data.train, data.valid)
    rows, labels = getattr(data, run.split), getattr(data, f"{run.split}_labels")
    options = {"labels": run.refit_rows(data.train_labels, data.valid_labels), "batch_size": 100}

    def score(name: str, dbn: rj.DBN, after: list[str]) -> None:
        guesses = [rj.dbn.label_log_prob(dbn, part).argmax(axis=1) for part in np.split(rows, 20)]
        run.score_errors(name, 100 * (np.concatenate(guesses) != labels), after)

    # Sparse units lose far less of the class to the noise of their own draws.
    lower = annealed(rj.cd, GREEDY_STEPS, rate=1e-2, decay=1e-5, num_sweeps=1, sparsity=1)
    top = hybrid(GREEDY_STEPS, rate=1e-2, num_sweeps=1, sparsity=GENERATIVE_WEIGHT)
    dbn = rj.init_dbn(run.key(), SIZES, data=train, num_labels=10)
    trainers = (lower, lower, top)
    dbn = run.fit("greedy", dbn, train, trainer=trainers, num_steps=GREEDY_STEPS, **options)
    score("greedy", dbn, after=[])

    # Persistent chains, for the sake of the samples.
    top = hybrid(UP_DOWN_STEPS, rate=2e-3, num_sweeps=3, num_chains=64)
    dbn = rj.dbn.untie(dbn)
    dbn = run.fit("up-down", dbn, train, trainer=top, num_steps=UP_DOWN_STEPS, **options)
    score("up-down", dbn, after=["greedy"])

    # As in the paper, the last step down shows each pixel's probability.
    upper, classes = rj.DBN(dbn.layers[1:], num_labels=10), np.repeat(np.arange(10), 10)
    codes = rj.dbn.sample(run.key(), upper, num_samples=100, num_steps=3000, labels=classes)
    figure = Figure(figsize=(5, 5), layout="constrained")
    rj.plot.samples(rj.dbn.decode(dbn, codes, depth=1), ax=figure.subplots())
    figure.savefig(run.folder / "classes.png", dpi=120)


if __name__ == "__main__":
    main()
