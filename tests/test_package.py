"""The package as a new user meets it."""

import os
import sysconfig
import zipfile
from pathlib import Path

import pytest

import rbmjax as rj
from tests.helpers import ROOT, python

AS_A_USER = {
    "XLA_FLAGS": os.environ.get("USER_XLA_FLAGS", os.environ.get("XLA_FLAGS", "")),
    "JAX_DISABLE_MOST_OPTIMIZATIONS": "0",
}


def install(folder, **environment):
    """Build a source archive, and from that a wheel, and unpack that in `site`."""
    options = "--no-isolation", "--skip-dependency-check", "--outdir", folder
    python("-m", "build", *options, cwd=ROOT, **environment)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder / "site")


def run_installed(folder, code, start=None):
    """With this environment's packages, but neither its kernels nor its `.pth` files."""
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "rbmjax" not in entry.name and not (link := folder / "site" / entry.name).exists():
            link.symlink_to(entry)
    path = str(folder / "site")
    options = "-S", "-W", "error::UserWarning"
    return python(*options, "-c", code, cwd=start or folder, PYTHONPATH=path, **AS_A_USER)


@pytest.mark.slow
def test_it_installs_and_runs_with_no_compiler(tmp_path):
    install(tmp_path, CXX=str(tmp_path / "no-compiler"))
    code = """
import jax, rbmjax as rj
key = jax.random.key(0)
rows = rj.sample(key, rj.init_rbm(key, 4, 3), sampler=rj.gibbs(), num_samples=32)
print(rj.backend(), rows.shape)
"""
    assert run_installed(tmp_path, code).strip() == "xla (32, 4)"


@pytest.mark.slow
def test_a_wheel_has_kernels_for_itself_and_for_its_clone(tmp_path):
    install(tmp_path)
    code = "import rbmjax as rj; print(rj.__file__, rj.backend())"
    for start, package in [(tmp_path, tmp_path / "site"), (ROOT, ROOT)]:
        output = run_installed(tmp_path, code, start)
        assert rj.backend() == "xla" or rj.backend() in output
        assert str(package / "rbmjax" / "__init__.py") in output
    (scripts,) = tmp_path.glob("site/rbmjax*.dist-info/entry_points.txt")
    assert "rbmjax = rbmjax.cli.main:main" in scripts.read_text()


def test_the_readme_example_is_short():
    """`.ci/run` runs it, after the README's own install."""
    example = (ROOT / "README.md").read_text(encoding="utf-8").split("```python\n")[1]
    assert example.partition("```")[0].count("\n") <= 10


def test_import_is_light_and_leaves_jax_as_it_was(tmp_path):
    code = """
import sys, jax
before = dict(jax.config.values)
import rbmjax
heavy = {"sklearn", "scipy", "matplotlib", "pandas", "orbax.checkpoint", "flax.nnx"}
print(sorted(heavy & set(sys.modules)))
print(all(jax.config.values[name] == value for name, value in before.items()))
"""
    assert python("-c", code, cwd=tmp_path).split() == ["[]", "True"]
