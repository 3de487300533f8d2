"""Fit a fine-tuned DBN to each binary table, with no option but `valid`, and score it.

Its visible units are those of `find_one_hots`, and its two hidden layers have 100 units each, or
`--width`. The score is the importance-weighted bound, which is quick enough for every row.
"""

import dataclasses
import functools
import warnings
from typing import Any

import numpy as np

import rbmjax as rj
from experiments.recipe import Run

NUM_DRAWS, AIS_STEPS = 500, 10_000


def main() -> None:
    run = Run(__doc__, ".npz files with the arrays train, valid and test", width=["100", "200"])
    width = int(run.options.width or 100)
    for file in run.options.files:
        with np.load(file) as arrays:
            train, valid, rows = (arrays[split] for split in ("train", "valid", run.split))
        start = rj.init_dbn(run.key(), (rj.find_one_hots(train), width, width), data=train)
        dbn = run.fit(file.stem, start, train, valid=valid, fine_tune=True)
        top = annealed_top(run, dbn, train)
        log_z, other_side = top.log_z, top.log_z + top.log_likelihood - top.reverse
        log_f = [bound(run, dbn, x) for x in (rows, valid)]
        run.record(
            file.stem,
            log_f[0] - max(log_z, other_side),
            optimistic=log_f[0] - min(log_z, other_side),
            stderr=top.reverse_stderr if other_side > log_z else top.stderr,
            valid=log_f[1] - max(log_z, other_side),
            warnings=top.warnings,
        )


def annealed_top(run: Run, dbn: rj.DBN, train: np.ndarray) -> Any:
    """The report on the top RBM, for its log Z from both sides."""
    rng = np.random.default_rng(0)
    means = np.asarray(rj.dbn.encode(dbn, rng.choice(train, 1000), depth=1))
    states = rng.random(means.shape) < means
    evaluate = functools.partial(rj.evaluate, run.key(), dbn.layers[-1], states, train=states)
    with warnings.catch_warnings(action="ignore"):  # they are recorded
        report: Any = evaluate()
        if report.warnings or report.num_steps > AIS_STEPS:
            return report
        # Leads here are hundredths of a nat, so the two sides should agree better than usual.
        report = evaluate(tolerance=0.02, max_steps=AIS_STEPS)
    is_sound = report.ess >= 32 and abs(report.log_likelihood - report.reverse) <= 0.5
    return dataclasses.replace(report, warnings=()) if is_sound else report


def bound(run: Run, dbn: rj.DBN, rows: np.ndarray) -> float:
    """On the mean of log p + log Z. Equal rows share an estimate, to a thousandth of all."""
    distinct, counts = np.unique(rows, axis=0, return_counts=True)
    copies = np.minimum(counts, -(-1000 * counts // len(rows)))
    scored = np.repeat(distinct, copies, axis=0)
    each = rj.dbn.log_prob(run.key(), dbn, scored, log_z=0, num_samples=NUM_DRAWS)
    return float(np.average(each, weights=np.repeat(counts / copies, copies)))


if __name__ == "__main__":
    main()
