"""Fit each of some binary tables with no option but `valid`, and score the model.

That is an RBM with 200 hidden units, unless you ask for a fine-tuned DBN with as many weights.
"""

import numpy as np

import rbmjax as rj
from experiments.recipe import Run


def main() -> None:
    run = Run(__doc__, ".npz files with the arrays train, valid and test", model=["rbm", "dbn"])
    for file in run.options.files:
        with np.load(file) as arrays:
            train, valid, rows = (arrays[split] for split in ("train", "valid", run.split))
        columns, is_deep = train.shape[1], run.options.model == "dbn"
        start = (
            rj.init_dbn(run.key(), (columns, 100, columns), data=train)
            if is_deep
            else rj.init_rbm(run.key(), columns, 200, data=train)
        )
        model = run.fit(file.stem, start, train, valid=valid, fine_tune=is_deep)
        run.score(file.stem, model, rows, train, steps=30_000)


if __name__ == "__main__":
    main()
