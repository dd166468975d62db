"""bilby's results, as JSON or HDF5: equally weighted samples, with their priors, ln Z and the injected values."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from covertrack.tracker import limits
from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import InputError
from covertrack.tracker.readers.chains.folder import Folder, root_of, unpacked
from covertrack.tracker.readers.chains.hdf5 import is_hdf5, open_hdf5
from covertrack.tracker.readers.chains.nested import evidence_from
from covertrack.tracker.readers.chains.output import (
    Bounds,
    ChainSource,
    Claim,
    Order,
    OtherFormatError,
    Output,
    interval,
    name_columns,
)
from covertrack.tracker.readers.chains.saved_arrays import part_of
from covertrack.tracker.readers.text import check_size
from covertrack.tracker.records.posterior import RecordedPrior

RESULT = re.compile(r"(?P<label>.+)_result\.(json(\.gz)?|hdf5|h5|pkl)")
_DENSITIES = ("log_likelihood", "log_prior")
_KEYS = (
    *("sampler", "search_parameter_keys", "posterior", "priors", "injection_parameters", "use_ratio"),
    *("log_evidence", "log_evidence_err", "log_noise_evidence", "sampler_kwargs"),
)
_NESTED = re.compile(r".*nest.*|.*polychord|nessai|inessai|nautilus|pocomc")
_NORMAL = ("Gaussian", "Normal", "TruncatedGaussian", "TruncatedNormal")


def _is_result(path: Path) -> bool:
    if is_hdf5(path):
        with open_hdf5(path) as file:
            return "search_parameter_keys" in file and "posterior" in file
    with unpacked(path) as file:
        head = file.read(2048)
    is_json = head.lstrip(b"\xef\xbb\xbf \r\n").startswith(b"{")
    return (is_json and b'"label"' in head and b'"sampler"' in head) or bool(RESULT.fullmatch(path.name))


def claim(path: Path, folder: Folder) -> Claim:
    if not _is_result(path):
        raise OtherFormatError("it is not a result with `posterior` and `search_parameter_keys`")
    root = root_of(path)
    # One result may have been saved in several forms.
    forms = folder.present(root.name, ".hdf5", ".h5", ".json") if RESULT.fullmatch(path.name) else []
    return Claim(root, [next(filter(_is_result, forms), path)])


def _decoded(item: Any, path: Path) -> Any:
    """A group or dataset, as JSON would hold it."""
    if hasattr(item, "keys"):
        return {name: _decoded(each, path) for name, each in item.items() if not hasattr(each, "keys")}
    limits.ARRAY_VALUES.check(item.size, path)
    value = np.asarray(item.asstr(errors="replace")[()] if item.dtype.kind in "OS" else item[()])
    return value if value.ndim else None if value.item() == "__none__" else value.item()


def _read(path: Path) -> dict[str, Any]:
    if path.suffix == ".pkl":
        raise InputError(f"{path} is a pickle, and pickles are never loaded. Save the result as JSON or HDF5.")
    if is_hdf5(path):
        with open_hdf5(path) as file:
            limits.ARRAY_VALUES.check(sum(getattr(each, "size", 0) for each in file["posterior"].values()), path)
            result = {key: _decoded(file[key], path) for key in _KEYS if key in file}
            return result | {"priors": json.loads(result.get("priors") or "{}")}
    check_size(path, limits.TEXT_BYTES)
    with unpacked(path) as file:
        return dict(json.load(file))


def _content(item: Any) -> dict[str, Any]:
    """A mapping, which JSON may wrap to say what class it was."""
    inner = item.get("content", item) if isinstance(item, dict) else None
    return inner if isinstance(inner, dict) else {}


def _number(item: Any) -> float | None:
    return float(item) if isinstance(item, int | float) and math.isfinite(item) else None


def _real_columns(posterior: Mapping[str, Any]) -> dict[str, Floats]:
    """Text and complex numbers are left out."""
    columns = {}
    for name, column in posterior.items():
        with suppress(ValueError):
            if (values := np.asarray(column)).dtype.kind in "fiub" and values.ndim == 1:
                columns[name] = values.astype(float)
    return columns


def _prior(priors: Mapping[str, Any], sampled: Sequence[str]) -> tuple[Bounds, RecordedPrior]:
    kinds = {name: _content(each).get("__name__") for name, each in priors.items()}
    bounds, tables = {}, {}
    for name in sampled:
        given = {key: _number(each) for key, each in _content(_content(priors.get(name)).get("kwargs")).items()}
        ends, kind = [given.get("minimum"), given.get("maximum")], kinds.get(name)
        bounds[name] = interval(*ends)
        if kind in ("Uniform", "LogUniform") and None not in ends:
            tables[name] = {"uniform" if kind == "Uniform" else "log_uniform": ends}
        elif kind in _NORMAL and given.get("mu") is not None and given.get("sigma"):
            tables[name] = {"normal": [given["mu"], given["sigma"]]}
    # A constraint is on a function of the parameters, which the result does not hold.
    if "Constraint" in kinds.values():
        return bounds, RecordedPrior(obstacle="Its constraints cannot be normalised")
    return bounds, RecordedPrior(tables)


def _densities(result: Mapping[str, Any], columns: Mapping[str, Floats], points: Floats) -> list[Floats]:
    """ln L and ln prior, as far as they are there and belong to the points beside them."""
    known = takewhile(lambda name: name in columns and np.isfinite(columns[name]).all(), _DENSITIES)
    densities = [columns[name] for name in known]
    if not densities:
        return []
    if result.get("use_ratio"):
        # The samples then hold ln L less that of pure noise, while ln Z does not.
        densities[0] = densities[0] + (_number(result.get("log_noise_evidence")) or 0)
    # With emcee, bilby lists the points walker by walker but their densities step by step.
    n_walkers = int(_number(_content(result.get("sampler_kwargs")).get("nwalkers")) or 1)
    repeats = (points[1:] == points[:-1]).all(axis=1)
    for count in (1, n_walkers if n_walkers > 0 and len(points) % n_walkers == 0 else 1):
        ordered = [each.reshape(-1, count).T.ravel() for each in densities]
        if np.allclose(np.diff(ordered[0])[repeats], 0, atol=1e-6):
            return ordered
    return []


def _output(result: Mapping[str, Any], path: Path) -> Output:
    columns = _real_columns(_content(result["posterior"]))
    sampled = [str(name) for name in result["search_parameter_keys"]]
    if not columns.keys() >= set(sampled) or len({len(each) for each in columns.values()}) != 1:
        raise InputError(f"{path} holds no table of posterior samples. Check that the sampler finished.")
    derived = [name for name in columns if name not in (*sampled, *_DENSITIES)]
    names = name_columns(len(sampled) + len(derived), [*sampled, *derived], path)
    densities = _densities(result, columns, np.column_stack([columns[name] for name in sampled]))
    bounds, prior = _prior(_content(result.get("priors")), sampled)
    injected = {name: _number(each) for name, each in _content(result.get("injection_parameters")).items()}
    is_nested = _NESTED.fullmatch(str(result.get("sampler")).lower())
    return Output(
        [part_of(lambda: [*(columns[name] for name in names), *densities], (len(columns[names[0]]),))],
        names,
        range(len(names)),
        Order.INDEPENDENT if is_nested else Order.UNKNOWN,
        log_likelihood={len(names): 1.0} if densities else {},
        log_posterior={len(names): 1.0, len(names) + 1: 1.0} if len(densities) == 2 else {},
        warmed_up=True,
        bounds=bounds,
        derived=derived,
        prior=prior,
        truths={name: value for name in names if (value := injected.get(name)) is not None},
        evidence=evidence_from(result.get("log_evidence"), result.get("log_evidence_err"), "bilby's log_evidence"),
    )


def load(source: ChainSource, names: Sequence[str] | None) -> Output:
    path = source.files[0]
    try:
        return _output(_read(path), path)
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        raise InputError(f"{path} is not a whole result of bilby's ({error!r}). Save it again.") from error
