import gc
import os
from pathlib import Path

import jax


def pytest_addoption(parser):
    parser.addoption(
        "--user-flags",
        action="store_true",
        help="compile as a user's program does, and not with the flags that compile fastest",
    )


def pytest_ignore_collect(collection_path, config):
    """A user's flags give one CPU device, and those tests need four."""
    return (config.getoption("--user-flags") and collection_path.name == "test_mesh.py") or None


def is_optimized(item):
    """Unoptimised, a program compiles in under half the time, and runs 2 to 5 times as long."""
    return bool(item.config.getoption("--user-flags") or item.get_closest_marker("mostly_runs"))


def pytest_collection_modifyitems(items):
    items.sort(key=is_optimized, reverse=True)  # so that a worker seldom has to change over


def pytest_runtest_setup(item):
    is_hasty = not is_optimized(item)
    if is_hasty != jax.config.read("jax_disable_most_optimizations"):
        set_for_children_too("disable_most_optimizations", is_hasty)
        jax.clear_caches()  # the two kinds of program round differently


def set_for_children_too(name, value):
    jax.config.update(f"jax_{name}", value)
    os.environ[f"JAX_{name.upper()}"] = str(value)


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
    set_for_children_too("disable_most_optimizations", True)
    # Workers, child processes and later runs share what has been compiled.
    set_for_children_too("compilation_cache_dir", str(config.rootpath / ".pytest_cache" / "xla"))
    set_for_children_too("persistent_cache_min_compile_time_secs", 0.05)
    jax.config.update("jax_include_full_tracebacks_in_locations", False)
    if jax.__version__.startswith("0.10."):  # XLA aborts on a flag that it does not know
        os.environ.setdefault("USER_XLA_FLAGS", os.environ.get("XLA_FLAGS", ""))
        os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + (
            " --xla_cpu_use_fusion_emitters=false --xla_backend_optimization_level=1"
            " --xla_cpu_parallel_codegen_split_count=1"
        )
