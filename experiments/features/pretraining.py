"""On MNIST with few labels or all, start one network from a DBN and from random weights.

The DBN sees all 50,000 training images. Both starts try the same rates on the first seed, and keep
the one with the fewest errors on the validation rows.
"""

import functools
import itertools
from typing import Any

import jax
import numpy as np

import rbmjax as rj
from experiments.features.backprop import dropout_loss, fine_tune
from experiments.recipe import Run, annealed

SIZES, NUM_SEEDS, PRETRAINING_STEPS = (784, 500, 500), 3, 4000
RATES = (1e-3, 3e-3, 1e-2)
EPOCHS = {100: 3, 1000: 10, 50_000: 8}  # by the number of labels
FEWEST_ROWS_AN_EPOCH = 10_000  # fewer are repeated


def random_start(key: jax.Array, rows: np.ndarray) -> rj.DBN:
    """Glorot and Bengio's (2010) weights for logistic units, and biases that center each field."""
    draw = jax.nn.initializers.variance_scaling(16, "fan_avg", "uniform")
    layers, mean = [], rows.mean(axis=0)
    for index, shape in enumerate(itertools.pairwise(SIZES)):
        weights = draw(jax.random.fold_in(key, index), shape)
        layers.append(rj.RBM(rj.Bernoulli.init(shape[0]), rj.Bernoulli(-mean @ weights), weights))
        mean = np.full(shape[1], 0.5, np.float32)
    return rj.DBN(tuple(layers))


def evenly_drawn(labels: np.ndarray, count: int, seed: int) -> np.ndarray:
    """The places of `count` rows, with as many of each class as there can be."""
    order = np.random.default_rng(seed).permutation(len(labels))
    rank_in_class = np.eye(10, dtype=int)[labels[order]].cumsum(axis=0)[
        np.arange(len(order)), labels[order]
    ]
    return order[np.argsort(rank_in_class, kind="stable")[:count]]


def main() -> None:
    run = Run(__doc__)
    data: Any = rj.datasets.mnist()
    trainer = annealed(rj.cd, PRETRAINING_STEPS, rate=1e-2, decay=1e-5, num_sweeps=1, sparsity=1)
    options: dict[str, Any] = {"trainer": trainer, "num_steps": PRETRAINING_STEPS}
    starts = {}
    for seed in range(NUM_SEEDS):
        start = rj.init_dbn(run.key(), SIZES, data=data.train)
        starts["pretrained", seed] = run.fit(f"DBN {seed}", start, data.train, **options)
        starts["random", seed] = random_start(run.key(), data.train)

    @functools.cache
    def network(kind: str, count: int, rate: float, seed: int) -> Any:
        rows = evenly_drawn(data.train_labels, count, seed)
        rows = np.resize(rows, max(count, FEWEST_ROWS_AN_EPOCH))
        return fine_tune(
            run,
            f"{kind} {count} {rate} {seed}",
            rj.nn.classifier(run.key(), starts[kind, seed], 10),
            dropout_loss,
            (data.train[rows], data.train_labels[rows]),
            rate=rate,
            decay=0.02,
            epochs=EPOCHS[count],
            batch_size=100,
        )

    def error(network: Any, split: str) -> float:
        guesses = np.argmax(network(getattr(data, split)), axis=1)
        return 100 * float(np.mean(guesses != getattr(data, f"{split}_labels")))

    for count, kind in itertools.product(EPOCHS, ["pretrained", "random"]):
        tried = {rate: error(network(kind, count, rate, 0), "valid") for rate in RATES}
        rate = min(tried, key=lambda rate: tried[rate])
        errors = [error(network(kind, count, rate, seed), run.split) for seed in range(NUM_SEEDS)]
        mean, stderr = np.mean(errors), np.std(errors, ddof=1) / np.sqrt(NUM_SEEDS)
        print(f"{count:6} labels, {kind:11}{mean:6.2f}% +/- {stderr:.2f} at {rate=}", flush=True)
        print("  validation errors by rate:", *(f"{x:.2f}" for x in tried.values()))


if __name__ == "__main__":
    main()
