"""What `evaluate` returns."""

import dataclasses
from typing import Literal

Method = Literal["exact", "ais", "elbo", "elbo+ais"]

_METHOD_IN_WORDS = {
    "exact": "exact, by enumeration",
    "ais": "log Z by AIS, which errs towards a higher likelihood",
    "elbo": "a lower bound (the ELBO), with an exact log Z",
    "elbo+ais": "an estimate of a lower bound (the ELBO), with log Z by AIS",
}


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """A model's score on some rows, and how far to trust it.

    Attributes:
        log_likelihood: The mean over rows, in nats; a bound on it if the method says "elbo".
        stderr: The estimator's standard error, which is 0 for the exact method.
        method: `"exact"`, `"ais"`, `"elbo"` or `"elbo+ais"`.
        log_z: The log partition function; for a DBN, its top RBM's.
        warnings: Reasons to doubt the figure, in plain words.
        row_std: The standard deviation over rows.
        num_rows: The number of rows scored.
        ess: The effective number of AIS chains, or None without AIS.
    """

    log_likelihood: float
    stderr: float
    method: Method
    log_z: float
    warnings: tuple[str, ...]
    row_std: float
    num_rows: int
    ess: float | None

    def __repr__(self) -> str:
        error = f" +/- {self.stderr:.3f}" if self.method != "exact" else ""
        chains = "" if self.ess is None else f" ({self.ess:.0f} effective chains)"
        return "\n".join(
            [
                f"log-likelihood  {self.log_likelihood:.3f}{error} nats a row",
                f"method          {_METHOD_IN_WORDS[self.method]}",
                f"log Z           {self.log_z:.3f}{chains}",
                f"rows            {self.num_rows}, standard deviation {self.row_std:.2f}",
                *(f"warning         {warning}" for warning in self.warnings),
            ]
        )
