"""Coverage, its error and the corrected level over the truths."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import Collection
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure

from covertrack.analysis.figures.contours import draw_outline
from covertrack.analysis.figures.style import CORRECTED, GUIDE, axis_label, new_figure, text
from covertrack.analysis.levels import PUBLISHED_LEVELS, marginal_name, names_text, percent
from covertrack.analysis.stats.coverage import clopper_pearson
from covertrack.analysis.stats.maps import TruthMap
from covertrack.analysis.stats.outlines import Contour, credibility_of, radius
from covertrack.tracker.arrays import Floats
from covertrack.tracker.records.fits import Region
from covertrack.tracker.records.runs import Run

_LEVEL = PUBLISHED_LEVELS[0]
_PIXELS = 64
_TICKS = np.array([0.2, 0.4, 0.55, 0.68, 0.8, 0.9, 0.95, 0.99, 0.999, 0.99999, 0.9999999])


def map_figure(run: Run, mapped: TruthMap, region: Region, neyman: Sequence[Contour] = ()) -> Figure:
    """Curves for one parameter and images for two. With more, each dot is a truth, and the worst lie on top."""
    figure, panels = new_figure(2 if len(mapped.names) == 1 else 3, size=3.5)
    axes = [mapped.names.index(name) for name in dict.fromkeys([*region, *mapped.names]) if name in mapped.names][:2]
    if len(axes) == 1:
        _draw_curves(panels, mapped, region)
    else:
        _draw_plane(figure, panels, mapped, region, axes)
    names = tuple(mapped.names[axis] for axis in axes)
    for panel in panels:
        for letter, axis in zip("xy", axes, strict=False):
            label = f"True {axis_label(mapped.names[axis], run.labels)}"
            scale = "log" if mapped.atlas.chart.frame.logarithmic[axis] else "linear"
            panel.set(**{f"{letter}label": label, f"{letter}scale": scale})
    outlines = [each for each in neyman if each.parameters == names and len(names) == 2]
    for each in outlines:
        draw_outline(panels[0], each.outline, fill=False, edgecolor="k", linewidth=0.8, zorder=2)
    lines = " (lines: Neyman regions)" if outlines else ""
    averaged = f"\non average over the simulated values of {names_text(mapped.averaged)}" * bool(mapped.averaged)
    about = f"the {percent(_LEVEL)} region of {marginal_name(region)}{lines}{averaged}"
    figure.suptitle(text(f"{run.title}: {about}"), fontsize=10)
    return figure


def _evenly(mapped: TruthMap, axis: int, n: int) -> Floats:
    values = mapped.probes[:, axis]
    spacing = np.geomspace if mapped.atlas.chart.frame.logarithmic[axis] else np.linspace
    return np.asarray(spacing(values.min(), values.max(), n))


def _read(mapped: TruthMap, region: Region, truths: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Coverage and its 95% limits in per cent, and the corrected radius; NaN off the map."""
    inside = mapped.atlas.chart.holds(truths)
    local, worth = mapped.at(region, truths[inside]), mapped.worth(region, truths[inside])
    coverage = local.coverage(_LEVEL)
    limits = np.array(clopper_pearson(coverage * worth, worth))
    values = np.full((4, len(truths)), np.nan)
    values[:, inside] = [100 * coverage, *(100 * limits), local.corrected_radius(_LEVEL)]
    return values[0], values[1], values[2], np.where(np.isinf(values[3]), np.nan, values[3])


def _draw_curves(panels: list[Axes], mapped: TruthMap, region: Region) -> None:
    x = _evenly(mapped, 0, 200)
    coverage, lower, upper, corrected = _read(mapped, region, x[:, None])
    panels[0].fill_between(x, lower, upper, color=CORRECTED, alpha=0.25, linewidth=0)
    titles = ("Coverage (%), with 95% interval", "Corrected level (%)")
    for panel, values, title in zip(panels, (coverage, 100 * credibility_of(corrected)), titles, strict=True):
        panel.plot(x, values, color=CORRECTED)
        panel.axhline(100 * _LEVEL, color=GUIDE, linewidth=0.8)
        panel.set_ylabel(title)


def _draw_plane(figure: Figure, panels: list[Axes], mapped: TruthMap, region: Region, axes: list[int]) -> None:
    is_image = len(mapped.names) == 2
    if is_image:
        truths = np.stack(np.meshgrid(*(_evenly(mapped, axis, _PIXELS) for axis in range(2))), axis=-1).reshape(-1, 2)
        # Truths along a line cover no pixels.
        is_image = mapped.atlas.chart.holds(truths).mean() > 0.05
    if not is_image:
        truths = mapped.probes[np.argsort(-mapped.at(region, mapped.probes).coverage(_LEVEL))]
    coverage, lower, upper, corrected = _read(mapped, region, truths)
    # Scales that always span some way keep a correct pipeline's noise from looking like structure.
    ends = np.r_[corrected, radius(1 - np.array([0.55, 0.8]))]
    centred = CenteredNorm(100 * _LEVEL, max(15, np.nanmax(abs(coverage - 100 * _LEVEL))))
    shown = (
        ("Coverage (%)", coverage, {"cmap": "RdBu", "norm": centred}),
        (
            "Its 95% error (points)",
            (upper - lower) / 2,
            {"cmap": "Greys", "vmin": 0, "vmax": np.nanmedian(upper - lower) * 1.5},
        ),
        ("Corrected level", corrected, {"cmap": "viridis", "vmin": np.nanmin(ends), "vmax": np.nanmax(ends)}),
    )
    drawn: Collection
    for panel, (title, values, style) in zip(panels, shown, strict=True):
        x, y = truths[:, axes].T
        if is_image:
            grids = (each.reshape(_PIXELS, _PIXELS) for each in (x, y, values))
            drawn = panel.pcolormesh(*grids, rasterized=True, **style)
        else:
            drawn = panel.scatter(x, y, c=values, s=max(8, 1000 // len(x)), linewidths=0, rasterized=True, **style)
        panel.set_title(title, fontsize=9)
        bar = figure.colorbar(drawn, ax=panel)
        bar.ax.tick_params(labelsize=8)
        if values is coverage:
            bar.ax.set_ylim(max(0, bar.ax.get_ylim()[0]), min(100, bar.ax.get_ylim()[1]))
    low, high = bar.ax.get_ylim()
    ticks = _TICKS[(radius(1 - _TICKS) >= low) & (radius(1 - _TICKS) <= high)]
    bar.set_ticks(radius(1 - ticks).tolist(), labels=[percent(each) for each in ticks])
