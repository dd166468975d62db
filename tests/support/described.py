"""A linear model whose data points have columns, as a survey's do."""

from dataclasses import replace
from itertools import product
from typing import Literal

import numpy as np

from covertrack.tracker.models.base import ModelSettings
from covertrack.tracker.models.linear import LinearSettings

ANGLES = [1, 2, 4, 8, 16, 32]
STATISTIC, PAIR, ANGLE = map(np.array, zip(*product(["plus", "minus"], [(1, 1), (1, 2)], ANGLES), strict=True))
COLUMNS = {"statistic": STATISTIC, "bin1": PAIR[:, 0], "bin2": PAIR[:, 1], "angle": ANGLE.astype(float)}
LABELS = tuple(f"xi[{kind}] {i}x{j} {angle}'" for kind, (i, j), angle in zip(STATISTIC, PAIR, ANGLE, strict=True))
DESIGN = np.column_stack([ANGLE**-0.2 * PAIR[:, 1], np.where(STATISTIC == "plus", 1, -0.5) * ANGLE**0.1])
COVARIANCE = 0.3 ** abs(np.subtract.outer(*[np.arange(len(ANGLE))] * 2))
BARYONS = -1.5 * np.where(STATISTIC == "plus", 1, 2) / ANGLE**1.5


class Described(ModelSettings):
    kind: Literal["described"]

    def build(self, ranges):
        return replace(LinearSettings(kind="linear", design=DESIGN).build(ranges), columns=COLUMNS, labels=LABELS)


def described(*scenarios, **changes):
    return {
        "name": "survey",
        "data": {"covariance": COVARIANCE, "observed": DESIGN @ [1.1, 0.1] + BARYONS},
        "model": {"kind": "described"},
        "parameters": {name: {"prior": {"uniform": [-20, 20]}, "truth": truth} for name, truth in [("a", 1), ("b", 0)]},
        "simulations": {"count": 100},
        "scenarios": list(scenarios),
    } | changes
