import os
import pickle

import jax
import numpy as np
import pytest
import safetensors
import safetensors.numpy

import rbmjax as rj
from rbmjax.storage import model_files
from tests.helpers import assert_identical, random_dbn, random_rbm, stacked

RBM = random_rbm()


@pytest.fixture
def path(tmp_path):
    rj.save(tmp_path / "model.safetensors", RBM)
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize(
    "model",
    [
        RBM,
        rj.transpose(jax.device_get(RBM)),
        random_dbn((4, 3)),
        random_dbn((4, 3, 2) * 4),
    ],
    ids=["rbm", "transposed view", "one layer", "eleven layers"],
)
def test_a_model_comes_back_whole(tmp_path, model):
    path = str(tmp_path / "new folder" / "modèle")
    rj.save(path, model)
    loaded = rj.load(path)
    assert jax.tree.structure(loaded) == jax.tree.structure(model)
    for ours, theirs in zip(jax.tree.leaves(loaded), jax.tree.leaves(model), strict=True):
        assert isinstance(ours, jax.Array)
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_float64_is_kept_or_else_rounded_with_a_warning(path):
    with jax.enable_x64():
        rbm = random_rbm(dtype=np.float64)
        rj.save(path, rbm)
        assert_identical(rj.load(path), rbm)
    with pytest.warns(UserWarning, match="rounded to float32"):
        rj.load(path)


def test_other_tools_can_read_the_arrays(path):
    tensors = safetensors.numpy.load_file(path)
    assert set(tensors) == {"model.visible.bias", "model.hidden.bias", "model.weights"}
    np.testing.assert_array_equal(tensors["model.weights"], RBM.weights)


def test_a_failed_write_leaves_the_old_file_and_no_litter(path, monkeypatch):
    def full_disk(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        rj.save(path, random_rbm(seed=1))
    assert_identical(rj.load(path), RBM)
    assert list(path.parent.iterdir()) == [path]


def test_a_file_cut_anywhere_is_refused(path):
    content = path.read_bytes()
    for length in range(len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(ValueError, match="cut off"):
            rj.load(path)


def test_a_flipped_bit_anywhere_is_refused_or_harmless(path):
    content = path.read_bytes()
    for place in range(len(content)):
        path.write_bytes(content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :])
        try:
            model = rj.load(path)
        except ValueError as error:
            assert str(path) in str(error)
        else:
            assert_identical(model, RBM)


def test_foreign_files_are_refused(path):
    safetensors.numpy.save_file({"weight": np.ones(3)}, path, metadata={"format": "pt"})
    with pytest.raises(ValueError, match="not an rbmjax model file"):
        rj.load(path)
    path.write_bytes(pickle.dumps(RBM))
    with pytest.raises(ValueError, match="not a safetensors file"):
        rj.load(path)
    with pytest.raises(FileNotFoundError):
        rj.load(path.with_name("absent"))


def test_a_newer_file_asks_for_an_upgrade(path, monkeypatch):
    with monkeypatch.context() as future:
        future.setattr(model_files, "_FORMAT_VERSION", 99)
        rj.save(path, RBM)
    with pytest.raises(ValueError, match=r"format version 99, which is newer.*Upgrade"):
        rj.load(path)


def test_a_type_must_be_registered_at_both_ends(path):
    class Coins(rj.Bernoulli):
        pass

    rbm = RBM.replace(hidden=Coins(RBM.hidden.bias))
    with pytest.raises(TypeError, match="register_units"):
        rj.save(path, rbm)
    rj.register_units(Coins)
    rj.save(path, rbm)
    del model_files.TYPES["user.Coins"]  # as in another program
    with pytest.raises(ValueError, match=r"Coins is unknown.*register_units"):
        rj.load(path)


def test_a_users_type_may_have_the_name_of_one_of_ours(path):
    @rj.register_units
    class Spin(rj.Bernoulli):
        pass

    rj.save(path, rj.RBM(rj.Spin(RBM.visible.bias), Spin(RBM.hidden.bias), RBM.weights))
    assert (type(rj.load(path).visible), type(rj.load(path).hidden)) == (rj.Spin, Spin)


def test_a_ladder_with_a_step_too_few_is_not_saved(path):
    with pytest.raises(ValueError, match="number of rungs"):
        rj.save(path, rj.Ladder(stacked(RBM, RBM, RBM), np.zeros(2, np.int32), np.zeros(3)))


def test_what_could_not_be_loaded_is_not_saved(path):
    with pytest.raises(ValueError, match="batch of models"):
        rj.save(path, stacked(RBM, RBM))
    assert_identical(rj.load(path), RBM)


@pytest.mark.skipif(os.name != "posix", reason="needs modes")
def test_a_private_file_stays_private(path):
    path.chmod(0o600)
    rj.save(path, RBM)
    assert path.stat().st_mode & 0o777 == 0o600
