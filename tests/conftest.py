import jax

# Most tests spend longer compiling than running.
jax.config.update("jax_disable_most_optimizations", True)
