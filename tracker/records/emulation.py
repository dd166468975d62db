"""How exact an emulator was found to be."""

from collections.abc import Mapping
from dataclasses import dataclass

# An error of chi2 = e moves a fit by at most sqrt(e) sigma, and by far less unless it mimics a parameter.
LARGEST_MEDIAN, LARGEST_TAIL, LARGEST_MISJUDGED = 0.05, 0.5, 0.03
_TRUSTED = "emulator_is_trusted"
_NO_VERDICT = "The emulator's error is too large, so these fits give no verdict and no correction."


@dataclass(frozen=True)
class Accuracy:
    """The chi2 of an emulator's error within the posteriors, at the ``median`` and the 99th percentile (``tail``).

    Attributes
    ----------
    misjudged : the share of those points at which it was wrong about whether the model is unphysical.
    n_checked : fresh calls; none where the model cannot be called.
    unreliable : derived parameters that it does not reproduce.
    advice : what would mend it.
    """

    median: float
    tail: float
    misjudged: float
    n_checked: int
    n_slow_calls: int
    n_calls: int
    unreliable: tuple[str, ...] = ()
    advice: str = ""

    @property
    def badness(self) -> float:
        """At most one for an emulator that can be trusted."""
        return max(self.median / LARGEST_MEDIAN, self.tail / LARGEST_TAIL, self.misjudged / LARGEST_MISJUDGED)

    @property
    def is_trusted(self) -> bool:
        return self.badness <= 1

    @property
    def words(self) -> str:
        basis = f"{self.n_calls:,} calls" + f" ({self.n_slow_calls:,} slow)" * (self.n_slow_calls < self.n_calls)
        how = f"on {self.n_checked:,} fresh calls" if self.n_checked else "as judged by leaving half of them out"
        said = [
            f"The emulator rests on {basis}. Its error within the posteriors, {how}, is chi2 = {self.median:.2g} "
            f"at the median and {self.tail:.2g} at the 99th percentile."
        ]
        if self.misjudged:
            said.append(f"At {self.misjudged:.1%} of those points it mistook whether the model fails.")
        if self.unreliable:
            said.append(f"It does not reproduce {', '.join(self.unreliable)}, which the results leave out.")
        if not self.is_trusted:
            limits = f"{LARGEST_MEDIAN:g}, {LARGEST_TAIL:g}" + f" and {LARGEST_MISJUDGED:.0%}" * bool(self.misjudged)
            said.append(f"That is past the limits of {limits}, so no number of this run can be trusted. {self.advice}")
        return " ".join(said)

    @property
    def metrics(self) -> dict[str, float]:
        errors = {"emulator_error_median": self.median, "emulator_error_99": self.tail}
        return errors | {"emulator_slow_calls": self.n_slow_calls, _TRUSTED: self.is_trusted}


def emulator_obstacle(metrics: Mapping[str, float]) -> str:
    """Why a run with these metrics has no verdict, if its emulator is the cause."""
    return _NO_VERDICT * (metrics.get(_TRUSTED) == 0)
