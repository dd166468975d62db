"""MontePython's log.param. It is Python, but it is only matched, never run."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from covertrack.tracker.readers.chains.folder import side_text
from covertrack.tracker.readers.chains.output import Output, at_unit_temperature, interval, uniform_tables
from covertrack.tracker.readers.text import to_number
from covertrack.tracker.records.posterior import RecordedPrior

NESTED_FOLDERS = ("NS", "PC")
_PARAMETER = re.compile(r"""(?m)^\s*data\.parameters\[\s*['"]([^'"\n]+)['"]\s*\]\s*=\s*\[([^\]\n]*)\]""")
# MontePython copies the parameter file, but not its command line, which a job script may add as a comment.
_TEMPERATURE = re.compile(
    r"(?mi)^\s*(?:data\.)?command_line\.temperature\s*=\s*([-+.\de]+)"
    r"|^\s*#.*(?:MontePython\.py|command[ _]line).*\s-T[ =]*([-+.\de]+)"
)


@dataclass(frozen=True)
class Parameter:
    name: str
    bounds: tuple[float, float]
    scale: float
    role: str
    is_flat: bool


def above(root: Path) -> Path | None:
    """The log.param of a nested sampler that MontePython ran."""
    path = root.parent.parent / "log.param"
    return path if root.parent.name in NESTED_FOLDERS and side_text(path) else None


def parameters(path: Path) -> list[Parameter]:
    """Those with a column, in order."""
    found = []
    for name, entry in dict(_PARAMETER.findall(side_text(path))).items():
        fields = [field.strip(" \t'\"") for field in entry.split(",")]
        if len(fields) >= 6:
            low, high, step, scale = map(to_number, fields[1:5])
            if fields[5].startswith("derived") or step != 0:
                bounds = interval(None if low == -1 else low, None if high == -1 else high)
                found.append(Parameter(name, bounds, scale or 1, fields[5], "gaussian" not in entry.lower()))
    return sorted(found, key=lambda each: (each.role.startswith("derived"), each.role == "derived_lkl"))


def described(output: Output, path: Path, in_order: bool) -> Output:
    """With the priors, scales and derived flags. Columns `in_order` may have other names than log.param gives."""
    listed, notes = parameters(path), list(output.notes)
    by_name = {each.name: each for each in listed}
    if by_name.keys() != set(output.names):
        by_name = dict(zip(output.names, listed, strict=True)) if in_order and len(listed) == len(output.names) else {}
    if not by_name:
        notes.append("log.param does not match the columns, so prior limits and scales are unknown.")
    if scaled := [f"{name} / {each.scale:g}" for name, each in by_name.items() if each.scale != 1]:
        notes.append(f"Values are in MontePython's scaled units; give truths in them too: {', '.join(scaled)}.")
    derived = [name for name, each in by_name.items() if each.role.startswith("derived")]
    bounds = {name: each.bounds for name, each in by_name.items() if name not in derived}
    prior = RecordedPrior(uniform_tables({name: each for name, each in bounds.items() if by_name[name].is_flat}))
    return replace(output, bounds=bounds, derived=derived, prior=prior, notes=notes)


def cooled(output: Output, path: Path) -> Output:
    """At temperature 1. The ln Z of a run at another temperature is that of another likelihood."""
    stated = [to_number("".join(groups)) for groups in _TEMPERATURE.findall(side_text(path))]
    if not stated or stated[-1] in (None, 1):
        return output
    return replace(at_unit_temperature(output, stated[-1]), evidence=None)
