"""The package as a new user meets it."""

import os
import re
import sysconfig
import zipfile
from pathlib import Path

import nbclient
import nbformat
import pytest

import rbmjax as rj
from tests.helpers import ROOT, data_file, python

AS_A_USER = {"XLA_FLAGS": os.environ.get("USER_XLA_FLAGS", os.environ.get("XLA_FLAGS", ""))}


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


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
    assert len(examples(ROOT / "README.md")[0].splitlines()) <= 10


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.exhaustive] * (page.parent.name == "how-to"))
        for page in sorted(ROOT.glob("docs/**/*.md"))
        if examples(page)
    ],
    ids=lambda p: p.name,
)
def test_the_examples_in_the_docs_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for example in examples(page):
        exec(example, names)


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


@pytest.mark.exhaustive
@pytest.mark.slow
def test_the_demo_prints_four_figures_in_order_and_draws(tmp_path):
    output = python(ROOT / "experiments" / "demo.py", "--out", tmp_path, cwd=tmp_path, **AS_A_USER)
    independent, rbm, stacked, fine_tuned = map(float, re.findall(r"-\d+\.\d+", output))
    assert independent + 5 < rbm < stacked < fine_tuned
    assert (tmp_path / "digits.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.exhaustive
@pytest.mark.slow
@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("experiments/notebooks/*.ipynb")), ids=lambda p: p.stem
)
def test_the_notebooks_run_without_a_warning(path, tmp_path):
    if "protein" in path.stem:
        data_file("proteins/kunitz.fasta.gz")
    notebook = nbformat.read(path, as_version=4)
    nbclient.execute(notebook, cwd=tmp_path, timeout=600)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not [output.text for output in outputs if "Warning" in output.get("text", "")]
