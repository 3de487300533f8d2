"""The files that each format version wrote still open, and altered ones never mislead."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
import safetensors
import safetensors.numpy

import rbmjax as rj
from rbmjax.fitting import defaults
from rbmjax.storage.arrays import checksum
from tests.helpers import KEY, assert_close, assert_identical
from tests.promises.write_files import COUNTS, ENCODER, amounts, own_trainer, spin_start

VERSIONS = sorted(Path(__file__).parent.glob("version_*"))
MODELS = ["rbm", "mixed", "table", "dbn", "dbm"]

pytestmark = pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)


def numbers(folder):
    return json.loads((folder / "numbers.json").read_text())


@pytest.mark.parametrize("name", MODELS)
def test_a_model_gives_the_numbers_that_it_gave(folder, name):
    model, expected = rj.load(folder / f"{name}.safetensors"), numbers(folder)[name]
    rows = np.float32(expected["rows"])
    if isinstance(model, rj.RBM):
        log_p = rj.log_prob(model, rows, log_z=rj.exact_log_partition(model))
    else:
        log_p = getattr(rj, name).exact_log_prob(model, rows)
    assert_close(log_p, np.array(expected["log_p"]), atol=1e-4)


def test_what_no_likelihood_shows_is_there_too(folder):
    table, dbn, ladder = (rj.load(folder / f"{x}.safetensors") for x in ("table", "dbn", "ladder"))
    assert table.visible.names == ["größe", "kind", "kind", "kind"]
    assert table.visible.columns[1].labels == ("a", "b", "c")
    assert dbn.num_labels == 3 and (dbn.recognition[0].weights != dbn.layers[0].weights).all()
    sums = [np.abs(x).sum() for x in jax.tree.leaves(ladder)]
    assert sums == pytest.approx(numbers(folder)["ladder"])
    if folder.name != "version_1":
        named, frame = rj.load(folder / "named.safetensors"), pd.DataFrame({7: [1], "größe": [0]})
        assert rj.free_energy(named, frame) == rj.free_energy(named, [[0, 1]])
        assert named.weights.mask.tolist() == [[True, False], [True, True]]
        binned = rj.load(folder / "binned.safetensors")
        assert_close(rj.free_energy(binned, amounts()), np.load(folder / "binned.npy"))
        stack = rj.load(folder / "convolutional.safetensors")
        assert_close(
            rj.dbn.exact_log_prob(stack, np.eye(10)), np.load(folder / "convolutional.npy")
        )
        crbm = rj.crbm.with_encoder(rj.load(folder / "conditional.safetensors"), ENCODER)
        found = rj.free_energy(rj.crbm.given(crbm, [1, 2]), np.eye(3))
        assert_close(found, np.load(folder / "conditional.npy"))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Training ended worse")
@pytest.mark.parametrize(
    ("name", "longer"),
    [
        ("stack", (20, 40)),
        ("tempered", 40),
        ("dbm", 40),
        ("own", 40),
        ("untied", 40),
        ("spins", 40),
        ("conditional", 40),
    ],
)
def test_a_checkpoint_gives_its_result_and_goes_on(folder, name, longer, tmp_path):
    if (folder.name, name) == ("version_1", "conditional"):
        pytest.skip("that version had no CRBM")
    shutil.unpack_archive(folder / f"{name}.tar.xz", tmp_path, filter="data")
    rows, start = np.load(tmp_path / "rows.npy"), rj.load(tmp_path / "start.safetensors")
    call = {"valid": rows[:50], "checkpoint": tmp_path / "run"}
    call["trainer"] = own_trainer() if name == "own" else None
    if name == "spins":  # as a script would, with the start that today's init_rbm gives
        start, call["sample_weight"] = spin_start(), COUNTS
    if name == "conditional":
        call |= {"context": rows[::-1], "valid_context": rows[::-1][:50]}
    saved = sorted((tmp_path / "run").iterdir())
    model, before = rj.fit(KEY, start, rows, num_steps=20, **call)
    assert_identical(model, rj.load(tmp_path / "end.safetensors"))
    assert sorted((tmp_path / "run").iterdir()) == saved  # so it did not train
    _, after = rj.fit(KEY, start, rows, num_steps=longer, **call)
    old, new = (dict(jax.tree.leaves_with_path(x.metrics)) for x in (before, after))
    assert all(np.array_equal(x, new[name][: len(x)]) for name, x in old.items())
    assert len(new[last := [*old][-1]]) > len(old[last])


def test_a_checkpoint_knows_another_optimiser(folder, tmp_path):
    shutil.unpack_archive(folder / "own.tar.xz", tmp_path, filter="data")
    rows, start = np.load(tmp_path / "rows.npy"), rj.load(tmp_path / "start.safetensors")
    call = {"valid": rows[:50], "num_steps": 20, "checkpoint": tmp_path / "run"}
    with pytest.raises(ValueError, match="the optimizer's first steps"):
        rj.fit(KEY, start, rows, trainer=own_trainer(0.02), **call)


@pytest.mark.filterwarnings("ignore:Training ended worse")
def test_a_checkpoint_outlives_its_defaults(folder, tmp_path, monkeypatch):
    shutil.unpack_archive(folder / "stack.tar.xz", tmp_path, filter="data")
    rows, start = np.load(tmp_path / "rows.npy"), rj.load(tmp_path / "start.safetensors")
    for name, value in {"BATCH_SIZE": 32, "_NUM_SWEEPS": 1, "_MOST_DECAY": 1}.items():
        monkeypatch.setattr(defaults, name, value)
    model, _ = rj.fit(KEY, start, rows, valid=rows[:50], num_steps=20, checkpoint=tmp_path / "run")
    assert_identical(model, rj.load(tmp_path / "end.safetensors"))


def load_or_refuse(path):
    try:
        return rj.load(path)
    except ValueError as error:
        assert str(path) in str(error)
        return None


@pytest.mark.parametrize("name", [*MODELS, "ladder"])
def test_a_spliced_file_is_refused_or_unharmed(folder, name, tmp_path):
    source, path = folder / f"{name}.safetensors", tmp_path / "spliced"
    content, model, rng = source.read_bytes(), rj.load(source), np.random.default_rng(0)
    for _ in range(300):
        start, length = rng.integers(len(content)), rng.choice([1, 4, 64, len(content)])
        patch = rng.choice([b"", b"\0" * length, rng.bytes(length), content[-length:]])
        path.write_bytes(content[:start] + patch + content[start + length :])
        if (found := load_or_refuse(path)) is not None:
            assert_identical(found, model)


def with_one_node_replaced(node):
    yield from (None, 0, -1, "x", [], {}, [node], {"tensor": "absent"}, {"type": "RBM"})
    if isinstance(node, dict):
        for key, value in node.items():
            yield {other: x for other, x in node.items() if other != key}
            yield from (node | {key: x} for x in with_one_node_replaced(value))
    elif isinstance(node, list):
        for i, value in enumerate(node):
            yield node[:i] + node[i + 1 :]
            yield from ([*node[:i], x, *node[i + 1 :]] for x in with_one_node_replaced(value))


@pytest.mark.slow
@pytest.mark.parametrize("name", [*MODELS, "ladder"])
def test_an_edited_structure_is_refused_or_makes_a_sound_model(folder, name, tmp_path):
    """The checksum is made right again, as by a tool that writes the format badly."""
    source, path = folder / f"{name}.safetensors", tmp_path / "edited"
    tensors = safetensors.numpy.load_file(source)
    with safetensors.safe_open(source, "numpy") as file:
        header = file.metadata()
    for structure in map(json.dumps, with_one_node_replaced(json.loads(header["structure"]))):
        edits = {"structure": structure, "crc32": checksum(structure, tensors)}
        safetensors.numpy.save_file(tensors, path, metadata=header | edits)
        if (found := load_or_refuse(path)) is not None:
            assert len(jax.tree.leaves(found)) == len(tensors), structure
            assert repr(found)


def test_means_of_training_rows_are_not_written_again(folder, tmp_path):
    for path in folder.glob("*.safetensors"):
        rj.save(tmp_path / "again", rj.load(path))
        assert b"_centres" not in (tmp_path / "again").read_bytes()
