"""Learn a protein family from its alignment, predict contacts, and generate new sequences.

Tables of distances and of scores have a pair of sites a line, counted from 1, and the value in the
last column. A second run reuses the model.
"""

import argparse
import time
from pathlib import Path

import jax
import numpy as np
import optax
from matplotlib.figure import Figure

import rbmjax as rj

CONTACT_ANGSTROMS = 8
HIDDEN, STEPS, RATE, PENALTY = 200, 5000, 1e-2, 0.2


def read_pairs(path: Path, length: int) -> np.ndarray:
    table, matrix = np.loadtxt(path, encoding="utf-8-sig"), np.full((length, length), np.nan)
    i, j = table[:, :2].T.astype(int) - 1
    matrix[i, j] = matrix[j, i] = table[:, -1]
    return matrix


def train(key: jax.Array, visible: rj.Units, rows: np.ndarray, weight: np.ndarray) -> rj.RBM:
    init_key, fit_key = jax.random.split(key)
    rbm = rj.init_rbm(init_key, visible, rj.DReLU.init(HIDDEN), data=rows, sample_weight=weight)
    trainer = rj.pcd(
        optax.adam(optax.cosine_decay_schedule(RATE, STEPS)),
        sampler=rj.gibbs(num_sweeps=3),
        num_chains=64,
        penalty=lambda rbm: PENALTY * rj.penalties.l1_squared(rbm),
    )
    return rj.fit(fit_key, rbm, rows, trainer=trainer, num_steps=STEPS, sample_weight=weight)[0]


def compare(scores: dict[str, np.ndarray], distances: np.ndarray, path: Path) -> None:
    figure = Figure(figsize=(5 * len(scores), 5), layout="constrained")
    for ax, name in zip(figure.subplots(1, len(scores), squeeze=False)[0], scores, strict=True):
        rj.plot.contacts(scores[name], truth=distances < CONTACT_ANGSTROMS, ax=ax)
        print(ax.set_title(f"{name}: {ax.get_title()}").get_text())
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("alignment", type=Path, help="FASTA, A2M, A3M or Stockholm")
    parser.add_argument("--distances", type=Path, help="in angstroms, to judge the scores")
    parser.add_argument("--scores", type=Path, help="another method's, to judge beside ours")
    parser.add_argument("--out", type=Path, help="a folder; by default runs/<the file's name>")
    options = parser.parse_args()
    out = options.out or Path("runs") / options.alignment.name
    try:
        family = rj.alignments.read(options.alignment)
    except (ValueError, OSError) as error:
        raise SystemExit(error) from error
    rows, length = family.rows, len(family.units.bias)
    distances, theirs = (x and read_pairs(x, length) for x in (options.distances, options.scores))
    train_key, sample_key = jax.random.split(jax.random.key(0))

    out.mkdir(parents=True, exist_ok=True)
    if not (out / "weights.npy").exists():
        np.save(out / "weights.npy", family.sequence_weights())
    weight = np.load(out / "weights.npy")
    print(f"{len(rows)} sequences of {length} sites, with a total weight of {weight.sum():.0f}")
    if not (out / "rbm.safetensors").exists():
        started = time.perf_counter()
        rj.save(out / "rbm.safetensors", train(train_key, family.units, rows, weight))
        print(f"trained in {time.perf_counter() - started:.0f} s")
    rbm = rj.load(out / "rbm.safetensors")

    couplings = rj.effective_couplings(rbm, rows, sample_weight=weight)
    scores = {"rbmjax": np.asarray(rj.contact_scores(couplings, family.units, gap=-1))}
    i, j = np.triu_indices(length, 1)
    table = np.column_stack([i + 1, j + 1, scores["rbmjax"][i, j]])
    np.savetxt(out / "scores.txt", table, "%d %d %.5f")
    if distances is not None:
        scores |= {} if theirs is None else {"supplied": theirs}
        compare(scores, distances, out / "contacts.png")

    samples = np.asarray(rj.sample(sample_key, rbm, num_samples=100, num_steps=2000))
    nearest = (samples @ np.nan_to_num(rows).T).max(axis=1).mean() / length
    print(f"A generated sequence shares {nearest:.0%} of its sites with its nearest natural one")
    names = [f"generated_{number}" for number in range(1, len(samples) + 1)]
    family.with_rows(samples, names).write(out / "generated.fasta")
    print(f"Wrote to {out}")


if __name__ == "__main__":
    main()
