"""Fit an RBM to clustered genomes with no option but `valid`, and compare the clusters' shares.

The control is plain PCD with the same chains, sweeps, rate and length.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA

import rbmjax as rj
from experiments.recipe import Run, plain_pcd

HIDDEN, CLUSTERS, SAMPLES = 100, 4, 20_000


def split_by_person(haplotypes: np.ndarray) -> list[np.ndarray]:
    """70% of the people to train, 10% to validate and 20% to test."""
    people = np.random.default_rng(0).permutation(haplotypes.reshape(-1, 2, haplotypes.shape[1]))
    cuts = [len(people) * 7 // 10, len(people) * 8 // 10]
    return [part.reshape(-1, haplotypes.shape[1]) for part in np.split(people, cuts)]


def draw_panels(panels: dict[str, np.ndarray], pca: PCA, clusters: KMeans, path: Path) -> None:
    figure = Figure(figsize=(12, 4), layout="constrained")
    all_axes = figure.subplots(1, len(panels), sharex=True, sharey=True)
    for axes, (title, rows) in zip(all_axes, panels.items(), strict=True):
        places = pca.transform(rows[-3000:])
        axes.scatter(*places.T, s=4, c=clusters.predict(places), cmap="tab10", vmin=0, vmax=9)
        axes.set(title=title, xlabel="first principal component")
    all_axes[0].set_ylabel("second principal component")
    figure.savefig(path, dpi=80)


def main() -> None:
    run = Run(__doc__, files="an .npz with `haplotypes`, two adjacent rows a person")
    with np.load(run.options.files[0]) as arrays:
        train, valid, test = split_by_person(arrays["haplotypes"].astype(np.float32))
    start = rj.init_rbm(run.key(), train.shape[1], HIDDEN, data=train)
    panels = {"training rows": train}
    for name in ("default", "plain PCD"):
        options = {} if name == "default" else plain_pcd(start, train)
        rbm = run.fit(name, start, train, valid=valid, **options)
        run.score(name, rbm, valid if run.split == "valid" else test, train, steps=10_000)
        panels[name] = np.asarray(rj.generate(run.key(), rbm, num_samples=SAMPLES))

    pca = PCA(2, svd_solver="covariance_eigh").fit(train)
    clusters = KMeans(CLUSTERS, n_init=10, random_state=0).fit(pca.transform(train))
    print("Each cluster's share, in percent")
    for name, rows in panels.items():
        counts = np.bincount(clusters.predict(pca.transform(rows)), minlength=CLUSTERS)
        print(f"{name:15}", *(f"{100 * count / len(rows):6.1f}" for count in counts))
    draw_panels(panels, pca, clusters, run.folder / "haplotypes.png")
    print(f"Wrote {run.folder / 'haplotypes.png'}")


if __name__ == "__main__":
    main()
