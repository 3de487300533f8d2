"""Fit an RBM to each binary table with no option but `valid`, and score it.

A file named silhouettes gets 2,000 hidden units and any other 200. The name mnist, in place of a
file, stands for the grey images and 500 hidden units.
"""

import numpy as np

import rbmjax as rj
from experiments.recipe import Run

WIDTHS = {"silhouettes": 2000, "mnist": 500}


def main() -> None:
    run = Run(__doc__, files=".npz files with the arrays train, valid and test, or mnist")
    for file in run.options.files:
        if file.name == "mnist":
            grey = rj.datasets.mnist()
            train, valid, rows = grey.train, grey.valid, run.draw_of_mnist()
        else:
            with np.load(file) as arrays:
                train, valid, rows = (arrays[split] for split in ("train", "valid", run.split))
        start = rj.init_rbm(run.key(), train.shape[1], WIDTHS.get(file.stem, 200), data=train)
        model = run.fit(file.stem, start, train, valid=valid)
        run.score(file.stem, model, rows, train, steps=10_000)


if __name__ == "__main__":
    main()
