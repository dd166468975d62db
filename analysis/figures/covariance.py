"""Approximate covariances and uncertain redshifts (Sellentin & Starck 2019, figures 4 to 8)."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from covertrack.analysis.figures.contours import draw_outline
from covertrack.analysis.figures.style import (
    COLOURS,
    GUIDE,
    arrange,
    axis_label,
    line_style,
    new_figure,
    panel_grid,
    shortened,
    text,
)
from covertrack.analysis.stats.biasing import relative_differences
from covertrack.analysis.stats.outlines import Outline
from covertrack.tracker.records.measurements import Finding

_SIZE = (3.3, 3.2)
_FORCING = {"eq. 3.15": ("b_matching", COLOURS[1], ":"), "nearest": ("b_nearest", COLOURS[0], "-")}
_LEVELS = "68% and 90% regions"


def _draw_regions(panel: Axes, regions: Sequence[Any], label: str, colour: str, dashes: str | None) -> None:
    """Nested regions, filled if they have no dashes. Intervals of one parameter take a row of their own."""
    row = len(panel.collections) // max(1, len(regions))
    for place, parts in enumerate(regions):
        outline, name = Outline(tuple(map(np.array, parts))), "" if place else label
        if outline.parts and outline.parts[0].shape[1] == 1:
            low, high = np.hstack(outline.parts)
            panel.hlines([-row] * len(low), low, high, color=colour, linewidth=2 if place else 6, label=name)
        elif dashes is None:
            draw_outline(panel, outline, facecolor=colour, alpha=0.3, linewidth=0, label=name)
        else:
            style = {"edgecolor": colour, "linestyle": dashes, "linewidth": 0.9 if place else 1.5}
            draw_outline(panel, outline, fill=False, label=name, zorder=3, **style)


def _label_axes(panel: Axes, finding: Finding) -> None:
    names = [axis_label(name, finding.values["labels"]) for name in finding.values["region"]]
    panel.locator_params(nbins=5)
    panel.set_xlabel(names[0])
    if len(names) > 1:
        panel.set_ylabel(names[1])
    else:
        panel.set_yticks([])
        panel.margins(y=0.3)


def _mark(panel: Axes, points: Any, height: float = 1, **style: Any) -> None:
    """Points of one parameter lie above the intervals."""
    x, *y = np.transpose(points)
    panel.plot(x, y[0] if y else np.full(len(x), height), linestyle="", **style)


def _forcing(finding: Finding) -> dict[str, Figure]:
    values = finding.values
    rows = sorted(values["rows"], key=lambda row: row["point"])
    column = {key: np.array([row[key] for row in rows], dtype=float) for key in rows[0] if key != "label"}
    figure, (left, right) = panel_grid(2, 1, range(2))
    for key, marker, colour, label in (("best", "o", GUIDE, "best fit"), ("target", "^", COLOURS[3], "target")):
        residuals = column[f"residual_{key}"] / column["sd"]
        left.plot(column["point"], residuals, marker, color=colour, markersize=3, label=f"residuals of the {label}")
    left.axhline(0, color="black", linewidth=0.6)
    left.set(xlabel="Data point", ylabel="(data - prediction) / sd")
    for name, regions in values["outlines"].items():
        _, colour, dashes = _FORCING.get(name, ("", GUIDE, None))
        _draw_regions(right, regions, f"B: {name}", colour, dashes)
    for point, colour, label in (
        (values["fits"][0]["best"], "black", "best fit"),
        (finding.inputs["target"], COLOURS[3], "target"),
    ):
        _mark(
            right, [[point[name] for name in values["region"]]], marker="*", ms=11, color=colour, label=label, zorder=4
        )
    _label_axes(right, finding)
    right.set_title(_LEVELS, fontsize=9)
    factors = {name: column[key] for name, (key, *_) in _FORCING.items() if np.isfinite(1 / column[key]).all()}
    differences = {"relative-differences": _differences(factors)} if factors else {}
    return {"forced-posterior": arrange(figure, _SIZE)} | differences


def _differences(factors: dict[str, Any]) -> Figure:
    figure, panels = new_figure(2, len(factors))
    for row, (name, each) in enumerate(factors.items()):
        kinds = zip(panels[2 * row :], ("Covariance", "Precision"), relative_differences(each), strict=False)
        for panel, kind, matrix in kinds:
            extent = (0.5, len(each) + 0.5, len(each) + 0.5, 0.5)
            image = panel.imshow(matrix.clip(0.01), norm=LogNorm(0.01, 100), extent=extent, interpolation="nearest")
            panel.set_title(f"{kind}, B: {name}; largest {matrix.max():.3g}", fontsize=9)
            panel.set(xlabel="Data point", ylabel="Data point")
    figure.colorbar(image, ax=panels, label="Relative difference R (eq. 3.17)", shrink=0.8, extend="both")
    return figure


def _draw_diagonal(panel: Axes) -> None:
    panel.plot([0, 1], [0, 1], color=GUIDE, linewidth=0.8, linestyle="--")
    panel.set(xlim=(0, 1), ylim=(0, 1), xlabel="Credibility of the contour", ylabel="Coverage")


def _sweep(finding: Finding) -> dict[str, Figure]:
    sigmas, plain = finding.values["sigmas"], finding.values["plain"]
    figure, panels = panel_grid(1 + bool(plain), 1, range(1 + bool(plain)))
    if plain:
        _draw_regions(panels[0], plain, "posterior without B", GUIDE, None)
        _label_axes(panels[0], finding)
        panels[0].set_title("Best fits of the observed data", fontsize=9)
    for place, each in enumerate(sigmas):
        style = line_style(place - 1) if place else {"color": "black"}
        label = rf"$\sigma$ = {each['sigma']:g}, r = {each['r']:.2f}{', redrawn' * each['redraw']}" if place else "no B"
        lowest, median, highest = each["coverage"]
        panels[-1].fill_between(each["levels"], lowest, highest, color=style["color"], alpha=0.2, linewidth=0)
        panels[-1].plot(each["levels"], median, label=label, linewidth=1.4, **style)
        if plain:
            size = {"marker": ".", "ms": 3} if place else {"marker": "*", "ms": 8}
            _mark(panels[0], each["best_fits"], 1 + place, color=style["color"], zorder=4 - place / 100, **size)
    _draw_diagonal(panels[-1])
    panels[-1].set_title("Median and range of the draws of B", fontsize=9)
    figures = {"bias-sweep": arrange(figure, _SIZE)}
    return figures | ({"debiased-posterior": _debiased(finding, plain, sigmas[1:][-4:])} if plain else {})


def _debiased(finding: Finding, plain: Sequence[Any], sigmas: Sequence[dict[str, Any]]) -> Figure:
    figure, panels = panel_grid(len(sigmas), 1, range(len(sigmas)))
    for panel, each in zip(panels, sigmas, strict=True):
        _draw_regions(panel, plain, "as labelled", GUIDE, None)
        _draw_regions(panel, each["marginalised"], "marginalised over B", COLOURS[1], ":")
        _draw_regions(panel, each.get("corrected", ()), "corrected by coverage", COLOURS[0], "-")
        _label_axes(panel, finding)
        panel.set_title(rf"$\sigma$ = {each['sigma']:g}", fontsize=9)
    for panel in panels[1:]:
        panel.sharex(panels[0])
        panel.sharey(panels[0])
    panels[0].autoscale_view()
    return arrange(figure, _SIZE, _LEVELS)


def _marginalised(finding: Finding) -> dict[str, Figure]:
    regions = finding.values["outlines"]
    return {"marginalised-posterior": _debiased(finding, regions["plain"], [finding.inputs | regions])}


def _redshifts(finding: Finding) -> dict[str, Figure]:
    figure, (left, right) = panel_grid(2, 1, range(2))
    release, *realisations = finding.values["first_bin"]
    for place, each in enumerate(realisations):
        left.plot(
            each["z"], each["density"], color=COLOURS[7], linewidth=0.5, label="" if place else "realisations of n(z)"
        )
    left.plot(release["z"], release["density"], color="black", linewidth=1.4, label="the survey's n(z)")
    left.set(xlabel="z", ylabel="n(z) of the first bin", xlim=(0, 0.6 * release["z"][-1]))
    for place, (name, (levels, coverage, lower, upper)) in enumerate(finding.values["curves"].items()):
        style = line_style(place)
        right.fill_between(levels, lower, upper, color=style["color"], alpha=0.15, linewidth=0)
        right.plot(levels, coverage, label=text(shortened(name)), linewidth=1.1, **style)
    _draw_diagonal(right)
    return {"redshift-errors": arrange(figure, _SIZE)}


FINDING_FIGURES: dict[str, Callable[[Finding], dict[str, Figure]]] = {
    "forced-best-fit": _forcing,
    "bias-sweep": _sweep,
    "bias-marginal": _marginalised,
    "redshift-errors": _redshifts,
}
