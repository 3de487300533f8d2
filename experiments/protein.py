"""Learn a protein family from its alignment, predict contacts, and generate new sequences.

The alignment is FASTA, gzipped or not. Tables of distances and of scores have a pair of sites a
line, counted from 1, and the value in the last column. A second run reuses the model.
"""

import argparse
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from Bio import AlignIO
from matplotlib.figure import Figure

import rbmjax as rj

ALPHABET = "ACDEFGHIKLMNPQRSTVWY-"
AMBIGUOUS = "BJOUXZ"
SAME_CLUSTER = 0.8  # the share of sites in common
LEAST_SEPARATION, CONTACT_ANGSTROMS = 5, 8
HIDDEN, STEPS, RATE, PENALTY = 200, 5000, 1e-2, 0.2


def read_alignment(path: Path) -> np.ndarray:
    """One-hot rows, with NaN at ambiguous residues."""
    with np.lib.npyio.DataSource(None).open(str(path), "rt", encoding="utf-8-sig") as file:
        try:
            records = AlignIO.read(file, "fasta")
        except ValueError as error:
            raise SystemExit(f"{path} is not an alignment in UTF-8 FASTA: {error}") from error
    letters = np.array([list(str(record.seq).upper().replace(".", "-")) for record in records])
    if (unknown := np.argwhere(~np.isin(letters, list(ALPHABET + AMBIGUOUS)))).size:
        row, site = unknown[0].tolist()
        raise SystemExit(
            f"{records[row].id} has {letters[row][site]!s} at site {site + 1}, which is no amino "
            "acid. Write a gap as - and an unknown residue as X."
        )
    one_hot = (letters[..., None] == np.array(list(ALPHABET))).astype(np.float32)
    one_hot[~one_hot.any(axis=2)] = np.nan
    return one_hot.reshape(len(letters), -1)


def read_pairs(path: Path, length: int) -> np.ndarray:
    table, matrix = np.loadtxt(path, encoding="utf-8-sig"), np.full((length, length), np.nan)
    i, j = table[:, :2].T.astype(int) - 1
    matrix[i, j] = matrix[j, i] = table[:, -1]
    return matrix


def sequence_weights(rows: np.ndarray) -> np.ndarray:
    """One over the number of close relatives, since some species are sequenced over and over."""
    x, length = jnp.nan_to_num(rows), rows.shape[1] // len(ALPHABET)
    count = jax.jit(lambda some, x: jnp.sum(some @ x.T >= SAME_CLUSTER * length, axis=1))
    counts = np.concatenate([count(x[at : at + 1024], x) for at in range(0, len(x), 1024)])
    return 1 / np.maximum(counts, 1)


def train(key: jax.Array, rows: np.ndarray, weight: np.ndarray) -> rj.RBM:
    init_key, fit_key = jax.random.split(key)
    visible = rj.Categorical.init(rows.shape[1] // len(ALPHABET), len(ALPHABET))
    rbm = rj.init_rbm(init_key, visible, rj.DReLU.init(HIDDEN), data=rows, sample_weight=weight)
    trainer = rj.pcd(
        optax.adam(optax.cosine_decay_schedule(RATE, STEPS)),
        sampler=rj.gibbs(num_sweeps=3),
        num_chains=64,
        penalty=lambda rbm: PENALTY * rj.penalties.l1_squared(rbm),
    )
    return rj.fit(fit_key, rbm, rows, trainer=trainer, num_steps=STEPS, sample_weight=weight)[0]


def contact_scores(rbm: rj.RBM, rows: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The size of each pair's effective coupling, less what the two sites have with all others.

    The coupling is the mean second derivative of -F, which is W diag(Var[h | v]) W'.
    """
    field = jnp.nan_to_num(rows) @ rbm.weights
    _, variance = jax.jvp(rbm.hidden.mean, (field,), (jnp.ones_like(field),))
    w = np.reshape(rbm.weights, (-1, len(ALPHABET), rbm.hidden.size))
    w = (w - w.mean(axis=1, keepdims=True))[:, :-1]  # the zero-sum gauge, and no gaps
    couplings = np.tensordot(w * np.average(variance, 0, weight), w, (2, 2))
    sizes = np.sqrt(np.sum(couplings**2, axis=(1, 3))) * (1 - np.eye(len(w)))
    return sizes - np.outer(sizes.mean(axis=0), sizes.mean(axis=0)) / sizes.mean()


def best_pairs(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As many distant pairs as there are sites."""
    i, j = np.triu_indices(len(scores), LEAST_SEPARATION)
    best = np.argsort(-scores[i, j])[: len(scores)]
    return i[best], j[best]


def compare(scores: dict[str, np.ndarray], distances: np.ndarray, path: Path) -> None:
    is_contact, end = distances < CONTACT_ANGSTROMS, len(distances) + 0.5
    figure = Figure(figsize=(5 * len(scores), 5), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(scores), squeeze=False)[0], scores, strict=True):
        i, j = best_pairs(scores[name])
        title = f"{name}: {is_contact[i, j].sum()} of the top {len(i)} pairs are contacts"
        print(title)
        axes.imshow(is_contact, cmap="Greys", vmax=4, extent=(0.5, end, end, 0.5))
        axes.scatter(j + 1, i + 1, s=8, c=np.where(is_contact[i, j], "tab:blue", "tab:red"))
        axes.set(title=title, xlabel="site", ylabel="site")
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("alignment", type=Path)
    parser.add_argument("--distances", type=Path, help="in angstroms, to judge the scores")
    parser.add_argument("--scores", type=Path, help="another method's, to judge beside ours")
    parser.add_argument("--out", type=Path, help="a folder; by default runs/<the file's name>")
    options = parser.parse_args()
    out = options.out or Path("runs") / options.alignment.name
    rows = read_alignment(options.alignment)
    length = rows.shape[1] // len(ALPHABET)
    distances, theirs = (x and read_pairs(x, length) for x in (options.distances, options.scores))
    train_key, sample_key = jax.random.split(jax.random.key(0))

    out.mkdir(parents=True, exist_ok=True)
    if not (out / "weights.npy").exists():
        np.save(out / "weights.npy", sequence_weights(rows))
    weight = np.load(out / "weights.npy")
    print(f"{len(rows)} sequences of {length} sites, with a total weight of {weight.sum():.0f}")
    if not (out / "rbm.safetensors").exists():
        started = time.perf_counter()
        rj.save(out / "rbm.safetensors", train(train_key, rows, weight))
        print(f"trained in {time.perf_counter() - started:.0f} s")
    rbm = rj.load(out / "rbm.safetensors")

    scores = {"rbmjax": contact_scores(rbm, rows, weight)}
    i, j = np.triu_indices(length, 1)
    table = np.column_stack([i + 1, j + 1, scores["rbmjax"][i, j]])
    np.savetxt(out / "scores.txt", table, "%d %d %.5f")
    if distances is not None:
        scores |= {} if theirs is None else {"supplied": theirs}
        compare(scores, distances, out / "contacts.png")

    samples = np.asarray(rj.sample(sample_key, rbm, num_samples=100, num_steps=2000))
    nearest = (samples @ np.nan_to_num(rows).T).max(axis=1).mean() / length
    print(f"A generated sequence shares {nearest:.0%} of its sites with its nearest natural one")
    letters = np.array(list(ALPHABET))[samples.reshape(-1, length, len(ALPHABET)).argmax(axis=2)]
    entries = (f">generated_{n}\n{''.join(row)}\n" for n, row in enumerate(letters, 1))
    (out / "generated.fasta").write_text("".join(entries))
    print(f"Wrote to {out}")


if __name__ == "__main__":
    main()
