"""The sizes of the 68% and 95% regions that GetDist draws from a chain, with its default settings."""

from pathlib import Path

import numpy as np
from contourpy import contour_generator
from getdist import loadMCSamples

from covertrack.analysis.stats.outlines import Outline


def getdist_sizes(root):
    chain = loadMCSamples(str(Path(root).absolute()), no_cache=True)
    names = chain.getParamNames().list()
    if len(names) == 1:
        return [each.upper - each.lower for each in chain.getMargeStats().parWithName(names[0]).limits[:2]]
    density = chain.get2DDensityGridData(*names)
    lines = contour_generator(density.x, density.y, density.P, fill_type="OuterOffset")
    filled = (zip(*lines.filled(height, np.inf), strict=True) for height in density.contours[:2])
    return [Outline(tuple(r for p, o in each for r in np.split(p, o[1:-1]))).size for each in filled]
