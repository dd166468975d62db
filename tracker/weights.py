"""What unequal weights leave of a sample."""

from covertrack.tracker.arrays import Floats


def kish_count(weights: Floats) -> float:
    """Kish's effective number of samples, which allows for unequal weights but not for correlation along a chain."""
    scaled = weights / weights.max()
    return float(scaled.sum() ** 2 / (scaled @ scaled))
