import gc
import os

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
    if jax.__version__.startswith("0.10."):  # XLA aborts on a flag that it does not know
        os.environ.setdefault("USER_XLA_FLAGS", os.environ.get("XLA_FLAGS", ""))
        os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + (
            " --xla_cpu_use_fusion_emitters=false --xla_backend_optimization_level=1"
            " --xla_cpu_parallel_codegen_split_count=1"
        )
