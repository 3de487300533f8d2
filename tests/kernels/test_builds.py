"""Every instruction set, and the address sanitizer."""

import importlib.util
import shutil
import subprocess

import numpy as np
import pytest

from rbmjax.kernels.library import available_instruction_sets
from tests.helpers import ROOT, python

SOURCE = ROOT / "rbmjax" / "kernels" / "src"
SANITIZE = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-D_GLIBCXX_ASSERTIONS"]
SIXTEEN_LANES = ["-mavx2", "-DXSIMD_WITH_EMULATED=1", "-DXSIMD_DEFAULT_ARCH=xsimd::emulated<512>"]
IS_ARM = available_instruction_sets() == ["neon"]

pytestmark = pytest.mark.slow


def awkward_sizes(folder, flags, compiler="c++", emulator=()):
    """The log weights and the hash of the chains, from a build with these flags."""
    if not all(map(shutil.which, [compiler, *emulator])):
        pytest.skip(f"needs {' and '.join([compiler, *emulator])}")
    (xsimd,) = importlib.util.find_spec("pythran").submodule_search_locations
    files = sorted(x for x in SOURCE.glob("*.cc") if x.stem not in ("handlers", "processor"))
    kernels = [f"-include{x}" for x in files]
    main, program = ROOT / "tests" / "kernels" / "awkward_sizes.cc", folder / "program"
    common = ["-std=c++20", "-ffp-contract=off", "-pthread", f"-I{SOURCE}", "-isystem", xsimd]
    subprocess.run([compiler, *common, *flags, *kernels, main, "-o", program], check=True)
    *log_weights, digest = subprocess.check_output([*emulator, program]).split()
    return np.array(log_weights, float), digest


@pytest.fixture(scope="module")
def sanitized(tmp_path_factory):
    own = [] if IS_ARM else ["-march=native"]
    return awkward_sizes(tmp_path_factory.mktemp("sanitized"), SANITIZE + own)


def test_the_sanitizers_find_nothing_at_awkward_sizes(sanitized):
    assert np.isfinite(sanitized[0]).all() and sanitized[0].any()


@pytest.mark.parametrize(
    "build",
    [
        pytest.param([[*SANITIZE, *SIXTEEN_LANES]], marks=pytest.mark.skipif(IS_ARM, reason="x86")),
        (["-static", "-O1", "-Wno-psabi"], "aarch64-linux-gnu-g++", ["qemu-aarch64"]),
    ],
    ids=["sixteen lanes", "neon"],
)
def test_an_emulated_instruction_set_gives_the_same_chains(build, sanitized, tmp_path):
    log_weights, digest = awkward_sizes(tmp_path, *build)
    assert digest == sanitized[1]
    np.testing.assert_allclose(log_weights, sanitized[0], rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", available_instruction_sets()[1:])
def test_the_machines_other_instruction_sets_pass_too(name):
    tests = [
        f"tests/kernels/test_{x}.py"
        for x in ("products", "chains", "convolutions", "edges", "layers")
    ]
    output = python("-m", "pytest", *tests, "-m", "not slow", cwd=ROOT, RBMJAX_KERNELS=name)
    assert "skipped" not in output
