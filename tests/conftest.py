import gc
import os
from pathlib import Path

import jax
import pytest


def pytest_addoption(parser):
    parser.addoption(
        "--user-flags",
        action="store_true",
        help="compile as a user's program does, and not with the flags that compile fastest",
    )


def pytest_ignore_collect(collection_path, config):
    """A user's flags give one CPU device, and those tests need four."""
    return (config.getoption("--user-flags") and collection_path.name == "test_mesh.py") or None


@pytest.fixture(autouse=True)
def optimize_only_what_repays_it(request):
    is_hasty = request.node.get_closest_marker("mostly_compiles") and _has_test_flags(
        request.config
    )
    if is_hasty:
        jax.config.update("jax_disable_most_optimizations", True)
    yield
    if is_hasty:
        jax.config.update("jax_disable_most_optimizations", False)


def _has_test_flags(config):
    """XLA aborts on a flag that it does not know."""
    return not config.getoption("--user-flags") and jax.__version__.startswith("0.10.")


def pytest_runtest_teardown():
    """Each compiled loop maps its own memory, and Linux allows a process 65,530 maps."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 30_000:
        jax.clear_caches()
        gc.collect()


def pytest_configure(config):
    gc.set_threshold(200_000)
    if config.getoption("--user-flags"):
        return
    jax.config.update("jax_num_cpu_devices", 4)  # for meshes; other tests use the first
    # Most tests spend longer compiling than running.
    # Workers, child processes and later runs share what has been compiled.
    cache = config.rootpath / ".pytest_cache" / "xla"
    for name, value in {
        "compilation_cache_dir": str(cache),
        "persistent_cache_min_compile_time_secs": 0.05,
    }.items():
        jax.config.update(f"jax_{name}", value)
        os.environ[f"JAX_{name.upper()}"] = str(value)
    jax.config.update("jax_include_full_tracebacks_in_locations", False)
    if _has_test_flags(config):
        os.environ.setdefault("USER_XLA_FLAGS", os.environ.get("XLA_FLAGS", ""))
        os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + (
            " --xla_cpu_use_fusion_emitters=false --xla_backend_optimization_level=1"
            " --xla_cpu_parallel_codegen_split_count=1"
        )
