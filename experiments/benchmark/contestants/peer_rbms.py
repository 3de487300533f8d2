"""rbms, without the logging and saving of its training loop, and with autograd off."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from rbms.bernoulli_bernoulli.classes import BBRBM
from rbms.partition_function.ais import compute_partition_function_ais
from rbms.partition_function.exact import compute_partition_function
from rbms.potts_bernoulli.classes import PBRBM
from work import AIS, EXACT, PCD_1, PCD_10, RATE, ROWS, SWEEP, Jobs, Work

from contestants.pytorch import DEVICE, about_package, awaited, tensor

# Its exact sum takes any states. On a CPU, blocks that stay in the cache are far faster than all.
_STATES_AT_ONCE = 256 if DEVICE == "cpu" else 2**16

torch.set_grad_enabled(False)


def about() -> str:
    return about_package("rbms")


def jobs(work: Work) -> Jobs:
    batches = tensor(work.batches())
    if work.categories > 1:  # it takes codes, not one-hots
        batches = batches.unflatten(-1, (-1, work.categories)).argmax(-1).float()
    rbm = _model(work.parameters())
    chains = rbm.init_chains(work.rows, start_v=batches[0])

    def updates(task: str, num_sweeps: int) -> Callable[[], None]:
        _, update = learner(work.parameters(), RATE, num_sweeps, centered=False, rows=work.rows)

        def run() -> None:
            for batch in itertools.islice(itertools.cycle(batches), work.steps(task)):
                update(batch)

        return run

    @functools.cache
    def hidden_states() -> Any:
        counts = np.arange(2**work.hidden, dtype="<u4").view(np.uint8).reshape(-1, 4)
        bits = np.unpackbits(counts, axis=1, count=work.hidden, bitorder="little")
        return tensor(bits.astype(np.float32))

    def exact() -> float:
        blocks = hidden_states().split(_STATES_AT_ONCE)
        return np.logaddexp.reduce([compute_partition_function(rbm, block) for block in blocks])

    return awaited(
        {
            SWEEP: lambda: rbm.sample_state(chains, work.steps(SWEEP)),
            PCD_1: updates(PCD_1, 1),
            PCD_10: updates(PCD_10, 10),
            AIS: lambda: compute_partition_function_ais(work.rows, work.steps(AIS) + 1, rbm),
            EXACT: exact,
        }
    )


def learner(
    parameters: tuple[np.ndarray, ...],
    rate: float,
    num_sweeps: int,
    *,
    centered: bool,
    rows: int = ROWS,
) -> tuple[Any, Callable[[Any], None]]:
    """A model with these parameters, and the function that updates it on a batch."""
    rbm = _model(parameters)
    optimizer = torch.optim.SGD(rbm.parameters(), rate, maximize=True)
    chains = rbm.init_chains(rows)

    def update(batch: Any) -> None:
        chains.update(rbm.sample_state(chains, num_sweeps))
        rbm.compute_gradient(rbm.init_chains(rows, start_v=batch), chains, centered=centered)
        optimizer.step()

    return rbm, update


def _model(parameters: tuple[np.ndarray, ...]) -> Any:
    visible_bias, hidden_bias, weights = map(tensor, parameters)
    if visible_bias.ndim == 2:
        return PBRBM(weights.unflatten(0, visible_bias.shape), visible_bias, hidden_bias)
    return BBRBM(weights, visible_bias, hidden_bias)
