"""A model that is known only by the theory vectors that its user has stored."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from covertrack.tracker.arrays import Booleans, Floats
from covertrack.tracker.cache import cache_folder
from covertrack.tracker.digests import digest
from covertrack.tracker.errors import InputError, suggestion
from covertrack.tracker.models.base import BuiltModel, ModelSettings, Ranges
from covertrack.tracker.models.slow.library import Calls
from covertrack.tracker.models.slow.model import Tangent
from covertrack.tracker.readers.arrays import as_floats, load_npz
from covertrack.tracker.settings import InputPath

_FEWEST_FOR_A_PARAMETER = 4
# theory_3, theory[3], or CosmoSIS's data_vector--2pt_theory_3.
_THEORY_COLUMN = re.compile(r"(.*theory)[_\[.]?(\d+)\]?", re.IGNORECASE)


@dataclass(frozen=True)
class PointsModel:
    """Its calls have rows like those of a slow model. It answers only through an emulator."""

    parameters: tuple[str, ...]
    outputs: tuple[str, ...]
    given: Calls
    held: tuple[str, ...] = ()

    @property
    def n_data(self) -> int:
        return int(self.given.rows.shape[1]) - len(self.outputs) - 1

    @property
    def identity(self) -> str:
        return digest(self.parameters, self.outputs, self.given.theta, np.nan_to_num(self.given.rows))

    @property
    def folder(self) -> Path:
        return cache_folder() / "points" / self.identity[:16]

    @property
    def slow(self) -> Booleans:
        return np.ones(len(self.parameters), dtype=bool)

    @property
    def tangent(self) -> Tangent:
        good = self.given.take(~self.given.failed)
        theta, extras = good.theta, good.rows[:, self.n_data :]
        slopes = np.linalg.lstsq((theta - theta.mean(axis=0)) / theta.std(axis=0), extras - extras.mean(axis=0))[0]
        return Tangent(theta.mean(axis=0), extras.mean(axis=0), slopes / theta.std(axis=0)[:, None])

    def calls(self) -> Calls:
        return self.given

    def predict(self, theta: Floats) -> Floats:
        raise InputError("a model of stored points cannot do this before it is trained. Give the vector itself.")

    extras = predict


class PointsSettings(ModelSettings):
    """``file`` is an NPZ with ``names``, ``parameters`` and ``theory``, or a chain with columns theory_0, ..."""

    kind: Literal["points"]
    file: InputPath

    def build(self, ranges: Ranges) -> BuiltModel:
        is_npz = self.file.suffix.lower() == ".npz"
        columns, derived, theory = self._of_npz() if is_npz else self._of_chain()
        known = {name.rpartition("--")[2].lower(): name for name in columns} | {name: name for name in columns}
        for name in ranges:
            if name not in known and name.lower() not in known:
                raise InputError(f"{self.file} has no parameter '{name}'. {suggestion(name, columns)}")
        used = [known.get(name) or known[name.lower()] for name in ranges]
        theta, works = np.column_stack([columns[name] for name in used]), np.asarray(np.isfinite(theory).all(axis=1))
        self._check(theta, works, {name: each for name, each in columns.items() if name not in (*used, *derived)})
        outputs = [name for name in derived if name not in used and np.isfinite(columns[name][works]).all()]
        rows = np.column_stack([theory, *(columns[name] for name in outputs), np.zeros(len(theta))])
        calls = Calls(theta, np.where(works[:, None], rows, np.nan))
        names = tuple(name.rpartition("--")[2] for name in outputs)
        model = PointsModel(tuple(ranges), names, calls.take(np.unique(theta, axis=0, return_index=True)[1]))
        return BuiltModel(model, identity=model.identity)

    def _check(self, theta: Floats, works: Booleans, others: dict[str, Floats]) -> None:
        for name in (name for name, column in others.items() if np.ptp(column) > 0):
            raise InputError(f"{self.file} varies {name} too. Add it under [parameters]; a scenario can fix it.")
        if not np.isfinite(theta).all():
            raise InputError(f"{self.file}: some parameters are NaN or infinite. Remove those rows.")
        distinct, fewest = np.unique(theta[works], axis=0), _FEWEST_FOR_A_PARAMETER * (theta.shape[1] + 1)
        if len(distinct) < fewest or not np.ptp(distinct, axis=0).all():
            raise InputError(f"{self.file} needs at least {fewest} different points, which vary in every parameter.")

    def _of_npz(self) -> tuple[dict[str, Floats], list[str], Floats]:
        """Any other array with a number for each point is a derived parameter."""
        arrays = load_npz(self.file)
        for key in (each for each in ("names", "parameters", "theory") if each not in arrays):
            raise InputError(f"{self.file} has no array '{key}'. Save names, parameters and theory.")
        names = arrays.pop("names").astype(str).ravel().tolist()
        theta, theory = (as_floats(arrays.pop(key), f"{self.file}, '{key}'") for key in ("parameters", "theory"))
        theta = theta[:, None] if theta.ndim == 1 else theta
        if theory.ndim != 2 or theta.shape != (len(theory), len(set(names))):
            raise InputError(
                f"{self.file}: 'parameters' has shape {theta.shape} and 'theory' {theory.shape}. Give each a row for "
                f"every point, and 'parameters' a column for each of the {len(names)} names, which must differ."
            )
        derived = {
            key: each.astype(float)
            for key, each in arrays.items()
            if each.shape == (len(theory),) and each.dtype.kind == "f"
        }
        return derived | dict(zip(names, theta.T, strict=True)), [key for key in derived if key not in names], theory

    def _of_chain(self) -> tuple[dict[str, Floats], list[str], Floats]:
        from covertrack.tracker.readers.chains import read_chain

        samples = read_chain(self.file, burn_in=0, allow_unfinished=True)
        columns, matches = samples.columns, [each for each in map(_THEORY_COLUMN.fullmatch, samples.names) if each]
        if not matches:
            raise InputError(f"{self.file} has no columns theory_0, theory_1, ... Save the theory vector in the chain.")
        stems = list(dict.fromkeys(match[1] for match in matches))
        matches.sort(key=lambda match: (stems.index(match[1]), int(match[2])))
        theory = np.column_stack([columns.pop(match[0]) for match in matches])
        # A chi2 is that of the observed data, so it has no truth.
        columns = {name: each for name, each in columns.items() if "chi2" not in name.lower()}
        return columns, [name for name in samples.derived if name in columns], theory
