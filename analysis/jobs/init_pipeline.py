"""An experiment file for a Cobaya input or a CosmoSIS ini."""

import json
import logging
import os
import textwrap
from pathlib import Path
from typing import Any

from covertrack.tracker.errors import InputError
from covertrack.tracker.experiment.loading import load_experiment
from covertrack.tracker.experiment.setup import Setup

_log = logging.getLogger(__name__)
_USUAL_HEADLINES = ("s8", "s_8", "omega_m", "omegam")


def experiment_text(kind: str, source: Path, python: str | None, folder: Path) -> str:
    """For a file in ``folder``. The pipeline is asked for its parameters; if it cannot answer, the file says less."""
    if not source.is_file():
        raise InputError(f"{source} is no file. Name your own input, as in: covertrack init {kind} INPUT")
    model = {"kind": kind, "input": source} | ({"python": Path(python)} if python else {})
    try:
        setup = Setup(load_experiment({"name": "any", "model": model | ({"python": python} if python else {})}))
    except InputError as error:
        _log.warning("%s\nThe experiment file is written all the same; mend that before you run it.", error)
        setup = None
    paths = {key: _from(folder, each) for key, each in model.items() if isinstance(each, Path)}
    lines = [f"name = {_quoted(source.stem if not source.stem.isdecimal() else kind)}", *_measure(setup), "", "[model]"]
    lines += [f"{key} = {_quoted(value)}" for key, value in (model | paths).items()]
    lines += [
        "",
        "[simulations]",
        "count = 10000",
        "# With no truth below, the mocks are made in the middle of the observed posterior.",
        '# truths = "spread"  # corrections that hold at every truth, at far greater cost',
        *_truths(setup),
        "",
        "[[scenarios]]",
        'name = "baseline"',
        "",
        "# [[scenarios]]",
        '# name = "baryons"',
        f"# simulate_with = {_quoted(f'with_baryons{source.suffix}')}  # another input makes the data",
    ]
    return "\n".join(lines) + "\n"


def _from(folder: Path, path: Path) -> str:
    """Relative if it lies near, so that the two can move together. A bare command stays as it is."""
    if not path.exists():
        return str(path)
    relative = os.path.relpath(path, folder)
    return os.path.abspath(path) if relative.count("..") > 2 else relative


def _quoted(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _measure(setup: Setup | None) -> list[str]:
    if setup is None:
        return []
    names = [*setup.parameters, *setup.derived]
    usual = [name for each in _USUAL_HEADLINES for name in names if name.lower() == each]
    own = [name for name, each in setup.experiment.parameters.items() if not each.nuisance]
    listed = textwrap.wrap(f"Each is measured alone and in each pair. Choose from: {', '.join(names)}", 110)
    return [*(f"# {line}" for line in listed), f"measure = {_quoted(usual if len(usual) == 2 else own)}"]


def _truths(setup: Setup | None) -> list[str]:
    own = [name for name, each in setup.experiment.parameters.items() if not each.nuisance] if setup else []
    lines = [f"# {_quoted(name)}.truth = {setup.reference[name]:.6g}" for name in own if setup]
    return [
        "",
        "# Only what differs from the input. With one truth, the rest take the input's start.",
        "[parameters]",
        *lines,
    ]
