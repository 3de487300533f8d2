"""Fit an RBM and a fine-tuned DBN to a binary table, with no option but `valid`, and score both.

The table's validation rows also choose between them. If `find_one_hots` finds groups in the
training rows, both are fitted again with those units.
"""

import warnings
from typing import Any

import numpy as np

import rbmjax as rj
from experiments.recipe import Run


def main() -> None:
    run = Run(__doc__, files=".npz files with the arrays train, valid and test")
    for file in run.options.files:
        with np.load(file) as arrays:
            train, valid, rows = (arrays[split] for split in ("train", "valid", run.split))
        compare(run, file.stem, train.shape[1], train, valid, rows)
        if not isinstance(grouped := rj.find_one_hots(train), rj.Bernoulli):
            compare(run, f"{file.stem} with one-hots", grouped, train, valid, rows)


def compare(run: Run, name: str, visible: Any, train: Any, valid: Any, rows: Any) -> None:
    starts = {
        f"{name} RBM": rj.init_rbm(run.key(), visible, 200, data=train),
        f"{name} DBN": rj.init_dbn(run.key(), (visible, 100, 100), data=train),
    }
    for stage, start in starts.items():
        model = run.fit(stage, start, train, valid=valid, fine_tune=True)
        on_valid = _quick_score(run, model, valid, train)
        run.score(stage, model, rows, train, steps=10_000, valid=on_valid)


def _quick_score(run: Run, model: Any, rows: np.ndarray, train: np.ndarray) -> float:
    with warnings.catch_warnings(action="ignore"):
        report = rj.evaluate(run.key(), model, rows, train=train, num_steps=3000, two_sided=False)
    return report.log_likelihood


if __name__ == "__main__":
    main()
