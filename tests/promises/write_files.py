"""Write the files of a new format version: python -m tests.promises.write_files FOLDER

Those of a version that has been released are never written again.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
import optax
import pandas as pd
from scipy.special import log_softmax, logsumexp

import rbmjax as rj
from tests import helpers, oracle
from tests.helpers import KEY

COUNTS = np.arange(200) % 3
ENCODER = jax.tree_util.Partial(jax.numpy.matmul, np.ones((4, 2), np.float32))


def models():
    """Each with the log-probability of some rows, by enumeration."""
    frame = pd.DataFrame({"größe": [1.5, 2], "kind": pd.Categorical(["a", "b"], [*"abc"])})
    layers = {
        "rbm": (rj.Bernoulli.init(4), rj.Bernoulli.init(3)),
        "mixed": (rj.Concat((rj.Spin.init(2), rj.Categorical.init(1, 3))), rj.DReLU.init(1)),
        "table": (rj.Table.init(frame, kinds="gaussian", version=2), rj.Bernoulli.init(2)),
    }
    for name, pair in layers.items():
        v, _, log_f = oracle.joint(rbm := helpers.paired(*pair))
        log_p = log_softmax(logsumexp(log_f, axis=1))
        if name == "table":  # a density, near the middle of its grid
            v, log_p = v[11_700:12_300:100], log_p[11_700:12_300:100] - np.log(v[3, 0] - v[0, 0])
        yield name, rbm, v, log_p
    dbn = helpers.untied(helpers.labelled(helpers.random_dbn((3, 3, 2))))
    yield "dbn", dbn, oracle.states(3), oracle.dbn_log_prob(dbn)
    dbm = helpers.random_dbm((3, 3, 2))
    yield "dbm", dbm, oracle.states(3), oracle.dbm_log_prob(dbm)


def own_trainer(rate=0.01):
    sampler = rj.parallel_tempering(num_replicas=2)
    return rj.pcd(optax.adam(rate), sampler=sampler, num_chains=4, penalty=rj.penalties.l2)


def write_run(path, rows, model, **options):
    """A finished fit, beside what it was given and what it returned."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.save(folder / "rows.npy", rows)
        rj.save(folder / "start.safetensors", model)
        call = {"valid": rows[:50], "num_steps": 20, "checkpoint": folder / "run"}
        model, history = rj.fit(KEY, model, rows, **call | options)
        rj.save(folder / "end.safetensors", model)
        shutil.make_archive(str(path), "xztar", folder, owner="root", group="root")
    return history


def write_runs_with_other_states(folder):
    rows = helpers.clustered_rows(200)
    write_run(folder / "untied", rows, rj.dbn.untie(rj.init_dbn(KEY, (6, 3, 2))))
    write_run(folder / "spins", 2.0 * rows - 1, spin_start(), sample_weight=COUNTS)


def spin_start():
    return rj.init_rbm(KEY, rj.Spin.init(6), 3)


def amounts():
    x = np.arange(60)
    return pd.DataFrame({"fare": np.maximum(x - 20, 0) ** 2 / 4, "port": [*"abc"] * 20, "n": x % 4})


def write_binned_table(folder):
    """With binomial hidden units."""
    rbm = rj.init_rbm(KEY, rj.Table.init(amounts(), quiet=True), rj.Binomial.init(1, 3))
    rbm = rbm.replace(weights=100 * rbm.weights)
    rj.save(folder / "binned.safetensors", rbm)
    np.save(folder / "binned.npy", rj.free_energy(rbm, amounts()))


def visits():
    rng, n = np.random.default_rng(0), np.arange(90)
    came = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 300, 90), "D")
    columns = {
        "came": came.strftime("%d/%m/%Y"),
        "left": (came + pd.to_timedelta(n % 9, "D")).where(n % 4 > 0).as_unit("us"),
        "town": ["far", *np.array([*"abcd"])[n[1:] % 4]],
        "land": np.array([*"XY"])[n % 2],
        "fare": np.where(n % 7, rng.lognormal(3, 1, 90).round(2) * (n % 3 > 0), np.nan),
        "height": rng.normal(170, 8, 90).round(3),
        "size": pd.Categorical.from_codes(n % 3, [*"SML"], ordered=True),
        "stars": n % 5,
    }
    return pd.DataFrame(columns)


def write_table_of_every_kind(folder, version):
    rbm = rj.init_rbm(KEY, rj.Table.init(visits(), quiet=True), 2, data=visits())
    rj.save(folder / f"table_{version}.safetensors", rbm := rbm.replace(weights=50 * rbm.weights))
    np.save(folder / f"table_{version}.npy", rj.free_energy(rbm, visits().dropna()))


def write_images_and_sequences(folder):
    stack = rj.init_conv_dbn(
        KEY, (2, 5, 1), num_maps=(2, 2), filter_shape=[(1, 2), (1, 1)], pool=(2, 1)
    )
    crbm = rj.init_crbm(KEY, 3, 2, 2, encoder=ENCODER)
    rj.save(folder / "convolutional.safetensors", stack := helpers.uneven(stack))
    rj.save(folder / "conditional.safetensors", crbm := helpers.uneven(crbm))
    np.save(folder / "convolutional.npy", rj.dbn.exact_log_prob(stack, np.eye(10)))
    np.save(folder / "conditional.npy", rj.free_energy(rj.crbm.given(crbm, [1, 2]), np.eye(3)))
    rows = helpers.clustered_rows(200)
    contexts = {"context": rows[::-1], "valid_context": rows[::-1][:50]}
    write_run(folder / "conditional", rows, rj.init_crbm(KEY, 6, 3, 6), **contexts)


def main(folder):
    numbers = {}
    for name, model, rows, log_p in models():
        rj.save(folder / f"{name}.safetensors", model)
        numbers[name] = {"rows": rows.round(6).tolist(), "log_p": log_p.round(6).tolist()}
    plain = helpers.rows_from(helpers.random_rbm(12, 3, scale=0.3), 400)
    write_run(folder / "stack", plain, rj.init_dbn(KEY, (12, 3, 2)))
    write_run(folder / "dbm", plain, rj.init_dbm(KEY, (12, 3, 2)))
    real = np.random.default_rng(0).normal(3, 2, (60, 2)).astype(np.float32)
    untied = rj.dbn.untie(rj.init_dbn(KEY, (rj.Gaussian.init(2), 3, 2), data=real))
    write_run(folder / "own", real, untied, trainer=own_trainer())
    ladder = write_run(
        folder / "tempered", helpers.clustered_rows(200), rj.init_rbm(KEY, 6, 3)
    ).ladder
    write_runs_with_other_states(folder)
    write_binned_table(folder)
    write_images_and_sequences(folder)
    frame = pd.DataFrame({"größe": [0, 1], 7: [1, 1]})
    named = rj.init_rbm(KEY, 2, 2, data=frame, mask=[[1, 0], [1, 1]])
    rj.save(folder / "named.safetensors", named)
    rj.save(folder / "ladder.safetensors", ladder)
    numbers["ladder"] = [float(np.abs(x).sum()) for x in jax.tree.leaves(ladder)]
    (folder / "numbers.json").write_text(json.dumps(numbers) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
