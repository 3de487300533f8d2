"""Variational Monte Carlo on the critical transverse-field Ising ring, beside NetKet.

Each contestant runs until its energy is within 1e-4 of the exact one, as a share of that: the mean
over the last 20 steps, with two standard errors added. The clock includes compilation.
"""

import argparse
import itertools
import time
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

NUM_SAMPLES, WINDOW, TARGET, MOST_SECONDS = 1024, 20, 1e-4, 300
LONGEST_STEP = 0.1


def clipped_sgd(rate: float) -> optax.GradientTransformation:
    """Near zero weights the Fisher matrix is tiny, and a full step would overshoot."""
    return optax.chain(optax.sgd(rate), optax.clip_by_global_norm(LONGEST_STEP))


def ours(size: int, options: argparse.Namespace) -> Iterator[float]:
    """The wave function is sqrt(p), so a filter here is worth half of one of NetKet's."""
    import rbmjax as rj

    key, shifts = jax.random.key(options.seed), [np.roll(np.arange(size), k) for k in range(size)]
    hidden = rj.Spin.init(options.filters * size)
    rbm = rj.init_rbm(key, rj.Spin.init(size), hidden, symmetries=shifts)
    sampler, optimizer = rj.gibbs(num_sweeps=5), clipped_sgd(options.rate)

    @jax.jit
    def step(key: jax.Array, rbm: rj.RBM, chains: Any) -> tuple[rj.RBM, Any, jax.Array]:
        chains, _ = sampler.step(key, rbm, chains)
        flips = jnp.exp(rj.mutation_effects(rbm, chains.v).sum(axis=-1) / 2)
        local = -jnp.sum(chains.v * jnp.roll(chains.v, 1, axis=1) + flips, axis=1)
        slope = jax.grad(lambda x: jnp.mean((local.mean() - local) * rj.free_energy(x, chains.v)))
        direction = rj.natural_gradient(
            rbm, chains.v, slope(rbm), damping=4 * options.damping, tolerance=1e-2
        )
        steps, _ = optimizer.update(optax.tree.scale(4, direction), optimizer.init(rbm))
        return optax.apply_updates(rbm, steps), chains, local.mean()

    start = np.random.default_rng(options.seed).choice([-1.0, 1.0], (NUM_SAMPLES, size))
    chains = sampler.init(key, rbm, jnp.asarray(start))
    for key in jax.random.split(jax.random.key(options.seed + 1), 10_000):
        rbm, chains, energy = step(key, rbm, chains)
        yield float(energy)


def netket(size: int, options: argparse.Namespace) -> Iterator[float]:
    import netket as nk

    ring = nk.graph.Chain(size)
    space = nk.hilbert.Spin(1 / 2, size)
    model = nk.models.RBMSymm(symmetries=ring.translation_group(), alpha=options.filters)
    seeds = {"seed": options.seed, "sampler_seed": options.seed}
    sampler = nk.sampler.MetropolisLocal(space, n_chains=NUM_SAMPLES)
    state = nk.vqs.MCState(sampler, model, n_samples=NUM_SAMPLES, n_discard_per_chain=0, **seeds)
    driver = nk.driver.VMC_SR(
        nk.operator.IsingJax(space, ring, h=1.0, J=-1.0),
        clipped_sgd(options.rate),
        diag_shift=options.damping,
        variational_state=state,
    )
    while True:  # what its `run` does, without the callbacks
        driver.reset_step()
        energy, direction = driver.compute_loss_and_update()
        driver.update_parameters(direction)
        yield float(energy.mean.real)


def race(size: int, options: argparse.Namespace) -> None:
    __import__("rbmjax" if options.contestant == "ours" else "netket")  # off the clock
    exact, started = -2 / np.sin(np.pi / (2 * size)), time.perf_counter()
    errors: list[float] = []
    energies = {"ours": ours, "netket": netket}[options.contestant](size, options)
    for count, energy in zip(itertools.count(1), energies):
        errors = [*errors[1 - WINDOW :], 1 - energy / exact]
        error, stderr = np.mean(errors), np.std(errors) / np.sqrt(WINDOW - 1)
        seconds = time.perf_counter() - started
        if abs(error) + 2 * stderr < TARGET or not seconds < options.seconds or np.isnan(error):
            print(
                f"{options.contestant}, {size} sites: {error:.1e} +/- {stderr:.0e} after {count} "
                f"steps and {seconds:.1f} s",
                flush=True,
            )
            return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("contestant", choices=["ours", "netket"])
    parser.add_argument("--sites", type=int, default=40)
    parser.add_argument("--filters", type=int, default=4)
    parser.add_argument("--rate", type=float, default=0.05)
    parser.add_argument("--damping", type=float, default=1e-3)
    parser.add_argument("--seconds", type=float, default=MOST_SECONDS, help="after which it stops")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    race(options.sites, options)


if __name__ == "__main__":
    main()
