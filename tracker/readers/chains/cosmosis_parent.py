"""The run whose rows CosmoSIS's importance sampler reweighted."""

from pathlib import Path

import numpy as np

from covertrack.tracker.errors import InputError
from covertrack.tracker.readers.chains.cosmosis_header import Header, count_in, read_header
from covertrack.tracker.readers.chains.folder import first_lines, root_of
from covertrack.tracker.readers.chains.output import Order, Output, read_columns


def parent_of(path: Path) -> Path | None:
    """The file whose rows an importance run reweighted, if it can be found. Its path is from a folder not on record."""
    header = read_header(path)
    if header.sampler != "importance" or not (given := Path(header.settings.get("input", ""))).name:
        return None
    theirs = [header.first_values[place] for place in header.places("old_post") if place < len(header.first_values)]
    for near in (path.with_name(given.name), *(folder / given for folder in path.parents)):
        for candidate in (near, Path(f"{root_of(near)}_1.txt"), Path(f"{near}.gz")):
            if candidate != path and first_lines(candidate, 1):
                other = read_header(candidate)
                if theirs and theirs[-1:] == [
                    other.first_values[each] for each in other.places("post") if other.first_values
                ]:
                    return candidate
    return None


def order_from_rows(output: Output, header: Header, path: Path) -> Order:
    """How a lost parent chose its points: a Markov chain repeats some, and a grid or hypercube spaces them evenly."""
    points = read_columns(output.parts[0], output.columns[: count_in(header.settings, "n_varied")][:10])
    if len(np.unique(points, axis=0)) < 0.98 * len(points):
        return Order.MARKOV
    axes = [axis for axis in map(np.unique, points.T) if len(axis) > 1]
    strays = (
        np.abs(axis - np.linspace(axis[0], axis[-1], len(axis))).max() * len(axis) / np.ptp(axis) for axis in axes
    )
    if len(points) >= 100 and axes and max(strays) < 1.5:
        return Order.GRID
    raise InputError(
        f"{path} reweights {header.settings.get('input') or 'another run'}, whose own weights are needed and cannot "
        "be told from these rows. Put that file beside it."
    )
