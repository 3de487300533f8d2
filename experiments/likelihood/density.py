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
from experiments.recipe import Run, cautious_stderr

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
        # The DBN shares its top's log Z, so each side differs from the top's by one number.
        offset, valid_offset = (
            bound(run, dbn, x) - top.log_z - top.log_likelihood for x in (rows, valid)
        )
        run.record(
            file.stem,
            top.cautious + offset,
            optimistic=top.optimistic + offset,
            stderr=cautious_stderr(top),
            valid=top.cautious + valid_offset,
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
