"""Settings as plain data: by name for the record, and by content for a run's identity."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from covertrack.tracker.digests import digest, file_digest
from covertrack.tracker.inputs.files import ABSENT, content_of
from covertrack.tracker.settings import Settings
from covertrack.tracker.user_code import FileFunction, function_digest, function_name

_LARGEST_RECORDED_ARRAY = 1000
# A key at its default is no part of an identity, so a new key changes none. These are the exceptions,
# which stored identities hold. Never add to them.
_COUNTED_AT_DEFAULT = {
    "Scenario": "diagonal correlation_shift precision_shift covariance_scale priors constraints fixed truth",
    "Systematic": "scale",
    "Bias": "redraw draw",
    "Estimated": "likelihood redraw draw",
    "Noise": "skew",
    "DistancesSettings": "bao",
    "BaoSettings": "rs_fid skip",
    "ShearSettings": "cuts cosmology transfer",
    "Cosmology": "omega_m sigma8 h n_s omega_b w0 wa a_ia",
    "SyntheticSurvey": "area density shape_noise median_redshift redshift_scatter n_bins angles n_angles",
    "RedshiftSettings": "noise hold_mean shift where",
}


def _counted(settings: Settings) -> dict[str, Any]:
    always = _COUNTED_AT_DEFAULT.get(type(settings).__name__, "").split()
    counted = {key: getattr(settings, key) for key in [*settings.changes(*type(settings).model_fields), *always]}
    return counted | (settings.model_extra or {})


def _convert(value: Any, leaf: Callable[[Any], Any], table: Callable[[Settings], dict[str, Any]] = dict) -> Any:
    if isinstance(value, Settings):
        value = table(value)
    if isinstance(value, Mapping):
        return {key: _convert(each, leaf, table) for key, each in value.items() if each is not None}
    if isinstance(value, list | tuple):
        return [_convert(each, leaf, table) for each in value]
    return leaf(value)


def recorded(value: Any, largest_array: int = _LARGEST_RECORDED_ARRAY) -> Any:
    """As an experiment file would give it, with absolute paths. Large arrays in memory are only described."""

    def leaf(each: Any) -> Any:
        if isinstance(each, np.ndarray):
            small = each.size <= largest_array
            return each.tolist() if small else f"<array {each.shape} {digest(each)[:12]}>"
        if callable(each):
            return function_name(each)
        return str(each) if isinstance(each, Path) else each

    return _convert(value, leaf)


def flattened(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested tables under dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


class Contents:
    """Digests settings by what their files and functions hold, reading each once."""

    def __init__(self, digest_of_function: Callable[[Any], str] = function_digest) -> None:
        self._digest_of_function = digest_of_function
        self._digests: dict[Path | int, str] = {}

    def identity(self, *values: Any) -> str:
        return digest(_convert(values, self._leaf, _counted))

    def files(self, *values: Any) -> dict[str, str]:
        """The digest of each file and function file in the settings."""
        found: dict[str, str] = {}

        def note(each: Any) -> None:
            if isinstance(each, Path | FileFunction):
                found[str(each)] = self._leaf(each)

        _convert(values, note)
        return found

    def edited(self, *values: Any) -> list[str]:
        """The files in the settings that have changed since they were digested."""
        return [path for path, content in self.files(*values).items() if content_of(path) not in (content, ABSENT)]

    def _leaf(self, value: Any) -> Any:
        if isinstance(value, Path):
            if value not in self._digests:
                content = content_of(str(value))
                self._digests[value] = file_digest(value) if content == ABSENT else content
            return self._digests[value]
        if callable(value):
            if id(value) not in self._digests:
                self._digests[id(value)] = self._digest_of_function(value)
            return self._digests[id(value)]
        return value
