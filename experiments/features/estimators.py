"""Score the scikit-learn estimators, with no tuning, beside scikit-learn's own."""

from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.datasets import load_diabetes, load_digits
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import cross_val_score, train_test_split
from sklearn.neural_network import BernoulliRBM, MLPClassifier
from sklearn.pipeline import make_pipeline

from rbmjax.sklearn import RBM, DBNClassifier, DBNRegressor

SEEDS = range(5)


def seeded(estimator: Any) -> list[Any]:
    return [clone(estimator).set_params(random_state=seed) for seed in SEEDS]


def show(estimator: Any, scores: list[float]) -> None:
    print(f"  {estimator!s:36}{np.mean(scores):.3f} ({min(scores):.3f} to {max(scores):.3f})")


def main() -> None:
    X, y = load_digits(return_X_y=True)
    X, X_test, y, y_test = train_test_split(X / 16, y, random_state=0)
    print("Accuracy on the digits, of 64 features in a logistic regression")
    for rbm in (RBM(64), BernoulliRBM(64)):
        pipelines = [make_pipeline(each, LogisticRegression(max_iter=1000)) for each in seeded(rbm)]
        show(rbm, [pipeline.fit(X, y).score(X_test, y_test) for pipeline in pipelines])
    print("Accuracy on the digits")
    for network in (DBNClassifier(), MLPClassifier(max_iter=1000)):
        show(network, [each.fit(X, y).score(X_test, y_test) for each in seeded(network)])

    X, y = load_diabetes(return_X_y=True, scaled=False)
    print("R2 on the raw diabetes data, in five folds")
    show(DBNRegressor(), [cross_val_score(each, X, y).mean() for each in seeded(DBNRegressor())])
    show(RidgeCV(), [cross_val_score(RidgeCV(), X, y).mean()])


if __name__ == "__main__":
    main()
