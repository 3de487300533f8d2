"""Fit a fine-tuned DBN to each of some binary tables, with as many weights as uci.py's RBM."""

import numpy as np
from recipe import Run

import rbmjax as rj


def main() -> None:
    run = Run("uci_dbn", __doc__, files=".npz files with the arrays train, valid and test")
    for file in run.options.files:
        with np.load(file) as arrays:
            train, valid, rows = (arrays[split] for split in ("train", "valid", run.split))
        start = rj.init_dbn(run.key(), (train.shape[1], 100, train.shape[1]), data=train)
        dbn = run.fit(file.stem, start, train, valid=valid, fine_tune=True)
        run.score(file.stem, dbn, rows, train, steps=30_000)


if __name__ == "__main__":
    main()
