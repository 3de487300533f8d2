"""Whether a sampler mixes on a model."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from rbmjax._core.checks import check_count
from rbmjax._core.linalg import precise_matmul
from rbmjax._core.memory import check_chains_fit, check_steps_fit
from rbmjax._core.printing import as_lines, warn_all
from rbmjax.data.arguments import compiled
from rbmjax.data.arrays import ArrayInput, check_finite_model
from rbmjax.data.support import checked_table
from rbmjax.diagnostics.traces import autocorrelation_time, r_hat
from rbmjax.kernels.keys import split
from rbmjax.likelihood.starts import scattered
from rbmjax.rbm.energies import free_energy
from rbmjax.rbm.model import RBM, check_rbm
from rbmjax.rbm.rescaling import leading_directions
from rbmjax.sampling.gibbs import sampler_or_gibbs
from rbmjax.sampling.protocol import Sampler
from rbmjax.units.scaling import Scaling

_DIRECTIONS = 8
_MOST_R_HAT = 1.05  # passed once a quarter of the run is some ten autocorrelation times


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class ChainReport:
    """How well chains mixed, by the worst of the traced quantities.

    Attributes:
        r_hat: Near 1 if the chains forgot their starts.
        autocorrelation_time: Steps for one independent draw; a lower limit if R-hat is high.
        swap_rates: For a tempered sampler, one for each pair of rungs from the hot end up.
        round_trips: For a tempered sampler, the states that each chain got from the hot end.
        warnings: Reasons to distrust the sampler on this model, in plain words.
    """

    r_hat: float
    autocorrelation_time: float
    swap_rates: Array | None
    round_trips: float | None
    warnings: tuple[str, ...]

    def __repr__(self) -> str:
        facts = {
            "R-hat": f"{self.r_hat:.3f}",
            "autocorrelation": f"{self.autocorrelation_time:.1f} steps",
        }
        if self.swap_rates is not None:
            facts["swap rates"] = " ".join(f"{rate:.2f}" for rate in self.swap_rates.tolist())
        if self.round_trips is not None:
            facts["round trips"] = f"{self.round_trips:.1f} a chain"
        return as_lines(facts, self.warnings)


def check_chains(
    key: Array,
    rbm: RBM,
    *,
    sampler: Sampler | None = None,
    num_chains: int = 48,
    num_steps: int = 2000,
    data: ArrayInput = None,
) -> ChainReport:
    """Run chains from scattered starts, and warn if they do not come to agree.

    The second half of the run is traced in the free energy and along the weights' eight strongest
    directions, where modes lie furthest apart. For a DBN, pass its top RBM.

    Args:
        key: A random key.
        rbm: The model.
        sampler: By default one Gibbs sweep a step.
        num_chains: Independent chains.
        num_steps: Steps of `sampler` that each takes.
        data: `(rows, visible)`. A third of the chains start at these rows, which helps to find
            narrow modes.

    Returns:
        A `ChainReport`.

    Examples:
        >>> rj.diagnostics.check_chains(key, rj.init_rbm(key, 3, 2), num_steps=200).warnings
        ()
    """
    check_rbm(rbm)
    check_finite_model(rbm)
    check_count("num_chains", num_chains, least=3)
    check_chains_fit("num_chains", num_chains, rbm)
    check_steps_fit("num_steps", num_steps, least=8, width=int(num_chains) * _DIRECTIONS)
    if data is not None:
        data = checked_table("data", data, rbm.visible, means=True, missing=True)[:]
    trace, info = _trace(key, rbm, data, sampler_or_gibbs(sampler), num_chains, num_steps)
    worst = float(r_hat(trace).max())
    trips = float(info["round_trips"].sum()) if "round_trips" in info else None
    return ChainReport(
        r_hat=worst,
        autocorrelation_time=float(autocorrelation_time(trace).max()),
        swap_rates=info["swap_rates"].mean(axis=0) if "swap_rates" in info else None,
        round_trips=trips,
        warnings=warn_all(_problems(worst, trips, num_steps)),
    )


@compiled("sampler", "num_chains", "num_steps")
def _trace(
    key: Array, rbm: RBM, data: Array | None, sampler: Sampler, num_chains: int, num_steps: int
) -> tuple[Array, dict[str, Array]]:
    start_key, init_key, step_key = split(key, 3)
    directions, _ = leading_directions(rbm, _DIRECTIONS)
    standardize = Scaling.of(rbm.visible).standardize

    def step(state: Any, key: Array) -> tuple[Any, tuple[Array, dict[str, Array]]]:
        state, info = sampler.step(key, rbm, state)
        traced = free_energy(rbm, state.v), precise_matmul(standardize(state.v), directions)
        return state, (jnp.column_stack(traced), info)

    starts = _starts(start_key, rbm, data, num_chains)
    state = sampler.init(init_key, rbm, starts)
    _, records = lax.scan(step, state, split(step_key, num_steps))
    return jax.tree.map(lambda record: record[num_steps // 2 :], records)


def _starts(key: Array, rbm: RBM, data: Array | None, count: int) -> Array:
    """Scattered as in the annealer's search for modes, but with every third at a row of data."""
    scatter_key, row_key = split(key)
    starts = scattered(scatter_key, rbm, count)
    if data is None:
        return starts
    rows = jax.random.choice(row_key, data, (count,)).astype(starts.dtype)
    return jnp.where((jnp.arange(count)[:, None] % 3 == 2) & ~jnp.isnan(rows), rows, starts)


def _problems(worst_r_hat: float, round_trips: float | None, num_steps: int) -> Iterator[str]:
    if not worst_r_hat <= _MOST_R_HAT:
        advice = "use a tempered sampler" if round_trips is None else "use a finer ladder"
        yield (
            f"The chains have not mixed: after {num_steps} steps they still depend on where they "
            f"started (R-hat {worst_r_hat:.2f}, above {_MOST_R_HAT}), so samples may give the "
            f"modes the wrong weights. Run more steps, or {advice}."
        )
    elif round_trips is not None and round_trips < 1:
        yield (
            f"A chain got only {round_trips:.1f} states from the hot end of the ladder, so "
            "tempering has done little. Add replicas where the swap rate is lowest."
        )
