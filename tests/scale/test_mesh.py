"""Four virtual devices give what one does, and say no more to each other than they must."""

import math
import re
from typing import NamedTuple

import jax
import numpy as np
import optax
import pytest
import scipy.sparse
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import rbmjax as rj
from rbmjax._core.mesh import takes_mesh
from rbmjax.data import source as _source
from tests.helpers import KEY, assert_close, clustered_rows, interrupted_after, random_rbm

DEVICES = jax.devices("cpu")
ROWS = jax.make_mesh((4,), ("data",), devices=DEVICES)  # with JAX's default of explicit axes
GRID = Mesh(np.reshape(DEVICES, (2, 2)), ("data", "model"))
DATA = clustered_rows(201)
RBM, DBN = rj.init_rbm(KEY, 6, 4, data=DATA), rj.init_dbn(KEY, (6, 4, 2), data=DATA)
TRAINER = rj.pcd(optax.sgd(0.1, momentum=0.5), num_chains=24)
SHORT = {"trainer": TRAINER, "num_steps": 40, "batch_size": 16}
HOLED = np.where(np.random.default_rng(0).random(DATA.shape) < 0.1, np.nan, DATA)

tempered = rj.pcd(optax.sgd(0.1), sampler=rj.trajectory_tempering(num_replicas=3), num_chains=8)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mesh", "options"),
    [
        (ROWS, {}),
        (Mesh(DEVICES[1:], "three"), {"sample_weight": np.arange(201)}),
        (GRID, {"trainer": tempered}),
        (GRID, {"trainer": None, "valid": DATA[:50]}),
        (GRID, {"model": DBN, "data": HOLED}),
        (GRID, {"model": rj.init_dbm(KEY, (6, 4, 2), data=DATA)}),
        (GRID, {"model": rj.dbn.untie(rj.dbn.add_labels(DBN, 2)), "labels": DATA[:, 0]}),
        (GRID, {"model": rj.init_rbm(KEY, rj.Gaussian.init(6), 4)}),
    ],
    ids=["rows", "uneven", "ladder", "default", "stack", "DBM", "up-down", "real"],
)
@pytest.mark.filterwarnings("ignore:Training ended worse")
def test_a_fit_on_a_mesh_matches_one_device(mesh, options, monkeypatch):
    call = {"model": RBM, "data": DATA} | SHORT | options
    expected, history = rj.fit(KEY, **call)
    monkeypatch.setattr(_source, "_MOST_BYTES_TO_COPY", 0 if options else math.inf)
    found, ours = rj.fit(KEY, **call, mesh=mesh)
    assert_close(found, expected, atol=2e-4)
    assert_close(ours.metrics, history.metrics, atol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("mesh", [GRID, Mesh(DEVICES[1:], "three")], ids=["grid", "uneven"])
def test_sparse_rows_on_a_mesh_match_dense_ones_on_one_device(mesh):
    found, _ = rj.fit(KEY, RBM, scipy.sparse.csr_array(HOLED), **SHORT, mesh=mesh)
    assert_close(found, rj.fit(KEY, RBM, HOLED, **SHORT)[0], atol=2e-4)


def test_each_device_gets_its_own_sparse_rows_and_scatters_them_alone():
    rows = np.arange(48).reshape(3, 16)

    @takes_mesh
    def scatter(mesh: Mesh | None = None):
        window = _source.Source(scipy.sparse.csr_array(DATA)).sparse_window(rows)
        program = jax.jit(lambda window: window.batch(1)).lower(window).compile()
        return window, program(window), program.as_text()

    window, batch, text = scatter(mesh=ROWS)
    assert_close(batch, DATA[rows[1]], atol=0)
    sent = [int(shard.data.sum()) for shard in window.values.addressable_shards]
    assert sent == [DATA[own].sum() for own in np.split(rows, 4, axis=1)]
    assert not re.search("all-reduce|all-gather|all-to-all|collective-permute", text)


@pytest.mark.slow
def test_a_second_axis_splits_the_weights_from_the_start():
    rbm = rj.init_rbm(KEY, 6, 4, data=DATA, mesh=GRID)
    assert_close(rbm, RBM)
    trained, history = rj.train(KEY, rbm, DATA, **SHORT, mesh=GRID)
    assert_close(trained, rj.train(KEY, RBM, DATA, **SHORT)[0])
    state = history.state.trainer
    for weights in (rbm.weights, trained.weights, state.optimizer[0].trace.weights):
        assert weights.addressable_shards[0].data.shape == (6, 2)
    assert state.chains.v.addressable_shards[0].data.shape == (12, 6)


@pytest.mark.slow
@pytest.mark.parametrize("mesh", [ROWS, GRID], ids=["rows", "grid"])
@pytest.mark.filterwarnings("ignore:AIS")
def test_samples_and_likelihoods_match_one_device(mesh):
    rbm, counts = random_rbm(6, 4), {"num_chains": 16, "num_steps": 30}
    # Arrays that the user has placed: on one device, and along an explicit axis.
    placed = jax.device_put(rbm, DEVICES[2])
    start = jax.device_put(DATA[:16], NamedSharding(ROWS, PartitionSpec("data")))
    options = {"num_samples": 16, "num_steps": 30, "sampler": rj.parallel_tempering()}
    samples = rj.sample(KEY, placed, start=start, **options, mesh=mesh)
    assert len(samples.addressable_shards[0].data) == 16 // mesh.devices.shape[0]
    assert_close(samples, rj.sample(KEY, rbm, start=DATA[:16], **options))
    assert_close(rj.ais(KEY, rbm, **counts, mesh=mesh), rj.ais(KEY, rbm, **counts), atol=1e-4)

    options = {"force_ais": True, "max_steps": 30, **counts}
    ours, alone = (rj.evaluate(KEY, rbm, DATA, **options, mesh=m) for m in (mesh, None))
    assert_close([ours.cautious, ours.optimistic], [alone.cautious, alone.optimistic], atol=1e-4)


def numbers_sent_in_loops(function, *arguments):
    """For each kind of collective inside a loop of the compiled program, its results' sizes."""
    text = jax.jit(function).lower(*arguments).compile().as_text()
    kinds = "all-reduce|all-gather|all-to-all|collective-permute|reduce-scatter"
    found = {}
    for shapes, kind in re.findall(rf" = (.*?) ({kinds})\(", text.partition("\nENTRY")[0]):
        for shape in re.findall(r"\[([\d,]*)\]", shapes):
            found.setdefault(kind, []).append(math.prod(map(int, re.findall(r"\d+", shape))))
    return found


@pytest.mark.slow
@pytest.mark.parametrize(("make", "dtype"), [(rj.pcd, None), (rj.cd, "bfloat16")])
def test_a_step_sends_only_the_gradient_and_small_statistics(make, dtype):
    rbm, sampler = random_rbm(96, 40), rj.gibbs(compute_dtype=dtype)
    trainer = make(optax.adam(0.01), sampler=sampler, penalty=rj.penalties.l2)

    def run(rbm, data):
        return rj.train(KEY, rbm, data, trainer=trainer, num_steps=9, batch_size=256, mesh=ROWS)

    sent = numbers_sent_in_loops(run, rbm, np.zeros((1000, 96), np.uint8))
    assert [*sent] == ["all-reduce"]
    *statistics, gradient = sorted(sent["all-reduce"])
    assert gradient == 96 * 40
    # Each layer's mean and its biases' gradient, centering's term of rank one, and a few totals.
    assert sum(statistics) <= 2 * (96 + 40) + 40 + 4


def test_chains_send_nothing_while_they_run():
    def run(rbm, data):
        samples = rj.sample(KEY, rbm, num_samples=16, sampler=rj.gibbs(), mesh=ROWS)
        return samples, rj.ais(KEY, rbm, data=data, mesh=ROWS)

    compiled = jax.jit(run).lower(RBM, DATA).compile().as_text()
    assert "f32[4,6]" in compiled and "f32[32,6]" in compiled  # a quarter of the chains of each
    assert not numbers_sent_in_loops(run, RBM, DATA)


@pytest.mark.slow
@pytest.mark.parametrize("meshes", [(GRID, None), (None, ROWS)], ids=["to one", "to four"])
def test_a_checkpoint_resumes_on_other_devices(tmp_path, meshes):
    with interrupted_after(15):
        rj.fit(KEY, RBM, DATA, **SHORT, checkpoint=tmp_path, mesh=meshes[0])
    with interrupted_after(1):
        _, history = rj.fit(KEY, RBM, DATA, **SHORT, checkpoint=tmp_path, mesh=meshes[1])
    assert history.metrics["step"][-1] > 15
    resumed, _ = rj.fit(KEY, RBM, DATA, **SHORT, checkpoint=tmp_path, mesh=meshes[1])
    assert_close(resumed, rj.fit(KEY, RBM, DATA, **SHORT)[0])


def test_a_mesh_that_cannot_serve_is_refused():
    with pytest.raises(TypeError, match="make_mesh"):
        rj.fit(KEY, RBM, DATA, mesh=DEVICES)
    with pytest.raises(ValueError, match="cannot share 3 hidden units"):
        rj.fit(KEY, random_rbm(6, 3), DATA, mesh=GRID)
    start = jax.device_put(DATA[:16], NamedSharding(ROWS, PartitionSpec("data")))
    with pytest.raises(ValueError, match="lies on a mesh with explicit axes"):
        jax.jit(lambda v: rj.sample(KEY, RBM, num_samples=16, start=v, mesh=ROWS))(start)


@pytest.mark.slow
def test_the_mesh_may_also_be_set():
    with jax.set_mesh(ROWS):
        key, rbm = jax.random.key(0), rj.init_rbm(KEY, 6, 4, data=DATA)
        found, _ = rj.fit(key, rbm, DATA, **SHORT, mesh=ROWS)
    assert_close(found, rj.fit(KEY, RBM, DATA, **SHORT)[0])


def test_a_users_sampler_may_count_in_a_plain_int():
    class State(NamedTuple):
        v: jax.Array
        count: int

    class Counting:
        def init(self, key, rbm, v):
            return State(v, 0)

        def step(self, key, rbm, state, *, clamp=None):
            return State(rj.gibbs_step(key, rbm, state.v), state.count + 1), {}

    options = {"num_samples": 8, "num_steps": 2, "sampler": Counting()}
    assert_close(rj.sample(KEY, RBM, mesh=ROWS, **options), rj.sample(KEY, RBM, **options))
