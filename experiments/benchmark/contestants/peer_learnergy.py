"""learnergy, without the scores that its fit works out. It has no PCD, so its updates are CD."""

import itertools
from collections.abc import Callable
from typing import Any

import torch
from learnergy.models.bernoulli import RBM, ConvRBM
from work import CD_1, PCD_1, PCD_10, SWEEP, Jobs, Work

from contestants.pytorch import DEVICE, about_package, awaited, tensor


def about() -> str:
    return about_package("learnergy")


def jobs(work: Work) -> Jobs:
    if work.categories > 1:
        return {}
    batches = tensor(work.batches())
    if work.filter_side:
        batches = batches.reshape(*batches.shape[:2], 1, *work.image_shape)
    sampler, _ = _learner(work, 1)

    def sweeps() -> None:
        v = batches[0]
        with torch.no_grad():
            for _ in range(work.steps(SWEEP)):
                _, v = sampler.visible_sampling(sampler.hidden_sampling(v)[1])

    def updates(task: str, num_sweeps: int) -> Callable[[], None]:
        _, update = _learner(work, num_sweeps)

        def run() -> None:
            for batch in itertools.islice(itertools.cycle(batches), work.steps(task)):
                update(batch)

        return run

    lengths = {CD_1: 1, PCD_1: 1, PCD_10: 10}
    return awaited({SWEEP: sweeps} | {task: updates(task, k) for task, k in lengths.items()})


def _learner(work: Work, num_sweeps: int) -> tuple[Any, Callable[[Any], None]]:
    """A model with the work's parameters, and the function that updates it on a batch."""
    a, b, weights = work.parameters()
    options = {"steps": num_sweeps, "learning_rate": work.rate, "use_gpu": DEVICE == "cuda"}
    if work.filter_side:
        rbm = ConvRBM(work.image_shape, weights.shape[:2], work.hidden, **options)
        weights = weights.transpose(3, 2, 0, 1)
    else:
        rbm = RBM(*weights.shape, **options)
    rbm.load_state_dict({"a": tensor(a), "b": tensor(b), "W": tensor(weights)})

    def update(batch: Any) -> None:
        with torch.no_grad():
            ends = rbm.gibbs_sampling(batch)[-1]
        rbm.optimizer.zero_grad()
        (rbm.energy(batch).mean() - rbm.energy(ends).mean()).backward()
        rbm.optimizer.step()

    return rbm, update
