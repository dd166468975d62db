"""Figures of Bayes factors."""

import math
from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from covertrack.analysis.figures.style import COLOURS, GUIDE, axis_label, line_style, new_figure, text
from covertrack.analysis.levels import percent
from covertrack.analysis.stats import significance
from covertrack.analysis.stats.odds import JEFFREYS, gaussian_log_bayes_factor, probability
from covertrack.tracker.records.measurements import Finding

_MOST_COLUMNS = 3


def shade_jeffreys(panel: Axes, vertical: bool = False) -> None:
    """Darker bands for stronger evidence, behind what is already drawn along the ln B axis."""
    low, high = panel.get_xlim() if vertical else panel.get_ylim()
    low, high = min(low, -1.4), max(high, 1.4)
    span, line = (panel.axvspan, panel.axvline) if vertical else (panel.axhspan, panel.axhline)
    for name, edge in JEFFREYS.items():
        for sign, limit in ((1, high), (-1, low)):
            if sign * limit <= edge:
                continue
            span(sign * edge, limit, color="k", alpha=0.05, linewidth=0, zorder=0)
            if min(sign * limit - edge, 1.5) > 0.04 * (high - low):
                axis = panel.get_xaxis_transform() if vertical else panel.get_yaxis_transform()
                inside = sign * (edge + 0.025 * (high - low))
                place, turn = ((inside, 0.98), 90) if vertical else ((0.98, inside), 0)
                align = ("center", "top") if vertical else ("right", "center")
                panel.text(
                    *place,
                    name,
                    transform=axis,
                    rotation=turn,
                    ha=align[0],
                    va=align[1],
                    size=7,
                    color=GUIDE,
                    clip_on=True,
                )
    line(0, color=GUIDE, linewidth=0.6)
    (panel.set_xlim if vertical else panel.set_ylim)(low, high)


def bayes_factors(finding: Finding) -> dict[str, Figure]:
    reference, *rows = finding.values["rows"]
    figure, (panel,) = new_figure()
    figure.set_size_inches(6, 1.6 + 0.3 * len(rows))
    errors = [row["log_bayes_factor_error"] or 0 for row in rows]
    panel.barh(range(len(rows)), [row["log_bayes_factor"] for row in rows], 0.5, xerr=errors, color=COLOURS[0])
    panel.set_yticks(range(len(rows)), [text(row["run"]) for row in rows])
    panel.set_ylim(len(rows) - 0.4, -1.8)
    panel.set_xlabel(f"ln B over {text(reference['run'])}")
    panel.use_sticky_edges = False
    panel.autoscale_view(scaley=False)
    shade_jeffreys(panel, vertical=True)
    return {"bayes-factors": figure}


def model_average(finding: Finding) -> dict[str, Figure]:
    curves, labels = finding.values["curves"], finding.values["labels"] or {}
    columns = min(len(curves), 2 if len(curves) == 4 else _MOST_COLUMNS)
    figure, panels = new_figure(columns, math.ceil(len(curves) / columns), size=3.0)
    for panel, (name, curve) in zip(panels, curves.items(), strict=False):
        drawn = [(place, each) for place, each in enumerate(curve["densities"]) if each is not None]
        panel.fill_between(curve["grid"], np.sum([each for _, each in drawn], axis=0), color="0.85", label="average")
        for place, density in drawn:
            panel.plot(curve["grid"], density, label=text(finding.values["models"][place]), **line_style(place))
        for value, mass in curve["point_masses"]:
            panel.axvline(value, color="k", linewidth=1.5, label=f"{percent(mass)} fixed at {value:g}")
        panel.set(xlabel=axis_label(name, labels), ylabel="Density x model probability")
        panel.set_ylim(0, 1.45 * panel.get_ylim()[1])
        panel.legend(fontsize=7, loc="upper right", framealpha=0.9)
    for panel in panels[len(curves) :]:
        panel.remove()
    return {"model-average": figure}


def prior_width(finding: Finding) -> dict[str, Figure]:
    rows = [row for row in finding.values["rows"] if row["log_bayes_factor"] is not None]
    figure, (panel,) = new_figure(size=4)
    panel.plot([row["scale"] for row in rows], [row["log_bayes_factor"] for row in rows], "o-", color=COLOURS[0])
    panel.set(xscale="log", xlabel="Width of the priors, relative to the file's")
    panel.set_ylabel(f"ln B for {text(finding.inputs['alternative'])}")
    shade_jeffreys(panel)
    return {"prior-width": figure}


def lindley(finding: Finding) -> dict[str, Figure]:
    figure, (panel,) = new_figure(size=4)
    given = np.log(finding.inputs["widths"])
    information = np.linspace(min(given.min(), -2), max(given.max() + 1, 8), 200)
    for place, sigma in enumerate(finding.inputs["sigmas"]):
        curve = [-gaussian_log_bayes_factor(sigma, math.exp(-each)) for each in information]
        panel.plot(information, curve, label=f"{sigma:g} sigma", **line_style(place))
    rows = finding.values["rows"]
    panel.plot([row["information"] for row in rows], [row["log_bayes_factor"] for row in rows], "k.")
    panel.set(xlabel="Information, ln(prior sd / error)", ylabel="ln B for the extra parameter")
    panel.legend(fontsize=8, loc="lower left")
    shade_jeffreys(panel)
    return {"lindley": figure}


def bound_table(finding: Finding) -> dict[str, Figure]:
    figure, (panel,) = new_figure(size=4)
    rows = finding.values["rows"]
    sigmas = np.linspace(0, max(row["sigma"] for row in rows) + 0.2, 200)
    curves = {
        "the bound": [significance.log_bound(significance.log_p_of_sigma(sigma)) for sigma in sigmas],
        "best Gaussian prior": [significance.log_bound_for_gaussian_priors(sigma) for sigma in sigmas],
        "best of any prior": (sigmas**2 / 2).tolist(),
    }
    for place, (name, curve) in enumerate(curves.items()):
        panel.plot(sigmas, curve, label=name, **line_style(place))
    panel.plot([row["sigma"] for row in rows], [row["log_bound"] for row in rows], "k.")
    panel.set(xlabel="Significance in sigma", ylabel="Largest ln B against the null")
    panel.legend(fontsize=8, loc="upper left")
    shade_jeffreys(panel)
    panel.set_ylim(bottom=-0.2)
    return {"bound": figure}


def true_nulls(finding: Finding) -> dict[str, Figure]:
    figure, (panel,) = new_figure(size=4)
    inputs, rows = finding.inputs, [row for row in finding.values["rows"] if row["n"]]
    effects, share = significance.Alternative(inputs["alternative"], inputs["scale"]), inputs["null_share"]
    p_values = np.geomspace(min(inputs["p"]) / 3, max(0.3, *inputs["p"]), 100)
    least = [probability(math.log(share / (1 - share)) - significance.log_bound(math.log(p))) for p in p_values]
    panel.loglog(p_values, [significance.null_fraction_at(p, effects, share) for p in p_values], label="exact")
    panel.plot(p_values, least, "--", color=COLOURS[1], label="lower bound")
    panel.plot(p_values, p_values, ":", color=GUIDE, label="the p-value itself")
    bars = np.reshape([(row["simulated"] - row["lower"], row["upper"] - row["simulated"]) for row in rows], (-1, 2))
    panel.errorbar([row["p"] for row in rows], [row["simulated"] for row in rows], bars.T, fmt="k.", label="simulated")
    panel.set(xlabel="p-value", ylabel="Fraction of true nulls")
    panel.legend(fontsize=8)
    return {"true-nulls": figure}


def calibrated(finding: Finding) -> dict[str, Figure]:
    figure, (panel,) = new_figure(size=4.4)
    for place, curve in enumerate(finding.values["curves"]):
        style = line_style(place)
        style["linestyle"] = "-" if curve["null_is_true"] else "--"
        label = f"{text(curve['name'])}: {'null true' if curve['null_is_true'] else 'power'}"
        panel.plot(curve["log_bayes_factors"], curve["rates"], label=label, **style)
        if curve["observed"] is not None and curve["null_is_true"]:
            panel.axvline(curve["observed"], color=style["color"], linewidth=1, linestyle=":")
    if any(curve["observed"] is not None for curve in finding.values["curves"]):
        panel.plot([], [], ":", color=GUIDE, label="observed")
    panel.set(yscale="log", xlabel="ln B for the alternative", ylabel="Fraction of simulations at or above")
    panel.legend(fontsize=7, loc="lower left")
    shade_jeffreys(panel, vertical=True)
    return {"calibrated-bayes-factors": figure}


FINDING_FIGURES: dict[str, Callable[[Finding], dict[str, Figure]]] = {
    "bayes-factors": bayes_factors,
    "model-average": model_average,
    "prior-width": prior_width,
    "lindley": lindley,
    "bound-table": bound_table,
    "true-nulls": true_nulls,
    "calibrated-bayes-factors": calibrated,
}
