"""The versions of JAX that an install may get."""

import tomllib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from packaging.requirements import Requirement

from tests.helpers import ROOT, assert_close

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
REQUIRED = {x.name: x.specifier for x in map(Requirement, PROJECT["project"]["dependencies"])}


@pytest.mark.oracle
@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda w, v: ((w @ v.T) ** 2).sum(axis=0), [(3, 3), (40_000, 3)]),
        (lambda a, b: -(a * b).sum(axis=-1), [(40, 4), (2000, 40, 4)]),
    ],
    ids=["of a matrix product", "of a broadcast product"],
)
def test_long_sums_compile_correctly(function, shapes):
    """Small whole numbers, so that every order and precision gives the same sum."""
    rng = np.random.default_rng(0)
    arrays = [np.float32(rng.integers(-3, 4, shape)) for shape in shapes]
    assert_close(jax.jit(function)(*map(jnp.asarray, arrays)), function(*arrays), atol=0)


def test_the_jaxlib_that_miscompiles_them_is_excluded():
    assert "0.10.2" not in REQUIRED["jaxlib"]


def test_pip_may_take_the_newest_jax_and_holds_jaxlib_to_it():
    """Holding JAX back leaves an accelerator's plugin of a later version, which JAX then drops."""
    assert "0.12.2" in REQUIRED["jax"]
    assert REQUIRED["jax"] == REQUIRED["jaxlib"]


def test_the_kernels_are_built_on_the_oldest_jaxlib():
    (oldest,) = (x.version for x in REQUIRED["jaxlib"] if x.operator == ">=")
    assert any(x.startswith(f"jaxlib=={oldest};") for x in PROJECT["build-system"]["requires"])
