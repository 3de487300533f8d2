"""How much work to give the default device at once."""

import jax


def by_device(*, cpu: int, accelerator: int) -> int:
    """A CPU is fastest on what fits its cache. An accelerator needs more, or it waits for work."""
    return cpu if jax.default_backend() == "cpu" else accelerator


def units_at_once() -> int:
    return by_device(cpu=2**18, accelerator=2**25)
