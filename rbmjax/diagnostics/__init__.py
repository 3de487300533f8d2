"""Whether chains have mixed, and whether samples resemble new data."""

from rbmjax.diagnostics.chains import ChainReport, check_chains
from rbmjax.diagnostics.samples import SampleReport, check_samples
from rbmjax.diagnostics.traces import autocorrelation_time, r_hat

__all__ = [
    "ChainReport",
    "SampleReport",
    "autocorrelation_time",
    "check_chains",
    "check_samples",
    "r_hat",
]
