"""A chain in GetDist's format whose ordinary 68% and 95% contours are the regions to publish."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from covertrack.analysis.levels import PUBLISHED_LEVELS, marginal_name
from covertrack.analysis.results.latex import symbol
from covertrack.analysis.stats.outlines import Contour
from covertrack.analysis.stats.stand_ins import stand_in_points
from covertrack.tracker.errors import InputError

# GetDist smooths fewer points more.
_POINTS = 200_000
_MARK = "# Drawn by covertrack to give calibrated 68% and 95% regions. It is no posterior."


def write_chain(contours: Sequence[Contour], labels: Mapping[str, str], root: Path) -> list[Path]:
    """From the regions of one marginal. It replaces only a chain that it wrote itself."""
    inner, outer = _to_publish(contours)
    names, bounds = inner.parameters, np.array(inner.bounds)
    root = root.with_suffix("") if root.suffix == ".txt" else root
    if root.is_dir() or not root.name:
        raise InputError(f"{root} is a folder. Name the chain's root, such as {root / 'corrected'}.")
    files = [Path(f"{root}{ending}") for ending in (".txt", ".paramnames", ".ranges", ".properties.ini")]
    _refuse_other_chains(root, files)
    points = stand_in_points((inner.outline, outer.outline), PUBLISHED_LEVELS, bounds, _POINTS)
    if points is None:
        raise InputError(
            f"No density has these 68% and 95% regions of {marginal_name(names)} for its contours: they are too near "
            "in size, or nearly fill the prior. Draw their edges, which --format csv gives."
        )
    # GetDist splits its lines at white space, and gives these other characters meanings.
    plain = [re.sub(r"[\s*?#!]", "_", name) for name in names]
    limits = [" ".join(repr(each) if np.isfinite(each) else "N" for each in pair) for pair in bounds.tolist()]
    root.parent.mkdir(parents=True, exist_ok=True)
    figures = 5 + int(np.log10(abs(points).max(axis=0) / points.std(axis=0)).max())
    np.savetxt(files[0], points, "1 0" + f" %.{figures}g" * len(names), header=_MARK, comments="")
    texts = (
        "".join(f"{own} {symbol(name, labels.get(name))}\n" for own, name in zip(plain, names, strict=True)),
        "".join(f"{own} {pair}\n" for own, pair in zip(plain, limits, strict=True)),
        "burn_removed = T\nsampler = uncorrelated\n",
    )
    for file, text in zip(files[1:], texts, strict=True):
        file.write_text(text, encoding="utf-8")
    return files


def _to_publish(contours: Sequence[Contour]) -> tuple[Contour, Contour]:
    if len({each.parameters for each in contours}) != 1:
        raise InputError("A chain holds the regions of one marginal. Name its one or two parameters, with --params.")
    if not set(PUBLISHED_LEVELS) <= {each.level for each in contours}:
        raise InputError("A chain holds the 68% and the 95% region. Add both to --levels.")
    name, by_level = marginal_name(contours[0].parameters), {each.level: each for each in contours if each.publish}
    if not set(PUBLISHED_LEVELS) <= by_level.keys():
        raise InputError(f"{name} has no corrected 68% and 95% regions to draw. `contours` and `coverage` say why.")
    inner, outer = (by_level[level] for level in PUBLISHED_LEVELS)
    if inner.open or outer.open:
        raise InputError(f"A region of {name} is open, and a chain would draw it closed. `contours` says what to do.")
    if not all(each.outline.is_solid for each in (inner, outer)):
        raise InputError(f"GetDist cannot draw the regions of {name}, which are empty or have discrete values.")
    return inner, outer


def _refuse_other_chains(root: Path, files: Sequence[Path]) -> None:
    """GetDist would also read ROOT_1.txt and ROOT.1.txt as part of this one."""
    numbered = re.compile(rf"{re.escape(root.name)}[._]\d+\.txt")
    others = [each for each in root.parent.glob("*.txt") if numbered.fullmatch(each.name)]
    is_ours = False
    if files[0].is_file():
        with files[0].open("rb") as file:
            is_ours = file.read(len(_MARK)) == _MARK.encode()
    if others := others + [each for each in files if each.exists() and not is_ours]:
        raise InputError(f"{others[0]} belongs to another chain. Name another root.")
