"""What cannot fit is refused before anything is allocated."""

import sys

import numpy as np
import pytest
import scipy.sparse

import rbmjax as rj
from rbmjax._core import memory as _memory
from tests.helpers import ROOT, python

UNDER_A_CAP = """
import resource, jax, numpy as np, optax, psutil, pytest, rbmjax as rj
key, rows = jax.random.key(0), np.eye(6)
rbm, dbn, dbm = rj.init_rbm(key, 6, 4), rj.init_dbn(key, (6, 4, 2)), rj.init_dbm(key, (6, 4, 2))
estimator, scan = rj.sklearn.RBM(10**9), {"trainer": rj.pcd(optax.sgd(1)), "batch_size": 2}
process = psutil.Process()
before = process.memory_info()
resource.setrlimit(resource.RLIMIT_AS, (before.vms + 3 * 10**9,) * 2)
rj._core.memory.host_bytes = lambda: 3 * 10**9
for call in [
    lambda: rj.init_rbm(key, 100, 10**9),
    lambda: rj.init_rbm(key, 100, 5 * 10**8),
    lambda: rj.init_rbm(key, 10**5, 10**4),  # 4 GB, which only the cap forbids
    lambda: rj.init_dbn(key, (6, 100, 5 * 10**8)),
    lambda: rj.init_dbm(key, (6, 100, 5 * 10**8)),
    lambda: rj.init_dbn(key, (6, 4), num_labels=10**10),
    lambda: rj.dbn.add_layer(key, dbn, 5 * 10**8, tied=False),
    lambda: rj.Categorical.init(10**5, 10**5),
    lambda: estimator.fit(rows),
    lambda: rj.sharpen(rbm, 10**9),
    lambda: rj.exact_sample(key, rbm, num_samples=10**10),
    lambda: rj.impute(key, rbm, np.ones((10**4, 6)), num_samples=10**5, draws=True),
    lambda: rj.dbn.log_prob(key, dbn, rows, log_z=0, num_samples=10**9),
    lambda: rj.dbm.elbo(key, dbm, rows, log_z=0, num_samples=10**9),
    lambda: rj.gibbs(num_sweeps=10**12),
    lambda: rj.train(key, rbm, rows, num_steps=10**9, every=1, **scan),
    *(
        lambda call=call, count=count: call(count)
        for count in (10**9, 10**12)
        for call in [
            lambda n: rj.sample(key, rbm, num_samples=1, num_steps=n),
            lambda n: rj.dbm.sample(key, dbm, num_samples=1, num_steps=n),
            lambda n: rj.ais(key, rbm, num_steps=n),
            lambda n: rj.reverse_ais(key, rbm, rows, num_steps=n),
            lambda n: rj.diagnostics.check_chains(key, rbm, num_steps=n),
        ]
    ),
]:
    with pytest.raises(MemoryError, match="would need at least"):
        call()
for call in [
    lambda n: rj.fit(key, rbm, rows, num_steps=n),
    lambda n: rj.train(key, rbm, rows, num_steps=n, **scan),
    lambda n: rj.evaluate(key, rbm, rows, num_steps=n),
    lambda n: rj.dbm.mean_field(dbm, rows, num_steps=n),
    lambda n: rj.sklearn.RBM(2, n_iter=n).fit(rows),
]:
    with pytest.raises(ValueError, match="the limit is 2"):
        call(10**12)
peak = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
print(1024 * peak - before.rss)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on memory")
def test_each_is_refused_at_once_under_a_cap():
    assert int(python("-c", UNDER_A_CAP, cwd=ROOT, JAX_PLATFORMS="cpu")) < 4 * 10**8


def test_a_copy_on_the_host_must_fit_there(monkeypatch):
    monkeypatch.setattr(_memory, "host_bytes", lambda: 10**8)
    with pytest.raises(MemoryError, match=r"the host has 100\.0 MB"):
        rj.crbm.past_frames(np.zeros((10**4, 10)), [10**4], order=10**3)


def test_a_copy_on_the_host_needs_no_room_on_the_device(monkeypatch):
    monkeypatch.setattr(_memory, "device_bytes", lambda: 10**6)
    assert rj.sklearn.arrays.dense(scipy.sparse.csr_array((10**4, 10**3))).shape == (10**4, 10**3)
