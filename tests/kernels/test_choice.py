"""Where the kernels serve, and where XLA does."""

import os
import shutil
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import rbmjax as rj
from rbmjax.kernels.library import _folder, available_instruction_sets, library
from tests.helpers import KEY, ROOT, paired, python, random_rbm
from tests.kernels.helpers import assert_same_chains, by_xla, kernels_in

RBM, ROWS = random_rbm(130, 130, scale=0.3), np.eye(64, 130, dtype=np.float32)


def sweep(rbm, v, key=KEY):
    return rj.gibbs_step(key, rbm, v)


def everything(rbm, v):
    return sweep(rbm, v), rj.free_energy(rbm, v), rj.ais(KEY, rbm, num_steps=3, data=v)


class Sticky(rj.Bernoulli):
    def sample(self, key, field):
        return jnp.ones_like(field)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_an_accelerators_program_has_no_kernel(platform):
    traced = jax.jit(everything).trace(RBM, ROWS)
    assert "@rbmjax_" in traced.lower().as_text()
    assert "@rbmjax_" not in traced.lower(lowering_platforms=(platform,)).as_text()


def test_every_call_has_the_form_that_xla_cannot_lose():
    lines = jax.jit(jax.vmap(everything, (None, 0))).lower(RBM, ROWS[None]).as_text().splitlines()
    calls = [line for line in lines if "custom_call @rbmjax_" in line]
    assert calls
    assert all("api_version = 4" in line and "mhlo." not in line for line in calls)


def test_an_accelerator_keeps_the_precision_that_a_user_sets_under_jit():
    def precise(rbm, v):
        with jax.default_matmul_precision("highest"):
            return sweep(rbm, v)

    text = jax.jit(precise).trace(RBM, ROWS).lower(lowering_platforms=("cuda",)).as_text()
    assert text.count("[HIGHEST, HIGHEST]") == text.count("dot_general") > 0


def test_a_library_that_does_not_load_leaves_the_work_to_xla(monkeypatch, tmp_path):
    (tmp_path / "broken.so").write_text("not a library")
    monkeypatch.setattr("rbmjax.kernels.library._file", lambda name: tmp_path / "broken.so")
    with pytest.warns(UserWarning, match="kernels do not load"):
        assert library.__wrapped__() is None


@pytest.fixture
def clone_and_install(monkeypatch, tmp_path):
    """Python as it is when started in a clone, after a plain install."""
    clone, site = (tmp_path / name / "rbmjax" / "kernels" for name in ("clone", "site"))
    shutil.copytree(_folder(), site)
    shutil.copytree(ROOT / "rbmjax" / "kernels" / "src", clone / "src")
    monkeypatch.setattr("rbmjax.kernels.library._HERE", clone)
    monkeypatch.setattr(sys, "path", [str(tmp_path / "clone"), str(tmp_path / "site")])
    return clone, site


def test_a_clone_takes_the_installed_kernels(clone_and_install):
    assert _folder() == clone_and_install[1]
    assert available_instruction_sets()


def test_kernels_of_other_source_are_refused(clone_and_install):
    with (clone_and_install[0] / "src" / "bits.h").open("a") as header:
        header.write("// an edit\n")
    with pytest.warns(UserWarning, match="not built from the source in .*Install rbmjax again"):
        assert library.__wrapped__() is None


def test_kernels_of_unknown_source_are_refused(clone_and_install):
    shutil.rmtree(clone_and_install[1] / "src")
    with pytest.warns(UserWarning, match="not built from the source"):
        assert library.__wrapped__() is None


def test_a_program_exported_for_a_cpu_needs_no_rbmjax():
    exported = jax.export.export(jax.jit(lambda v: sweep(RBM, v)))(ROWS)
    assert "@rbmjax_" not in exported.mlir_module()
    assert_same_chains(exported.call(ROWS), sweep(RBM, ROWS))


def test_other_units_keys_and_types_keep_their_own_sweeps():
    sticky = RBM.replace(visible=Sticky(RBM.visible.bias))
    assert sweep(sticky, ROWS).all()
    assert "chains" not in kernels_in(sweep, paired(rj.Gaussian.init(130), RBM.hidden), ROWS)
    assert "chains" not in kernels_in(sweep, RBM, ROWS, jax.random.key(0, impl="rbg"))
    with jax.enable_x64():
        assert not kernels_in(everything, random_rbm(130, 130, dtype=np.float64), ROWS)
        assert_same_chains(sweep(RBM, ROWS), by_xla(sweep, RBM, ROWS))


def test_a_lone_sweep_of_a_small_model_is_left_to_xla():
    assert "chains" not in kernels_in(sweep, random_rbm(64, 16), ROWS[:, :64])


def test_a_raw_key_gives_what_a_typed_one_does():
    assert "chains" in kernels_in(sweep, RBM, ROWS, jax.random.PRNGKey(0))
    np.testing.assert_array_equal(sweep(RBM, ROWS, jax.random.PRNGKey(0)), sweep(RBM, ROWS))


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_rows_that_a_user_has_split_stay_split(axis_type):
    if jax.device_count() < 2:
        pytest.skip("needs several devices")
    mesh = jax.make_mesh((jax.device_count(),), ("x",), axis_types=(axis_type,))
    rows = jax.device_put(ROWS, NamedSharding(mesh, PartitionSpec("x")))
    assert not kernels_in(rj.free_energy, RBM, rows)
    assert not rj.free_energy(RBM, rows).is_fully_replicated


def test_without_jit_the_definition_runs():
    with jax.disable_jit():
        found = sweep(RBM, ROWS)
    assert_same_chains(found, sweep(RBM, ROWS))


def test_the_environment_chooses_the_backend(monkeypatch):
    def chosen(value):
        monkeypatch.setenv("RBMJAX_KERNELS", value)
        return library.__wrapped__()

    assert rj.backend() in [f"native {name}" for name in available_instruction_sets()]
    assert chosen("0") is None
    with pytest.raises(ValueError, match=r"RBMJAX_KERNELS is 'off'.*0 for XLA"):
        chosen("off")


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="cannot choose the cores")
def test_the_number_of_threads_changes_no_bit():
    code = """
import hashlib, os, sys
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[1])])
import jax, numpy as np, rbmjax as rj
from rbmjax import couplings
from tests.helpers import KEY, random_rbm
rbm = random_rbm(300, 200, scale=0.2)
v = rj.sample(KEY, rbm, sampler=rj.gibbs(), num_samples=45, num_steps=70)
log_z = rj.ais(KEY, rbm, num_chains=45, num_steps=70).value
arrays = v, jax.jit(couplings.up)(rbm.weights, v), log_z
print(rj.backend(), [hashlib.sha256(np.asarray(x).tobytes()).hexdigest() for x in arrays])
"""
    one, many = (python("-c", code, count, cwd=ROOT) for count in ("1", "1000"))
    assert one == many
    assert "native" in one
