"""The shear model against pyccl, and the paper's figure 8 from a cold cache."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.harness import PUBLISHED_DATA, Case, Cost, time_call, time_command
from benchmarks.pyccl_shear import pyccl_xi
from covertrack.tracker.models.shear.build import survey_of
from covertrack.tracker.models.shear.kind import ShearSettings
from covertrack.tracker.models.shear.settings import Cosmology, RedshiftSettings
from covertrack.tracker.models.shear.spectra import pyccl_cosmology

KIDS450 = PUBLISHED_DATA / "kids450" / "kidsdata"
EXAMPLES = Path(__file__).parents[1] / "examples" / "shear"
RANGES = {"omega_m": (0.09, 0.65), "sigma8": (0.37, 1.1)}
# A lean sampling, which still keeps pyccl within chi2 = 0.05 of its converged answer.
_LEAN = {"n_multipoles": 60, "n_redshifts": 141}
_TEN_MINUTES = Cost(600)


def cases(quick: bool) -> Iterator[Case]:
    if not KIDS450.is_dir():
        return
    if quick:
        yield from _predictions()
        return
    with patch.dict(os.environ, COVERTRACK_CACHE=str(Path("cache").resolve())):
        Path("data").mkdir()
        Path("data/kidsdata").symlink_to(KIDS450)
        shutil.copy(EXAMPLES / "redshifts.toml", ".")
        cold = time_command("redshifts", "redshifts.toml", "--plot", "figures", "--workers", 2)
        yield Case("Figure 8 from a cold cache: 4 x 1,000 n(z), 500,000 fits", cold, "our limit", _TEN_MINUTES, 1)
        yield from _predictions()


def _predictions() -> Iterator[Case]:
    settings = ShearSettings(kind="shear", release=KIDS450)
    model, survey, truth = settings.build(RANGES).model, survey_of(settings), np.array([[0.2, 0.838]])
    point = Cosmology(omega_m=0.2, sigma8=0.838)
    warm, densities = pyccl_cosmology(point, "camb"), [each.bootstraps[1] for each in survey.bins]
    peer = time_call(lambda: pyccl_xi(warm, survey, densities=densities, **_LEAN), repeats=5)
    for noise in ("bootstrap", "poisson"):
        redshifts = RedshiftSettings(noise=noise, hold_mean=True)
        ours = time_call(lambda r=redshifts: [model.with_redshifts(r, n, 1).predict(truth) for n in range(100)], 5)
        yield Case(f"KiDS-450 prediction for a new {noise} n(z)", Cost(ours.seconds / 100), "pyccl, warm", peer, 100)

    points = np.random.default_rng(0).uniform(*np.transpose(list(RANGES.values())), (10_000, 2))
    ours = time_call(lambda: model.predict(points), repeats=5)
    peer = time_call(lambda: pyccl_xi(pyccl_cosmology(point, "camb"), survey, **_LEAN), repeats=2)
    yield Case("KiDS-450 prediction for a new cosmology", Cost(ours.seconds / len(points)), "pyccl and CAMB", peer)
