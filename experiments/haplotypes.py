"""Fit an RBM to clustered genomes, then sample it from one cluster by tempering and by Gibbs.

The file is an .npz with `haplotypes`, which has two adjacent rows for each person. A second run
reuses the model.
"""

import argparse
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA

import rbmjax as rj

HIDDEN, CLUSTERS = 100, 4
CHAINS, DRAWS, WARM_UP, STEPS_PER_DRAW = 64, 160, 60, 50


def split_by_person(haplotypes: np.ndarray) -> list[np.ndarray]:
    """70% of the people to train, 10% to validate and 20% to test."""
    people = np.random.default_rng(0).permutation(haplotypes.reshape(-1, 2, haplotypes.shape[1]))
    cuts = [len(people) * 7 // 10, len(people) * 8 // 10]
    return [part.reshape(-1, haplotypes.shape[1]) for part in np.split(people, cuts)]


def timed_draws(
    key: jax.Array, rbm: rj.RBM, sampler: rj.Sampler, start: np.ndarray, num_draws: int
) -> tuple[np.ndarray, float]:
    """States of shape (draws, chains, visible), and the seconds they took once compiled."""

    def step(state: Any, key: jax.Array) -> tuple[Any, None]:
        return sampler.step(key, rbm, state)[0], None

    def draw(state: Any, keys: jax.Array) -> tuple[Any, jax.Array]:
        state, _ = jax.lax.scan(step, state, keys)
        return state, state.v

    init_key, step_key = jax.random.split(key)
    inputs = (
        sampler.init(init_key, rbm, jnp.asarray(start)),
        jax.random.split(step_key, (num_draws, STEPS_PER_DRAW)),
    )
    run = jax.jit(lambda *inputs: jax.lax.scan(draw, *inputs)[1]).lower(*inputs).compile()
    started = time.perf_counter()
    return np.asarray(run(*inputs)), time.perf_counter() - started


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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/haplotypes"), help="a folder")
    options = parser.parse_args()
    with np.load(options.file) as arrays:
        train, valid, test = split_by_person(arrays["haplotypes"].astype(np.float32))
    init_key, fit_key, *keys = jax.random.split(jax.random.key(0), 5)

    rbm_path, ladder_path = options.out / "rbm.safetensors", options.out / "ladder.safetensors"
    if not ladder_path.exists():
        started = time.perf_counter()
        rbm = rj.init_rbm(init_key, train.shape[1], HIDDEN, data=train)
        rbm, history = rj.fit(fit_key, rbm, train, valid=valid)
        print(f"fitted in {time.perf_counter() - started:.0f} s with {history.settings}")
        rj.save(rbm_path, rbm)
        rj.save(ladder_path, history.ladder)
    rbm, tempering = rj.load(rbm_path), rj.trajectory_tempering(ladder=rj.load(ladder_path))

    pca = PCA(2, svd_solver="covariance_eigh").fit(train)
    clusters = KMeans(CLUSTERS, n_init=10, random_state=0).fit(pca.transform(train))
    start = train[clusters.labels_ == clusters.cluster_centers_[:, 0].argmax()][:CHAINS]
    tempered, seconds = timed_draws(keys[0], rbm, tempering, start, DRAWS)
    _, pilot_seconds = timed_draws(keys[1], rbm, rj.gibbs(num_sweeps=DRAWS), start, 1)
    gibbs = rj.gibbs(num_sweeps=round(seconds / pilot_seconds))
    plain, plain_seconds = timed_draws(keys[2], rbm, gibbs, start, DRAWS)
    panels = {
        "training rows": train,
        "test rows": test,
        f"trajectory tempering, {seconds:.0f} s": tempered[WARM_UP:].reshape(-1, train.shape[1]),
        f"Gibbs, {plain_seconds:.0f} s": plain[WARM_UP:].reshape(-1, train.shape[1]),
    }

    print("Each cluster's share, in percent, with its standard error")
    for name, rows in panels.items():
        members = 100 * np.eye(CLUSTERS)[clusters.predict(pca.transform(rows))]
        if name.endswith("rows"):
            members = members.reshape(-1, 2, CLUSTERS).mean(axis=1)  # people are independent
        else:
            members = members.reshape(-1, CHAINS, CLUSTERS).mean(axis=0)  # and so are chains
        shares = zip(members.mean(0), members.std(0, ddof=1) / len(members) ** 0.5, strict=True)
        print(f"{name:30}", *(f"{share:6.1f} +/- {error:.1f}" for share, error in shares))
    print(
        rj.diagnostics.check_samples(
            tempered[WARM_UP::33].reshape(-1, train.shape[1]), test, train=train
        )
    )
    draw_panels(panels, pca, clusters, options.out / "haplotypes.png")
    print(f"Wrote {options.out / 'haplotypes.png'}")


if __name__ == "__main__":
    main()
