import os

import jax

# Most tests spend longer compiling than running.
jax.config.update("jax_include_full_tracebacks_in_locations", False)
if jax.__version__.startswith("0.10."):  # XLA aborts on a flag that it does not know
    quick = "--xla_cpu_use_fusion_emitters=false --xla_backend_optimization_level=1"
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {quick}"
