import os

import jax

# Most tests spend longer compiling than running.
jax.config.update("jax_disable_most_optimizations", True)
jax.config.update("jax_include_full_tracebacks_in_locations", False)
if jax.__version__.startswith("0.10."):  # XLA aborts on a flag that it does not know
    flags = os.environ.get("XLA_FLAGS", "")
    os.environ["XLA_FLAGS"] = f"{flags} --xla_cpu_use_fusion_emitters=false"
