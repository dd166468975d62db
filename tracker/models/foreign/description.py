"""What a pipeline says of itself, as the tables of an experiment and as a model."""

import time
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from covertrack.tracker import limits
from covertrack.tracker.digests import digest, file_digest
from covertrack.tracker.errors import InputError
from covertrack.tracker.inputs.files import ABSENT, content_of, is_users
from covertrack.tracker.models.base import BuiltModel, PriorFactor, Supplied
from covertrack.tracker.models.foreign.guest.parts import Parameter
from covertrack.tracker.models.foreign.process import Address, Crash, ExternalPrior, ForeignTheory
from covertrack.tracker.models.slow.model import SlowModel
from covertrack.tracker.readers.cobaya_walls import constraint_of

_TEXT_COLUMNS = ("likelihood", "statistic")
_IN_LABELS = {"likelihood": "{}", "statistic": "{}", "bin1": "bins {:g}", "bin2": "{:g}"}
_IN_LABELS |= {"angle": "{:.4g} arcmin", "multipole": "ell {:g}", "redshift": "z {:g}"}


@dataclass(frozen=True)
class Description:
    address: Address
    told: dict[str, Any]
    seconds_to_start: float

    @classmethod
    def asked(cls, address: Address) -> Self:
        began = time.perf_counter()
        try:
            told = address.ask("describe")
        except Crash as crash:
            raise InputError(f"{address.path} fails at its starting point: {crash}") from None
        if not told["parameters"]:
            raise InputError(f"{address.path} varies no parameter. Give some a prior or a range.")
        limits.DATA_POINTS.check(sum(len(block["data"]) for block in told["blocks"]), address.path)
        return cls(address, told, time.perf_counter() - began)

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        return {each["name"]: Parameter(**each) for each in self.told["parameters"]}

    @cached_property
    def _constraints(self) -> dict[str, str | None]:
        """For each external prior, the constraint that it amounts to, if it does."""
        external, values = self.told.get("external", {}), self.told.get("values", {})
        return {name: constraint_of(each["text"], self.parameters, values) for name, each in external.items()}

    @property
    def supplied(self) -> Supplied:
        tables = {
            name: {"prior": each.prior or None, "label": each.label, "nuisance": each.nuisance}
            for name, each in self.parameters.items()
        }
        aliases = {each.alias: name for name, each in self.parameters.items() if each.alias}
        return Supplied(self.address.path.name, tables, tuple(filter(None, self._constraints.values())), aliases)

    def built(self, emulate: bool) -> BuiltModel:
        from scipy.linalg import block_diag

        told, parameters = self.told, self.parameters
        observed = np.concatenate([block["data"] for block in told["blocks"]])
        covariance = block_diag(*(block["covariance"] for block in told["blocks"]))
        code = sorted({content_of(each) for each in [*told["code"], *told["files"]] if is_users(each)} - {ABSENT})
        slow = [each.is_slow for each in parameters.values()]
        model = SlowModel.opened(
            ForeignTheory(self.address, tuple(told["derived"]), tuple(told["constants"])),
            tuple(parameters),
            tuple(told["derived"]),
            version=digest(file_digest(self.address.path), code, told["versions"]),
            starts=np.array([told["point"]]),
            steps=np.array([each.step for each in parameters.values()]),
            held=self.address.as_prior,
            is_kept=emulate,
            slow=None if None in slow else np.array(slow),
        )
        model, columns = replace(model, seconds_to_start=self.seconds_to_start), self._columns()
        return BuiltModel(
            model,
            observed,
            (covariance + covariance.T) / 2,
            domain={name: (each.limits[0], each.limits[1]) for name, each in parameters.items() if each.limits},
            labels=tuple(_label(columns, row) for row in range(len(observed))),
            columns=columns,
            data_file=Path(told["data_file"]) if told.get("data_file") else None,
            identity=digest(model.identity, observed, covariance, told.get("external")),
            reference={name: each.start for name, each in parameters.items()},
            derived_labels={name: told["labels"][name] for name in told["derived"] if name in told["labels"]},
            external=self._external(),
        )

    def _external(self) -> PriorFactor | None:
        if not (names := tuple(name for name, constraint in self._constraints.items() if constraint is None)):
            return None
        inputs = {each for name in names for each in self.told["external"][name]["inputs"]}
        return PriorFactor(
            names, ExternalPrior(self.address, names), tuple(filter(inputs.__contains__, self.parameters))
        )

    def _columns(self) -> dict[str, NDArray[Any]]:
        tables = [{"likelihood": [each["name"]] * len(each["data"])} | each["columns"] for each in self.told["blocks"]]
        columns = {}
        for key in (each for each in _IN_LABELS if any(each in table for table in tables)):
            blank = "" if key in _TEXT_COLUMNS else np.nan
            parts = (table.get(key, [blank] * len(table["likelihood"])) for table in tables)
            columns[key] = np.array(list(chain(*parts)), dtype=type(blank))
            if len(columns[key]) != len(columns["likelihood"]):
                raise InputError(f"{self.address.path}: data_columns['{key}'] needs one value for each data point.")
        return columns


def _label(columns: dict[str, NDArray[Any]], row: int) -> str:
    values = {key: column[row].item() for key, column in columns.items()}
    return " ".join(_IN_LABELS[key].format(value) for key, value in values.items() if value == value != "")
