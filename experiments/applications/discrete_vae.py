"""A VAE with binary codes on binarized MNIST: an RBM prior against a factorial one, at equal time.

The networks are the same. The score is the importance-weighted bound, at true binary codes.
"""

import time

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

import rbmjax as rj
from experiments.recipe import Run
from rbmjax.nn import nnx

CODES, WIDTH, BATCH_SIZE, RATE, TEMPERATURE = 100, 200, 100, 3e-3, 0.4
SECONDS, STEPS_AT_ONCE, NUM_DRAWS, ROWS_TO_SCORE = 60, 50, 200, 2000


class VAE(nnx.Module):
    def __init__(self, key: Array, mean: np.ndarray, has_rbm: bool) -> None:
        def network(inputs: int, outputs: int) -> nnx.Module:
            layers = nnx.Linear(inputs, WIDTH, rngs=rngs), nnx.Linear(WIDTH, outputs, rngs=rngs)
            return nnx.Sequential(layers[0], nnx.tanh, layers[1])

        rngs, self.mean = nnx.Rngs(key), nnx.Variable(jnp.asarray(mean).clip(1e-3, 1 - 1e-3))
        self.encoder, self.decoder = network(len(mean), CODES), network(CODES, len(mean))
        # Spins are centered, which a prior trains better on. With no edges, they are independent.
        spins, edges = rj.Spin.init(CODES), None if has_rbm else np.zeros((0, 2), int)
        rbm = rj.init_rbm(rngs(), spins, spins if has_rbm else 1, edges=edges)
        self.prior = rj.nn.Prior(rngs(), rbm, num_chains=BATCH_SIZE if has_rbm else 1)
        self.has_rbm = has_rbm

    def encode(self, key: Array, x: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
        """The codes' logits, and those plus logistic noise, whose signs are a draw from q."""
        logits = self.encoder(x - self.mean[...])
        return logits, logits + jax.random.logistic(key, shape)

    def log_likelihood(self, x: Array, z: Array) -> Array:
        logits = self.decoder(z) + jax.scipy.special.logit(self.mean[...])
        return -optax.sigmoid_binary_cross_entropy(logits, x).sum(axis=-1)

    def loss(self, key: Array, x: Array) -> Array:
        chain_key, code_key = jax.random.split(key)
        logits, noisy = self.encode(code_key, x, (len(x), CODES))
        relaxed = jnp.tanh(noisy / TEMPERATURE / 2)
        z = relaxed + jax.lax.stop_gradient(jnp.sign(noisy) - relaxed)  # straight through
        if self.has_rbm:
            self.prior.update_chains(chain_key, num_steps=5)
            log_prior = self.prior.log_prob(z)
        else:
            rbm = self.prior.rbm
            log_prior = -rj.free_energy(rbm, z) - rj.exact_log_partition(rbm)
        entropy = optax.sigmoid_binary_cross_entropy(logits, nnx.sigmoid(logits)).sum(axis=-1)
        return -jnp.mean(self.log_likelihood(x, z) + log_prior + entropy)

    def log_weight(self, key: Array, x: Array) -> Array:
        """The importance-weighted bound on log p(x) + log Z, for one row."""
        logits, noisy = self.encode(key, x, (NUM_DRAWS, CODES))
        z = jnp.where(noisy > 0, 1.0, -1.0)
        log_q = jax.nn.log_sigmoid(z * logits).sum(axis=-1)
        log_f = self.log_likelihood(x, z) - rj.free_energy(self.prior.rbm, z)
        return jax.nn.logsumexp(log_f - log_q, b=1 / NUM_DRAWS)


def trained(key: Array, vae: VAE, rows: Array) -> VAE:
    """For `SECONDS` after compiling, with a rate that falls to 0 by then."""
    graph, *parts = nnx.split(vae, nnx.Param, ...)
    params, rest = parts
    adam = optax.scale_by_adam()

    @jax.jit
    def some_steps(key: Array, state: tuple, rows: Array, rate: float) -> tuple:
        def step(state: tuple, keys: Array) -> tuple[tuple, None]:
            params, rest, moments = state
            vae = nnx.merge(graph, params, rest, copy=True)
            x = jax.random.choice(keys[0], rows, (BATCH_SIZE,)).astype(jnp.float32)
            steps, moments = adam.update(nnx.grad(VAE.loss)(vae, keys[1], x), moments)
            return (
                optax.tree.add_scale(params, -rate, steps),
                nnx.state(vae, nnx.Not(nnx.Param)),
                moments,
            ), None

        return jax.lax.scan(step, state, jax.random.split(key, (STEPS_AT_ONCE, 2)))[0]

    state = jax.block_until_ready(some_steps(key, (params, rest, adam.init(params)), rows, 0.0))
    started, count = time.perf_counter(), 0
    while (share := (time.perf_counter() - started) / SECONDS) < 1:
        count += STEPS_AT_ONCE
        state = some_steps(jax.random.fold_in(key, count), state, rows, RATE * (1 - share))
        jax.block_until_ready(state)
    print(f"{count} steps in {SECONDS} s")
    return nnx.merge(graph, *state[:2])


def main() -> None:
    run, data = Run(__doc__), rj.datasets.binarized_mnist()
    rows = np.random.default_rng(0).permutation(getattr(data, run.split))[:ROWS_TO_SCORE]
    scores = {}
    for name in ("factorial", "RBM"):
        start = VAE(run.key(), data.train.mean(axis=0, dtype=np.float32), has_rbm=name == "RBM")
        vae = trained(run.key(), start, jnp.asarray(data.train))
        keys = jax.random.split(run.key(), len(rows))
        log_f = jax.lax.map(lambda pair, vae=vae: vae.log_weight(*pair), (keys, np.float32(rows)))
        report = rj.evaluate(run.key(), vae.prior.rbm, vae.prior.chains[...], two_sided=True)
        scores[name] = np.asarray(log_f) - report.log_z + report.cautious - report.log_likelihood
        print(
            f"{name}: {scores[name].mean():.2f}, with log Z +/- {report.stderr:.2f}",
            report.warnings,
        )
    gains = scores["RBM"] - scores["factorial"]
    print(f"the RBM gains {gains.mean():.2f} +/- {gains.std() / np.sqrt(len(gains)):.2f} nats")


if __name__ == "__main__":
    main()
