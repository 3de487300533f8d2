import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import struct

import rbmjax as rj
from rbmjax.sampling import exchange
from tests import oracle
from tests.helpers import (
    KEY,
    assert_close,
    assert_frequencies,
    assert_mean,
    random_dbn,
    random_rbm,
    two_modes,
)


@pytest.mark.slow
@pytest.mark.parametrize(
    "sampler",
    [
        rj.gibbs(),
        rj.gibbs(num_sweeps=2, compute_dtype=jnp.bfloat16),
        rj.parallel_tempering(),
        rj.parallel_tempering(ladder=[0, 0.3, 0.6, 1], num_sweeps=2, compute_dtype=jnp.bfloat16),
        rj.trajectory_tempering(num_replicas=6),
    ],
    ids=["gibbs", "gibbs in bfloat16", "parallel", "parallel in bfloat16", "trajectory"],
)
@pytest.mark.oracle
def test_every_sampler_passes_the_public_check(sampler):
    distances = rj.testing.check_sampler(KEY, sampler, num_samples=2048, num_steps=100)
    assert len(distances) == 3
    assert max(distances.values()) < 0.06


def test_the_check_fails_when_swaps_use_a_scaled_free_energy(monkeypatch):
    def wrong_compare(rungs, v):
        _, fields = right_compare(rungs, v)
        visible, hidden = jax.tree.map(lambda stack: stack[-1], rungs.stacked[:2])
        t = jnp.linspace(0, 1, len(v))[:, None]
        model_fields = jax.vmap(lambda x: rungs.hidden_fields(x + 0 * v, 0)[-1])(v)
        log_f = hidden.cgf(model_fields) - visible.energy(v)
        step = jnp.diff(t, axis=0)
        return exchange.Comparison(step * log_f[:-1], -step * log_f[1:]), fields

    right_compare = exchange.compare
    monkeypatch.setattr(exchange, "compare", wrong_compare)
    # A size that no other test uses, since a compiled step would outlive the patch.
    with pytest.raises(AssertionError, match=r"two far modes.*total variation"):
        rj.testing.check_sampler(KEY, rj.parallel_tempering(num_replicas=9), num_samples=500)


@dataclasses.dataclass(frozen=True)
class Faulty:
    fault: str

    def init(self, key, rbm, v):
        return rj.gibbs().init(key, rbm, v)

    def step(self, key, rbm, state, *, clamp=None):
        moved, info = rj.gibbs().step(
            key, rbm, state, clamp=None if self.fault == "free" else clamp
        )
        return state if self.fault == "still" else moved, info


@pytest.mark.parametrize(("fault", "case"), [("still", "from one state"), ("free", "clamped cell")])
def test_the_check_finds_a_sampler_that_stands_still_or_ignores_the_clamp(fault, case):
    with pytest.raises(AssertionError, match=case):
        rj.testing.check_sampler(KEY, Faulty(fault), rbm=random_rbm(), num_samples=500)


def test_tempering_recovers_the_weights_of_modes_that_gibbs_cannot_leave():
    rbm, options = two_modes(), {"num_samples": 1000, "num_steps": 300, "start": np.zeros(10)}
    share = np.exp(oracle.log_marginal(rbm)) @ (oracle.states(10).mean(axis=1) > 0.5)
    assert 0.6 < share < 0.8
    assert (rj.sample(KEY, rbm, sampler=rj.gibbs(), **options).mean(axis=1) > 0.5).mean() < 0.01
    tempered = rj.sample(KEY, rbm, sampler=rj.parallel_tempering(), **options)
    assert_mean(tempered.mean(axis=1) > 0.5, share)


def run(sampler, rbm, num_chains, num_steps):
    state = sampler.init(KEY, rbm, jnp.zeros((num_chains, rbm.visible.size)))
    keys = jax.random.split(KEY, num_steps)
    return jax.lax.scan(lambda state, key: sampler.step(key, rbm, state), state, keys)[1]


@pytest.mark.oracle
def test_swap_rates_match_enumeration():
    rbm, ladder = random_rbm(), [0, 0.4, 1]
    logs = [oracle.log_marginal(jax.tree.map(lambda x, t=t: t * x, rbm)) for t in ladder]
    kept = [low[:, None] + high for low, high in itertools.pairwise(logs)]
    expected = [np.exp(np.minimum(pair, pair.T)).sum() for pair in kept]
    rates = run(rj.parallel_tempering(ladder=ladder), rbm, 2000, 220)["swap_rates"]
    assert_mean(rates[20::10], expected)


def test_with_every_swap_taken_a_state_arrives_every_second_step():
    flat = random_rbm(scale=0)
    trips = run(rj.parallel_tempering(num_replicas=5), flat, 3, 30)["round_trips"]
    assert not trips[:3].any()
    assert trips[10:].mean() == 0.5


@pytest.mark.slow
def test_a_tuned_ladder_evens_out_the_swap_rates():
    rbm = random_rbm(20, 20, scale=2)
    ladder = rj.tune_ladder(KEY, rbm, num_replicas=8)
    even, tuned = (
        run(sampler, rbm, 64, 300)["swap_rates"][100:].mean(axis=0)
        for sampler in (rj.parallel_tempering(num_replicas=8), rj.parallel_tempering(ladder=ladder))
    )
    assert np.ptp(tuned) < 0.1 < 0.5 < np.ptp(even)
    assert tuned.min() > even.min() + 0.1


def test_a_dbn_is_sampled_through_a_tempered_top():
    dbn = random_dbn((4, 3, 3))
    sampler = rj.parallel_tempering(num_replicas=3)
    rows = rj.dbn.sample(KEY, dbn, num_samples=4000, num_steps=50, sampler=sampler)
    assert_frequencies(rows, np.exp(oracle.dbn_log_prob(dbn)))


@pytest.mark.slow
def test_tempered_pcd_mends_the_weights_of_modes():
    rows = np.repeat(np.uint8([[0] * 10, [1] * 10]), [75, 25], axis=0)
    optimizer = optax.adam(optax.cosine_decay_schedule(1e-3, 2000))
    trainer = rj.pcd(optimizer, sampler=rj.parallel_tempering())
    rbm, history = rj.train(KEY, two_modes(), rows, trainer=trainer, num_steps=2000, batch_size=100)
    assert np.exp(oracle.log_marginal(rbm))[[0, -1]] == pytest.approx([0.75, 0.25], abs=0.03)
    assert history.metrics["sampler/swap_rates"].shape == (100, 9)
    assert history.ladder is None


def test_tempering_works_under_vmap_over_keys():
    def draw(key):
        sampler = rj.parallel_tempering(num_replicas=3)
        return rj.sample(key, random_rbm(), num_samples=5, num_steps=4, sampler=sampler)

    keys = jax.random.split(KEY, 2)
    assert_close(jax.vmap(draw)(keys), jnp.stack([draw(key) for key in keys]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ladder": [0, 0.6, 0.5, 1]}, "in rising order"),
        ({"ladder": [1, 0.5, 0]}, "in rising order"),
        ({"ladder": [0, 0.5]}, "up to exactly 1"),
        ({"ladder": [1]}, "two or more"),
        ({"ladder": [0, np.nan, 1]}, "in rising order"),
        ({"ladder": [0, 1], "num_replicas": 3}, "Pass only the ladder"),
        ({"num_replicas": 1}, "num_replicas is 1, but must be at least 2"),
        ({"num_sweeps": 0}, "num_sweeps is 0"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        rj.parallel_tempering(**options)


def test_no_chains_are_refused():
    with pytest.raises(ValueError, match="no rows"):
        rj.parallel_tempering().init(KEY, random_rbm(), np.zeros((0, 4)))
    with pytest.raises(ValueError, match="num_chains is 0"):
        rj.tune_ladder(KEY, random_rbm(), num_chains=0)


def test_a_sampler_that_is_a_flax_node_may_hold_static_values():
    class Wrapped(struct.PyTreeNode):
        inner: rj.Sampler

        def init(self, key, rbm, v):
            return self.inner.init(key, rbm, v)

        def step(self, key, rbm, state, *, clamp=None):
            return self.inner.step(key, rbm, state, clamp=clamp)

    wrapped, plain = (
        rj.sample(KEY, random_rbm(), num_samples=5, num_steps=2, sampler=sampler)
        for sampler in (Wrapped(rj.gibbs()), rj.gibbs())
    )
    assert_close(wrapped, plain)
