"""Classify the digits from five labelled rows of each class, with no options."""

from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression

import rbmjax as rj
from experiments.features.pretraining import evenly_drawn
from experiments.recipe import Run
from rbmjax.sklearn import DBNClassifier

NUM_SEEDS, NUM_LABELS = 3, 50


def main() -> None:
    run = Run(__doc__)
    data: Any = rj.datasets.digits()
    rows, truth = getattr(data, run.split), getattr(data, f"{run.split}_labels")
    accuracies: dict[str, list[float]] = {}
    for seed in range(NUM_SEEDS):
        known = evenly_drawn(data.train_labels, NUM_LABELS, seed)
        labels = np.where(np.isin(np.arange(len(data.train)), known), data.train_labels, -1)
        linear = LogisticRegression().fit(data.train[known], labels[known])
        network = DBNClassifier(random_state=seed).fit(data.train, labels)
        guesses = {"on the pixels": linear.predict(rows), "DBNClassifier": network.predict(rows)}
        for sizes in [(64, 100), (64, 100, 100)]:
            start = rj.init_dbn(run.key(), sizes, data=data.train, num_labels=10)
            dbn, _ = rj.fit(run.key(), start, data.train, labels=labels)
            guesses[f"labelled DBN {sizes}"] = np.argmax(rj.dbn.label_log_prob(dbn, rows), axis=1)
        for name, guess in guesses.items():
            accuracies.setdefault(name, []).append(100 * np.mean(guess == truth))
    for name, values in accuracies.items():
        print(f"{name:30}{np.mean(values):.1f}% ({min(values):.1f} to {max(values):.1f})")


if __name__ == "__main__":
    main()
