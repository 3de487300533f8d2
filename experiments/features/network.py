"""Classify MNIST with a Flax network that starts from a sparse DBN, fine-tuned with dropout."""

from typing import Any

import numpy as np

import rbmjax as rj
from experiments.features.backprop import dropout_loss, fine_tune
from experiments.recipe import Run, annealed

SIZES = (784, 500, 500, 2000)
PRETRAINING_STEPS, EPOCHS = 5_000, 60


def main() -> None:
    run, data = Run(__doc__), rj.datasets.mnist()
    train = run.refit_rows(data.train, data.valid)
    train_labels = run.refit_rows(data.train_labels, data.valid_labels)
    rows, labels = getattr(data, run.split), getattr(data, f"{run.split}_labels")
    start = rj.init_dbn(run.key(), SIZES, data=train)
    trainer = annealed(rj.cd, PRETRAINING_STEPS, rate=1e-2, decay=1e-5, num_sweeps=1, sparsity=1)
    stack = run.fit("greedy", start, train, trainer=trainer, num_steps=PRETRAINING_STEPS)
    network = rj.nn.classifier(run.key(), stack, 10)
    options: dict[str, Any] = {"rate": 3e-3, "decay": 0.02, "epochs": EPOCHS, "batch_size": 200}
    network = fine_tune(run, "fine-tuned", network, dropout_loss, (train, train_labels), **options)
    is_wrong = np.argmax(network(rows), axis=1) != labels
    run.score_errors("fine-tuned", 100 * is_wrong, after=["greedy"])


if __name__ == "__main__":
    main()
