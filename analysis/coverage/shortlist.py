"""Which of a run's marginals stand for it, and which are shown when they are many."""

from collections.abc import Iterable, Sequence

from covertrack.analysis.coverage import measuring
from covertrack.analysis.levels import HEADLINE_LEVELS
from covertrack.analysis.stored_run import StoredRun
from covertrack.tracker.records.fits import Region
from covertrack.tracker.records.measurements import Curve, Measurement

# Of each kind of marginal.
FEW = 3
_FEW_PARAMETERS = 5


def _ranked(run: StoredRun, measurement: Measurement, level: float) -> list[Curve]:
    """The furthest from its label first: in the verdict's direction, if it has one."""

    def gap(curve: Curve) -> tuple[bool, float]:
        excess, lowest = curve.coverage[curve.levels == level][0] - level, run.at_worst(curve.parameters, level)
        # Of many marginals, those that were mapped have the worst zones, which an average over truths may hide.
        is_suspect = run.has_many_marginals and lowest is not None
        if measurement.verdict == "too narrow":
            return is_suspect, -excess if lowest is None else level - lowest
        return is_suspect, excess if measurement.verdict == "too wide" else abs(excess)

    return sorted(measurement.curves, key=gap, reverse=True)


def worst_curve(run: StoredRun, measurement: Measurement, level: float = HEADLINE_LEVELS[0]) -> Curve:
    """Of the marginals that people draw. The run's ``extras`` are told beside it, and never in its place."""
    extras = run.extras
    return min(_ranked(run, measurement, level), key=lambda each: (len(each.parameters) > 2, each.parameters in extras))


def leading_curve(run: StoredRun, measurement: Measurement) -> Curve:
    """The one that stands for a run in rows and metrics: its whole posterior if that can be drawn, else the worst."""
    return measurement.curves[0] if run.is_one_figure else worst_curve(run, measurement)


def worst_few(run: StoredRun, ranked: Iterable[Region]) -> list[Region]:
    """The joint posterior, then the first few pairs, single parameters and extras."""
    kinds: dict[tuple[bool, int], list[Region]] = {}
    extras = run.extras
    for region in ranked:
        kinds.setdefault((region in extras, -len(region)), []).append(region)
    return [region for kind in sorted(kinds) for region in kinds[kind][:FEW]]


def shortlist(
    run: StoredRun, measurement: Measurement | None = None, level: float = HEADLINE_LEVELS[0]
) -> list[Region]:
    """The marginals to show unasked: all, or of many the worst few. Without simulations, the first few."""
    if not run.has_many_marginals:
        return [each.parameters for each in measurement.curves] if measurement else list(run.regions)
    if not run.is_measurable:
        return worst_few(run, run.regions)
    ranked = _ranked(run, measurement or measuring.measurement_of(run), level)
    return worst_few(run, (each.parameters for each in ranked))


def first_drawn(run: StoredRun) -> Region:
    """The marginal of a single figure: the widest of one or two parameters, and of many the worst."""
    return next(each for each in shortlist(run) if len(each) <= 2) if run.has_many_marginals else run.widest_drawn


def shown_parameters(run: StoredRun, shown: Sequence[Region]) -> list[str]:
    """Those whose best fits go with these marginals: all if they are few, and else the ones shown alone."""
    names = [*run.parameters, *run.derived]
    return names if len(run.parameters) <= _FEW_PARAMETERS else [name for name in names if (name,) in shown]


def share_shown(run: StoredRun, shown: Iterable[Region]) -> str:
    """Such as "the worst 6 of 465 marginals", counting those of one or two parameters. Empty if none is left out."""
    n, total = (sum(len(region) <= 2 for region in each) for each in (shown, run.regions))
    which = "worst" if run.is_measurable else "first"
    return f"the {which} {n} of {total:,} marginals" if run.has_many_marginals and n < total else ""


def about_left_out(run: StoredRun, shown: Iterable[Region], command: str) -> str:
    if not (share := share_shown(run, shown)):
        return ""
    return f"Shown are {share}. `{command} --params A,B` gives any one, and `{command} --all` every one."
