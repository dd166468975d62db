"""Cobaya: root.N.txt with the names in line 1, and root.updated.yaml."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from covertrack.tracker.errors import InputError
from covertrack.tracker.readers.chains.folder import NUMBERED, Folder, first_lines, side_text
from covertrack.tracker.readers.chains.getdist import at_unit_temperature
from covertrack.tracker.readers.chains.nested import evidence_from
from covertrack.tracker.readers.chains.output import (
    ChainSource,
    Claim,
    Order,
    OtherFormatError,
    Output,
    interval,
)
from covertrack.tracker.readers.chains.rows import check_header, text_parts
from covertrack.tracker.readers.text import to_number

_HEADER = re.compile(r"#\s*weight\s+minuslogpost\s", re.IGNORECASE)
_FROM_LOC = {"expon", "gamma", "halfcauchy", "halfnorm", "lognorm", "rayleigh"}


def _header(path: Path) -> list[str]:
    return next((line[1:].split() for line in first_lines(path, 5) if _HEADER.match(line)), [])


def claim(path: Path, folder: Folder) -> Claim:
    match = NUMBERED.fullmatch(path.name)
    has_settings = match and folder.present(match["root"], ".updated.yaml")
    if path.suffix.lower() == ".txt" and (_header(path) or (has_settings and not first_lines(path, 1))):
        # Early versions numbered their files root_N.txt.
        if match and (match["mark"] == "." or has_settings):
            return Claim(path.with_name(match["root"]), folder.numbered(match["root"], match["mark"], ".txt"))
        # With a folder for its output, Cobaya writes 1.txt and updated.yaml.
        if path.stem.isdigit() and folder.present("updated.yaml", ""):
            return Claim(folder.path, folder.numbered("", "", ".txt"))
        return Claim(path.with_suffix(""), [path])
    raise OtherFormatError("its first line does not start '# weight minuslogpost'")


def _mapping(item: object) -> dict[str, Any]:
    return item if isinstance(item, dict) else {}


def _settings(path: Path) -> dict[str, Any]:
    """A YAML file as plain strings, lists and mappings. The base loader gives no tag any meaning."""
    try:
        return _mapping(yaml.load(side_text(path), getattr(yaml, "CBaseLoader", yaml.BaseLoader)))
    except (yaml.YAMLError, RecursionError) as error:
        reason = " ".join(str(error).split())
        raise InputError(f"{path} is not valid YAML ({reason}). Restore the file, or remove it.") from error


def _number(item: object) -> float | None:
    return to_number(item.replace(".inf", "inf")) if isinstance(item, str) else None


def _limits(parameter: dict[str, Any]) -> tuple[float, float]:
    """The support of a parameter's prior, which is named as in scipy.stats, or a derived one's range."""
    prior = parameter.get("prior", parameter)
    if isinstance(prior, list) and len(prior) == 2:
        return interval(_number(prior[0]), _number(prior[1]))
    given = {key: value for key, item in _mapping(prior).items() if (value := _number(item)) is not None}
    if prior is parameter or "min" in given or "max" in given:
        return interval(given.get("min"), given.get("max"))
    kind, loc, scale = str(_mapping(prior).get("dist", "uniform")), given.get("loc", 0), given.get("scale", 1)
    if kind in ("uniform", "beta", "triang") and given:
        return loc, loc + scale
    if kind in ("loguniform", "reciprocal", "truncnorm") and {"a", "b"} <= given.keys():
        return loc + scale * given["a"], loc + scale * given["b"]
    return interval(loc if kind in _FROM_LOC else None, None)


def load(source: ChainSource, names: Sequence[str] | None) -> Output:
    notes: list[str] = []
    parts = text_parts(source.files, notes)
    header = check_header(parts, [_header(path) for path in source.files])
    in_folder = source.root == source.files[0].parent
    settings = _settings(source.beside("/updated.yaml" if in_folder else ".updated.yaml"))
    if not settings:
        notes.append("There is no .updated.yaml, so prior limits, derived flags and temperature are unknown.")
    parameters = {name: _mapping(item) for name, item in _mapping(settings.get("params")).items()}
    sampled = {name for name, item in parameters.items() if "prior" in item}
    sampler, options = next(iter(_mapping(settings.get("sampler")).items()), ("mcmc", None))
    nested = sampler.lower() == "polychord" or _mapping(options).get("sampler_type") == "nested"
    stated = _settings(source.beside("/logZ" if in_folder else ".logZ"))
    output = Output(
        parts,
        header[2:],
        range(2, len(header)),
        Order.NESTED if nested or stated else Order.MARKOV,
        weight=[0],
        log_likelihood={header.index("chi2"): -0.5} if "chi2" in header else {},
        log_posterior={1: -1.0},
        bounds={name: _limits(item) for name, item in parameters.items()},
        derived=[
            name
            for name in header[2:]
            if (name not in sampled if sampled else name.startswith(("chi2", "minuslogprior")))
        ],
        evidence=evidence_from(stated.get("logZ"), stated.get("logZstd"), "Cobaya's .logZ file"),
        notes=notes,
    )
    # Cobaya cools a chain when it post-processes it.
    cooled = "post" in settings
    return at_unit_temperature(output, 1 if cooled else _number(_mapping(options).get("temperature")))
