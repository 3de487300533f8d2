"""Sample and fill three real mixed tables as the command does, beside the usual tools.

The tables come with the packages plotnine and statsmodels: pip install plotnine.
"""

import argparse
import importlib
from typing import Any

import jax
import numpy as np
import pandas as pd
from matplotlib import pyplot
from scipy import stats
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer
from sklearn.model_selection import cross_val_score

import rbmjax as rj

NAMES = "penguins", "fair", "diamonds"
HIDDEN, SAMPLES, ROWS_TO_FILL, HIDDEN_SHARE = 64, 15_000, 2000, 0.2


def load(name: str) -> pd.DataFrame:
    if name == "fair":
        return importlib.import_module("statsmodels.datasets.fair").load_pandas().data
    return getattr(importlib.import_module("plotnine.data"), name)


def as_numbers(frame: pd.DataFrame) -> np.ndarray:
    """With each label's code."""
    codes = frame.apply(lambda x: x.cat.codes.where(x.notna()) if x.dtype == "category" else x)
    return codes.to_numpy(float)


def gaussian_copula(train: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The correlations of normal scores, and each column's own values by their quantiles."""
    train = train[~np.isnan(train).any(axis=1)]
    scores = stats.norm.ppf((stats.rankdata(train, axis=0) - 0.5) / len(train))
    ranks = stats.norm.cdf(rng.multivariate_normal(0 * train[0], np.corrcoef(scores.T), SAMPLES))
    return np.take_along_axis(np.sort(train, axis=0), (ranks * len(train)).astype(int), axis=0)


def detection(samples: np.ndarray, test: np.ndarray) -> float:
    """The cross-validated AUC of boosted trees, over up to ten sets of as many samples."""
    test = test[~np.isnan(test).any(axis=1)]
    trees, is_real = HistGradientBoostingClassifier(random_state=0), np.repeat([0, 1], len(test))
    sets = samples[: len(samples) // len(test) * len(test)].reshape(-1, *test.shape)[:10]
    scores = [
        cross_val_score(trees, np.vstack([x, test]), is_real, scoring="roc_auc") for x in sets
    ]
    return float(np.mean(scores))


def distances(rows: np.ndarray, test: np.ndarray) -> np.ndarray:
    return stats.ks_2samp(rows, test, nan_policy="omit", method="asymp").statistic


def count_impossible(rows: pd.DataFrame, whole: pd.DataFrame) -> int:
    """Holes, negative numbers, and new values in a column that has only a few."""
    few = [name for name in whole if whole[name].nunique() <= 16]
    unseen = sum((~rows[name].isin(whole[name])).sum() for name in few)
    return int(unseen + np.sum(~(as_numbers(rows) >= 0)))


def filled_by(imputer: Any, train: pd.DataFrame, holed: pd.DataFrame, one_hot: bool) -> np.ndarray:
    """From standardized numbers, with labels as one-hots or as codes."""
    whole, blocks = pd.concat([train, holed]), []
    for name, x in zip(whole, as_numbers(whole).T, strict=True):
        if one_hot and whole[name].dtype == "category":
            x = np.where(np.isnan(x[:, None]), np.nan, x[:, None] == np.arange(np.nanmax(x) + 1))
        blocks.append(x.reshape(len(x), -1))
    spreads = [np.nanstd(x[: len(train)]) if x.shape[1] == 1 else 1 for x in blocks]
    rows = np.hstack([x / spread for x, spread in zip(blocks, spreads, strict=True)])
    found = imputer.fit(rows[: len(train)]).transform(rows[len(train) :])
    pieces = zip(
        np.split(found, np.cumsum([x.shape[1] for x in blocks])[:-1], 1), spreads, strict=True
    )
    return np.column_stack([x * s if x.shape[1] == 1 else x.argmax(axis=1) for x, s in pieces])


def errors(filled: np.ndarray, truth: pd.DataFrame, is_hidden: np.ndarray) -> str:
    """The root mean square in standard deviations for numbers, and the share wrong for labels."""
    true, is_label = as_numbers(truth), (truth.dtypes == "category").to_numpy()
    misses = (filled - true) / np.nanstd(true, axis=0)
    wrong = (
        f", labels {np.mean((filled.round() != true)[is_hidden & is_label]):.1%}"
        if is_label.any()
        else ""
    )
    return f"{np.sqrt(np.mean(misses[is_hidden & ~is_label] ** 2)):.3f}{wrong}"


def coverage(draws: np.ndarray, truth: pd.DataFrame, is_hidden: np.ndarray) -> str:
    """Of 90% intervals for numbers. Ends that many draws share count whole, or in proportion."""
    cells = is_hidden & (truth.dtypes != "category").to_numpy()
    draws, true = draws[:, cells], as_numbers(truth)[cells]
    below, up_to = np.mean(draws < true, axis=0), np.mean(draws <= true, axis=0)
    ranks = np.linspace(below, up_to, 101)
    whole, split = (below <= 0.95) & (up_to >= 0.05), abs(ranks - 0.5) <= 0.45
    return f"{whole.mean():.1%}, or {split.mean():.1%} with ties split"


def trial(name: str, seed: int, picture: str | None) -> dict[str, Any]:
    rng, keys = np.random.default_rng(seed), iter(jax.random.split(jax.random.key(seed), 5))
    whole = load(name).sample(frac=1, random_state=seed, ignore_index=True)
    train, test = whole[: len(whole) * 3 // 4], whole[len(whole) * 3 // 4 :]
    table, count = rj.Table.init(train, quiet=True), len(train) // 10 * (len(train) >= 2000)
    rbm = rj.init_rbm(next(keys), table, HIDDEN, data=train[count:])
    rbm, _ = rj.fit(next(keys), rbm, train[count:], valid=train[:count] if count else None)
    samples = table.decode(rj.generate(next(keys), rbm, num_samples=SAMPLES))
    if picture:
        rj.plot.marginals(test, samples)
        pyplot.savefig(f"{picture}{name}.png", dpi=80)

    truth = test[:ROWS_TO_FILL]
    is_hidden = (rng.random(truth.shape) < HIDDEN_SHARE) & truth.notna().to_numpy()
    holed = truth.mask(is_hidden)
    filled = table.fill(holed, rj.impute(next(keys), rbm, holed))
    draws = as_numbers(table.decode(rj.impute(next(keys), rbm, holed, draws=True)))
    ours, seen, unseen = map(as_numbers, (samples, train, test))
    return {
        "impossible cells": count_impossible(samples, whole) + count_impossible(filled, whole),
        "worst excess in KS": f"{np.max(distances(ours, unseen) - distances(seen, unseen)):.3f}",
        "AUC": f"{detection(ours, unseen):.3f}",
        "AUC of a copula": f"{detection(gaussian_copula(seen, rng), unseen):.3f}",
        "error": errors(as_numbers(filled), truth, is_hidden),
        **{
            f"{kind.__name__}, {coding}": errors(
                filled_by(kind(), train, holed, coding == "one-hots"), truth, is_hidden
            )
            for kind in (IterativeImputer, KNNImputer)
            for coding in ("one-hots", "codes")
        },
        "coverage": coverage(draws.reshape(-1, *truth.shape), truth, is_hidden),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0], help="of the split and fit")
    parser.add_argument("--pictures", metavar="PREFIX", help="of files with each column's samples")
    options = parser.parse_args()
    for name in options.tables:
        for seed in options.seeds:
            figures = trial(name, seed, options.pictures)
            lines = (f"  {what:28}{figure}" for what, figure in figures.items())
            print(f"{name}, seed {seed}", *lines, sep="\n", flush=True)


if __name__ == "__main__":
    main()
