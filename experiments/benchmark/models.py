"""The trained models that the benchmark times, each saved with some of its rows."""

import os
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from work import BATCHES, MNIST, PROTEIN, ROWS, SPARSE, Work

import rbmjax as rj

sys.path.append(str(Path(__file__).parents[2]))
from experiments.recipe import annealed

_TRAINING_STEPS = 3000
_SPARSE_BIAS = -3.5  # for units that are on 3% of the time, as the penalty asks
_FILES = {
    MNIST: "published/mnist_cd25_500_hidden.npz",
    PROTEIN: "proteins/pf00072_train.fasta.gz",
}


def prepare(work: Work) -> bool:
    """Write the model's file if it is missing, and say whether the work can be timed."""
    if work.trained_on is None or work.file.exists():
        return True
    source = Path(os.environ.get("RBMJAX_DATA", ""), _FILES.get(work, ""))
    if not source.exists():
        print(f"skipping {work.name}: RBMJAX_DATA has no {_FILES[work]}", file=sys.stderr)
        return False

    if work == PROTEIN:
        rows = rj.alignments.read(source).rows
        rows = rows[~np.isnan(rows).any(axis=1)]
    else:
        rows = rj.datasets.binarized_mnist().train
    parameters = dict(np.load(source)) if work == MNIST else _trained(work, rows)
    some = np.random.default_rng(0).choice(rows, (BATCHES, ROWS), replace=False)
    work.file.parent.mkdir(parents=True, exist_ok=True)
    np.savez(work.file, batches=some, **parameters)
    return True


def _trained(work: Work, rows: np.ndarray) -> dict[str, np.ndarray]:
    print(f"training {work.name}", file=sys.stderr, flush=True)
    init_key, fit_key = jax.random.split(jax.random.key(0))
    sites = work.visible // work.categories
    visible = rj.Categorical.init(sites, work.categories) if work == PROTEIN else sites
    rbm = rj.init_rbm(init_key, visible, work.hidden, data=rows)
    trainer = None
    if work in (SPARSE, PROTEIN):  # fit would temper the protein, and take far longer
        settings = {"rate": 0.16 / work.hidden**0.5, "decay": 1e-4, "sparsity": work == SPARSE}
        trainer = annealed(rj.pcd, _TRAINING_STEPS, num_sweeps=5, **settings)
    if work == SPARSE:
        rbm = rbm.replace(hidden=rj.Bernoulli(jnp.full(work.hidden, _SPARSE_BIAS)))
    rbm, _ = rj.fit(fit_key, rbm, rows, trainer=trainer, num_steps=_TRAINING_STEPS)
    arrays = jax.tree.leaves(rbm)
    return dict(
        zip(("visible_bias", "hidden_bias", "weights"), map(np.asarray, arrays), strict=True)
    )
