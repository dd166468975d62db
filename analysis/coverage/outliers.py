"""Whether the observed data resemble the simulations, which otherwise say nothing about their regions."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from covertrack.analysis.stats.coverage import CHECK_RATE
from covertrack.analysis.stats.resemblance import chance_of_worse_fit, standing_of
from covertrack.analysis.stored_run import StoredRun
from covertrack.tracker.arrays import Floats
from covertrack.tracker.inference.peak_values import BUNDLE
from covertrack.tracker.inference.priors import LogUniform, Uniform
from covertrack.tracker.records.fits import Fits
from covertrack.tracker.store.arrays import load_bundle

_FEWEST_SIMULATIONS = 3
# The truth is not known, so a best fit or a width is an outlier only beyond 4.4 sd.
_FAR = 5e-6
_NOT_TO_BE_TRUSTED = "Its regions cannot be trusted, and are not corrected."


@dataclass(frozen=True)
class Resemblance:
    """``p_value`` is the share of simulations that fit worse. The rest is as in `Assessment`."""

    p_value: float = math.nan
    outlier: str = ""
    misfits: bool = False
    is_correctable: bool = True


def resemblance_of(run: StoredRun, observed: Fits, simulated: Fits | None) -> Resemblance:
    """By chi2 first, and then by each measured parameter's best fit and width."""
    if "estimated_covariance" in (drawn := _drawn_for(run)) or (
        "bias_factors" in drawn and run.settings.get("bias.redraw")
    ):
        words = "The observed data were fitted with a random draw of their covariance. Run the experiment file again."
        return Resemblance(outlier=words, is_correctable=False)
    if simulated is None or len(simulated) < _FEWEST_SIMULATIONS:
        return _by_distribution(run, observed.chi2.item())
    by_chi2, by_shape = _by_chi2(run, observed.chi2.item(), simulated.chi2), _by_shape(run, observed, simulated)
    found = by_shape if by_shape.outlier and not by_chi2.misfits else by_chi2
    return replace(found, p_value=by_shape.p_value if math.isnan(by_chi2.p_value) else by_chi2.p_value)


def _drawn_for(run: StoredRun) -> Iterable[str]:
    """The draws that a store of release 0.1 may have fitted the observed data with."""
    bundle = load_bundle(run.store, run, "inputs") if _redraws(run) else None
    return bundle.arrays if bundle else ()


def _redraws(run: StoredRun) -> bool:
    """Whether simulations are fitted with noisy copies of the observed fit's covariance, and so fit worse."""
    return "estimated.mocks" in run.settings or bool(run.settings.get("bias.redraw"))


def _about_chi2(p_value: float, chi2: float, expected: str, is_high: bool) -> Resemblance:
    if is_high:
        words = f"The model does not fit the observed data: chi2 = {chi2:.1f}, {expected}. {_NOT_TO_BE_TRUSTED}"
    else:
        words = (
            f"The observed data fit too well: chi2 = {chi2:.1f}, {expected}. "
            "They may be noiseless, or their covariance too large, so their regions need not be as labelled."
        )
    return Resemblance(p_value, words, misfits=is_high, is_correctable=not is_high)


def _by_chi2(run: StoredRun, chi2: float, simulated: Floats) -> Resemblance:
    known = simulated[np.isfinite(simulated)]
    if math.isnan(chi2) or len(known) < _FEWEST_SIMULATIONS:
        return Resemblance()
    p_value, mean, sd = float(np.mean(known > chi2)), known.mean(), known.std(ddof=1)
    # Its cube root is nearly normal (Wilson & Hilferty 1931). Another -2 ln L may have any offset.
    is_chi2 = min(known.min(), chi2) >= 0 and mean >= 0.5
    standing = standing_of(np.cbrt(chi2), np.cbrt(known), 0) if is_chi2 else standing_of(chi2, known, 1)
    is_high = chi2 > mean
    rate = CHECK_RATE if is_high else CHECK_RATE / 2 * (not _redraws(run))
    if abs(chi2 - mean) > 4 and standing.is_outlier(rate, rate):
        expected = f"where {len(known):,} simulations have {mean:.1f} +- {sd:.1f}"
        return _about_chi2(p_value, chi2, expected, is_high)
    return Resemblance(p_value)


def _by_distribution(run: StoredRun, chi2: float) -> Resemblance:
    """Only our own Gaussian likelihood has a chi2 whose distribution is known."""
    bundle = load_bundle(run.store, run, BUNDLE)
    if bundle is None or not run.has_priors or "likelihood.function" in run.settings:
        return Resemblance()
    n_data, mocks, form = (
        int(bundle.arrays["n_data"]),
        *map(run.settings.get, ("estimated.mocks", "estimated.likelihood")),
    )
    plain = chi2
    if mocks and form != "gaussian":
        plain = (mocks - 1) * (math.expm1(min(chi2 / mocks, 700)) if form == "t" else chi2 / (mocks - n_data - 2))
    freedom = n_data - len(run.parameters)
    p_value = chance_of_worse_fit(plain, freedom, mocks) if freedom > 0 else math.nan
    # Parameters that their priors hold take no degree of freedom away.
    held = sum(not isinstance(each, Uniform | LogUniform) for each in run.priors.values())
    is_high = chance_of_worse_fit(plain, min(max(freedom + held, 1), n_data), mocks) < CHECK_RATE
    if is_high or (1 - p_value < CHECK_RATE / 2 and freedom - plain > 4 and not mocks):
        return _about_chi2(p_value, chi2, f"for {max(freedom, 0):,} degrees of freedom", is_high)
    return Resemblance(p_value)


def _by_shape(run: StoredRun, observed: Fits, simulated: Fits) -> Resemblance:
    """Its p-value is the share of simulations whose strangest best fit or width is stranger."""
    found, strangest = [], np.zeros(len(simulated))
    for name in (name for name in run.measured if name in observed.parameters):
        own, theirs = observed.parameters.index(name), simulated.parameters.index(name)
        sd, widths = observed.sd[0, own], simulated.sd[:, theirs]
        has_best = np.isfinite([observed.best[0, own], *simulated.best[:1, theirs]]).all()
        best, places = (getattr(each, "best" if has_best else "mean") for each in (observed, simulated))
        compared: list[tuple[str, Any, Floats, Any, float]] = [
            ("best fit", best[0, own], places[:, theirs], np.asarray, 0.1 * max(widths.mean(), sd))
        ]
        if sd > 0 and widths.min() > 0 and not _redraws(run):
            compared.append(("width", sd, widths, np.log, 0.05))
        for what, value, values, scale, least in (each for each in compared if each[-1] > 0):
            scaled = scale(values)
            strangest = np.fmax(strangest, abs(scaled - scaled.mean()) / np.hypot(scaled.std(ddof=1), least))
            found.append((standing_of(scale(value), scaled, least), f"{what} of {name}", value, values))
    if not found:
        return Resemblance()
    p_value = float(np.mean(strangest >= max(abs(each[0].distance) for each in found)))
    outliers = [each for each in found if each[0].is_outlier(CHECK_RATE / 4 / len(found), _FAR)]
    if not outliers:
        return Resemblance(p_value)
    _, what, value, values = max(outliers, key=lambda each: abs(each[0].distance))
    words = (
        f"The observed posterior is unlike the simulations': its {what} is {value:.4g}, where they have "
        f"{values.mean():.4g} +- {values.std(ddof=1):.2g}. They say nothing about it, "
        "so its regions are not corrected. Simulate near it, with the same analysis."
    )
    return Resemblance(p_value, words, is_correctable=False)
