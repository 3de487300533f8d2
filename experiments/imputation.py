"""Hide 30% of the cells of a binary table, and fill them in with an RBM and with scikit-learn.

Every method learns from rows with holes, and is scored on the hidden cells of other rows.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from haplotypes import split_by_person
from recipe import annealed
from sklearn.impute import KNNImputer, SimpleImputer

import rbmjax as rj

HIDDEN_SHARE = 0.3
NEIGHBOURS = (3, 5, 10, 20, 40, 80, 160, 320, 640)

Imputer = Callable[[np.ndarray], np.ndarray]


def brier(imputer: Imputer, holed: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Each row's squared error, over the mean number of hidden cells."""
    errors = np.where(np.isnan(holed), (np.asarray(imputer(holed)) - truth) ** 2, 0)
    return errors.sum(axis=1) / np.isnan(holed).sum(axis=1).mean()


def for_clusters(num_steps: int = 2000) -> dict[str, Any]:
    """A row's other cells tell its cluster, so CD's poor cluster weights do no harm."""
    trainer = annealed(rj.cd, num_steps, rate=2e-3, decay=3e-3, num_sweeps=3)
    return {"trainer": trainer, "num_steps": num_steps}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--haplotypes", type=Path, help="as for haplotypes.py; by default, digits")
    parser.add_argument("--split", choices=["valid", "test"], default="test", help="rows to score")
    options = parser.parse_args()
    if options.haplotypes:
        with np.load(options.haplotypes) as arrays:
            truths = split_by_person(arrays["haplotypes"])
    else:
        digits = rj.datasets.digits()
        truths = [digits.train, digits.valid, digits.test]
    rng = np.random.default_rng(0)
    holed = [np.where(rng.random(x.shape) < HIDDEN_SHARE, np.nan, x) for x in truths]
    (train, valid, _), scored = holed, 1 if options.split == "valid" else 2
    init_key, fit_key, impute_key = jax.random.split(jax.random.key(0), 3)

    neighbours = {k: KNNImputer(n_neighbors=k).fit(train).transform for k in NEIGHBOURS}
    k = min(neighbours, key=lambda k: brier(neighbours[k], valid, truths[1]).mean())
    started = time.perf_counter()
    rbm = rj.init_rbm(init_key, train.shape[1], 200 if options.haplotypes else 64, data=train)
    recipe = for_clusters() if options.haplotypes else {"valid": valid}
    rbm, _ = rj.fit(fit_key, rbm, train, **recipe)
    print(f"fitted in {time.perf_counter() - started:.0f} s")
    imputers: dict[str, Imputer] = {
        "column means": SimpleImputer().fit(train).transform,
        f"KNNImputer, k = {k}": neighbours[k],
        f"RBM {rbm.hidden.size}": lambda rows: np.asarray(rj.impute(impute_key, rbm, rows)),
    }

    scores = {name: brier(x, holed[scored], truths[scored]) for name, x in imputers.items()}
    *_, ours = scores.values()
    print(f"{'':24}Brier score   less the RBM's")
    for name, rows in scores.items():
        gap = rows - ours
        print(
            f"{name:24}{rows.mean():11.4f}{gap.mean():10.4f} +/- {gap.std() / len(gap) ** 0.5:.4f}"
        )


if __name__ == "__main__":
    main()
