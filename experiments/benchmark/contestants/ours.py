"""rbmjax, through its public functions."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import optax
from work import AIS, CD_1, EXACT, PCD_1, PCD_10, SWEEP, Jobs, Work

import rbmjax as rj


def about() -> str:
    return f"jax {jax.__version__} on {jax.devices()[0].device_kind}, {rj.backend()}"


def jobs(work: Work, dtype: str = "float32") -> Jobs:
    rbm, rows = _model(work), work.rows
    key, data = jax.random.key(0), jax.device_put(work.batches().reshape(-1, work.visible))
    gibbs = functools.partial(rj.gibbs, compute_dtype=dtype)

    def job(function: Callable[..., Any], *arguments: Any, **options: Any) -> Callable[[], Any]:
        return lambda: jax.block_until_ready(function(*arguments, **options))

    def updates(task: str, num_sweeps: int) -> Callable[[], Any]:
        sampler = gibbs(num_sweeps=num_sweeps)
        trainer = rj.pcd(optax.sgd(work.rate), sampler=sampler, num_chains=rows, centered=False)
        if task == CD_1:
            trainer = rj.cd(optax.sgd(work.rate), sampler=sampler, centered=False)
        counts = {"num_steps": work.steps(task), "every": work.steps(task), "batch_size": rows}
        return job(rj.train, key, rbm, data, trainer=trainer, **counts)

    chains = {"num_samples": rows, "num_steps": work.steps(SWEEP), "start": data[:rows]}
    moves = {
        SWEEP: job(rj.sample, key, rbm, sampler=gibbs(), **chains),
        CD_1: updates(CD_1, 1),
        PCD_1: updates(PCD_1, 1),
        PCD_10: updates(PCD_10, 10),
    }
    likelihoods = {
        AIS: job(rj.ais, key, rbm, num_chains=rows, num_steps=work.steps(AIS), data=data[:rows]),
        EXACT: job(rj.exact_log_partition, rbm),
    }
    return moves | likelihoods if dtype == "float32" else moves


def _model(work: Work) -> rj.RBM:
    *biases, weights = arrays = jax.device_put(work.parameters())
    if work.filter_side:
        shape, key = (*work.image_shape, 1), jax.random.key(0)
        like = rj.init_conv_rbm(key, shape, num_maps=work.hidden, filter_shape=weights.shape[:2])
        return jax.tree.unflatten(jax.tree.structure(like), arrays)
    visible = rj.Bernoulli if work.categories == 1 else rj.Categorical
    return rj.RBM(visible(biases[0]), rj.Bernoulli(biases[1]), weights)
