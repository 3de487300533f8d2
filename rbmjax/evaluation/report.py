"""What `evaluate` returns."""

import dataclasses
import math
from typing import Literal

from rbmjax._core.printing import as_lines

Method = Literal["exact", "ais", "clamped", "clamped+ais"]

_METHOD_IN_WORDS = {
    "exact": "exact, by enumeration",
    "ais": "log Z by AIS",
    "clamped": "each row by AIS with its cells clamped, and an exact log Z",
    "clamped+ais": "each row by AIS with its cells clamped, and log Z by AIS",
}


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """A model's score on some rows, and how far to trust it.

    Attributes:
        log_likelihood: The best estimate of the mean over rows, in nats.
        stderr: Its standard error, which is 0 for the exact method.
        method: `"exact"`, or `"ais"` if only log Z is annealed. Where AIS also sums out holes or
            deep layers, `"clamped"` or `"clamped+ais"`.
        log_z: The log partition function; for a DBN, its top RBM's, and for a CRBM the rows' mean.
        warnings: Reasons to doubt the figure, in plain words.
        row_std: The standard deviation over rows.
        num_rows: The number of rows scored.
        ess: The effective number of AIS chains, or None without AIS.
        num_steps: The length of the last anneal, or None without AIS.
        reverse: `log_likelihood` by reverse AIS, or None if that was not run.
        reverse_stderr: Its standard error.
        bound: For a deep model, the variational lower bound, with the same log Z.
        importance_ess: The effective number of chains in the median row that was annealed.
        independent: The mean log-likelihood of independent columns, with the model's kind of units
            and no hidden layer. They are fitted to `train` or, without it, to the scored rows.
    """

    log_likelihood: float
    stderr: float
    method: Method
    log_z: float
    warnings: tuple[str, ...]
    row_std: float
    num_rows: int
    ess: float | None
    num_steps: int | None
    reverse: float | None
    reverse_stderr: float | None
    bound: float | None = None
    importance_ess: float | None = None
    independent: float | None = None

    @property
    def optimistic(self) -> float:
        """The higher of the estimates, which is AIS's unless reverse AIS overshot."""
        return max(self.log_likelihood, -math.inf if self.reverse is None else self.reverse)

    @property
    def cautious(self) -> float | None:
        """The lower of the estimates, or None if only one side was annealed."""
        if self.reverse is None:
            return self.log_likelihood if self.ess is None else None
        return min(self.log_likelihood, self.reverse)

    @property
    def importance_weighted(self) -> float | None:
        """A deep model's `log_likelihood`, as against its `bound`; otherwise None."""
        return None if self.bound is None else self.log_likelihood

    @property
    def importance_stderr(self) -> float | None:
        """Its standard error."""
        return None if self.bound is None else self.stderr

    def __repr__(self) -> str:
        error = f" +/- {self.stderr:.3f}" if self.method != "exact" else ""
        facts = {"log-likelihood": f"{self.log_likelihood:.3f}{error} nats a row"}
        if self.reverse is not None:
            facts["in reverse"] = f"{self.reverse:.3f} +/- {self.reverse_stderr:.3f}"
            facts["range"] = f"{self.cautious:.3f} (cautious) to {self.optimistic:.3f} (optimistic)"
        facts["method"] = _METHOD_IN_WORDS[self.method]
        if self.bound is not None:
            facts["lower bound"] = f"{self.bound:.3f}, the ELBO"
        if self.independent is not None:
            gain = self.log_likelihood - self.independent
            facts["baseline"] = (
                f"{self.independent:.3f} for independent columns, so the model "
                f"{'gains' if gain >= 0 else 'loses'} {abs(gain):.3f}"
            )
        facts["log Z"] = f"{self.log_z:.3f}"
        if self.ess is not None:
            facts["log Z"] += f" ({self.num_steps} steps, {self.ess:.0f} effective chains)"
        facts["rows"] = f"{self.num_rows}, standard deviation {self.row_std:.2f}"
        return as_lines(facts, self.warnings)
