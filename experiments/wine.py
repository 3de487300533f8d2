"""Fit scikit-learn's wine data raw, in several units, and compare with simpler densities."""

import jax
import numpy as np
from scipy import stats
from sklearn.datasets import load_wine
from sklearn.model_selection import KFold

import rbmjax as rj

HIDDEN = 16


def gains(key: jax.Array, train: np.ndarray, test: np.ndarray) -> list[float]:
    """Nats a row above independent Gaussians, in which a change of units cancels."""
    init_key, fit_key, score_key = jax.random.split(key, 3)
    rbm = rj.init_rbm(init_key, rj.Gaussian.init(train.shape[1]), HIDDEN, data=train)
    ours = rj.evaluate(score_key, rj.fit(fit_key, rbm, train)[0], test).log_likelihood
    full = stats.multivariate_normal(train.mean(axis=0), np.cov(train.T))
    independent = stats.norm(train.mean(axis=0), train.std(axis=0)).logpdf(test).sum(axis=1).mean()
    return [ours - independent, full.logpdf(test).mean() - independent]


def main() -> None:
    raw = load_wine().data
    folds = list(KFold(5, shuffle=True, random_state=0).split(raw))
    versions = {"raw": raw, "times 1e-3": raw / 1e3, "times 1e3": raw * 1e3, "plus 1e3": raw + 1e3}
    print(f"Held-out nats a row above independent Gaussians\n{'':12}{'RBM':>6}  full covariance")
    for name, rows in versions.items():
        results = [
            gains(jax.random.key(fold), rows[train], rows[test])
            for fold, (train, test) in enumerate(folds)
        ]
        print(f"{name:12}{{:6.2f}}{{:8.2f}}".format(*np.mean(results, axis=0)))


if __name__ == "__main__":
    main()
