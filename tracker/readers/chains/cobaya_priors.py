"""The priors in Cobaya's YAML. Its external priors are Python, which is parsed and never run."""

from collections.abc import Mapping, Sequence
from typing import Any

from covertrack.tracker.readers.chains.output import interval
from covertrack.tracker.readers.cobaya_walls import constraint_of, lambda_in
from covertrack.tracker.readers.text import to_number
from covertrack.tracker.records.posterior import RecordedPrior

_FROM_LOC = {"expon", "gamma", "halfcauchy", "halfnorm", "lognorm", "rayleigh"}
_EXTERNAL = "minuslogprior__"


def mapping(item: object) -> dict[str, Any]:
    return item if isinstance(item, dict) else {}


def number(item: object) -> float | None:
    return to_number(item.replace(".inf", "inf")) if isinstance(item, str) else None


def _definition(prior: object) -> tuple[str, dict[str, float]]:
    """The name in scipy.stats, and the numbers given."""
    given = dict(zip(("min", "max"), prior, strict=False)) if isinstance(prior, list) else mapping(prior)
    numbers = {key: value for key, item in given.items() if (value := number(item)) is not None}
    return str(given.get("dist", "uniform")), numbers


def limits_of(parameter: Mapping[str, Any]) -> tuple[float, float]:
    """The support of a parameter's prior, or a derived one's range."""
    kind, given = _definition(parameter.get("prior", parameter))
    if "prior" not in parameter or "min" in given or "max" in given:
        return interval(given.get("min"), given.get("max"))
    loc, scale = given.get("loc", 0), given.get("scale", 1)
    if kind in ("uniform", "beta", "triang") and given:
        return loc, loc + scale
    if kind in ("loguniform", "reciprocal", "truncnorm") and {"a", "b"} <= given.keys():
        return loc + scale * given["a"], loc + scale * given["b"]
    return interval(loc if kind in _FROM_LOC else None, None)


def _table(prior: object) -> dict[str, Any]:
    kind, given = _definition(prior)
    if kind in ("norm", "truncnorm"):
        return {"normal": [given.get("loc", 0), given.get("scale", 1)]}
    if "min" in given or "max" in given:
        low, high = given.pop("min", 0), given.pop("max", 1)
        given |= {"loc": low, "scale": high - low}
    if kind == "uniform":
        return {"uniform": [given.get("loc", 0), given.get("loc", 0) + given.get("scale", 1)]}
    return {"scipy": kind, **given}


def recorded_prior(settings: Mapping[str, Any], header: Sequence[str]) -> RecordedPrior:
    """Cobaya normalises each parameter's own prior, but none of the external ones, which have a column each."""
    parameters = {name: mapping(item) for name, item in mapping(settings.get("params")).items()}
    tables = {name: _table(item["prior"]) for name, item in parameters.items() if item.get("prior")}
    sampled, cuts, obstacle = list(tables), [], ""
    for name in (each.removeprefix(_EXTERNAL) for each in header if each.startswith(_EXTERNAL)):
        if name == "0":
            continue
        function = lambda_in(text := str(mapping(settings.get("prior")).get(name)))
        if cut := constraint_of(text, sampled, {}):
            cuts.append(cut)
            continue
        obstacle = f"Its external prior '{name}' is not normalised"
        used = {each.arg for each in function.args.args} if function else set(sampled)
        tables = {key: table for key, table in tables.items() if key not in used and used <= set(sampled)}
    return RecordedPrior(tables, tuple(cuts), bool(sampled) and "minuslogprior" in header, obstacle)
