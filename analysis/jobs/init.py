"""Ways in: experiment files to start from, and the demonstration."""

import io
from collections.abc import Callable
from importlib import resources
from pathlib import Path

import numpy as np

from covertrack.analysis.coverage.comparison import Comparison
from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import InputError, suggestion
from covertrack.tracker.store.opening import StoreLike
from covertrack.tracker.streams import stream

_EXPERIMENT = "experiment.toml"
_PIPELINES = ("cobaya", "cosmosis")
_TEMPLATES = resources.files(__package__) / "templates"


def _text(values: Floats) -> bytes:
    buffer = io.BytesIO()
    np.savetxt(buffer, values, fmt="%.6g")
    return buffer.getvalue()


def _data_files(mean: Floats, covariance: Floats) -> dict[str, bytes]:
    observed = mean + np.linalg.cholesky(covariance) @ stream(1, "template").standard_normal(len(mean))
    return {"observed.txt": _text(observed), "covariance.txt": _text(covariance)}


def _paper_data() -> dict[str, bytes]:
    design = np.repeat(np.eye(2), 50, axis=0)
    return {"design.txt": _text(design)} | _data_files(design[:, 0], np.eye(100))


_TIMES = np.linspace(0, 5, 20)


def _decay_data() -> dict[str, bytes]:
    return _data_files(2 * np.exp(-0.5 * _TIMES), 0.01 * np.exp(-abs(_TIMES[:, None] - _TIMES) / 0.4))


def _decay_table() -> dict[str, bytes]:
    amplitude, rate = np.linspace(1, 3, 11), np.linspace(0.1, 1.5, 29)
    buffer = io.BytesIO()
    theory = amplitude[:, None, None] * np.exp(-rate[:, None] * _TIMES)
    np.savez(buffer, amplitude=amplitude, rate=rate, theory=theory)
    return {"theory_table.npz": buffer.getvalue()} | _decay_data()


_MADE_DATA: dict[str, Callable[[], dict[str, bytes]]] = {
    "paper": _paper_data,
    "python": _decay_data,
    "table": _decay_table,
}


def init(
    template: str = "linear",
    path: str | Path = _EXPERIMENT,
    *,
    output: str | Path | None = None,
    python: str | None = None,
) -> Path:
    """Write a commented experiment file that runs, with its inputs beside it. Nothing is overwritten.

    Parameters
    ----------
    template : "linear", "python", "table", "distances", "shear" or "paper"; or "cobaya" or "cosmosis".
    path : the experiment file, or a folder for it. For those last two, it is your own input.
    output, python : for those two, the experiment file or its folder, and the interpreter that holds the pipeline.
    """
    known = sorted(each.name for each in _TEMPLATES.iterdir() if (each / _EXPERIMENT).is_file())
    if template not in (*known, *_PIPELINES):
        raise InputError(f"There is no template '{template}'. {suggestion(template, [*known, *_PIPELINES])}")
    if python and template not in _PIPELINES:
        raise InputError("Only cobaya and cosmosis take an interpreter. Leave out --python.")
    place = Path(output or (_EXPERIMENT if template in _PIPELINES else path))
    target = place if place.suffix == ".toml" else place / _EXPERIMENT
    if template in _PIPELINES:
        from covertrack.analysis.jobs.init_pipeline import experiment_text

        contents = {_EXPERIMENT: experiment_text(template, Path(path), python, target.parent).encode()}
    else:
        contents = {each.name: each.read_bytes() for each in (_TEMPLATES / template).iterdir() if each.is_file()}
        contents |= _MADE_DATA.get(template, dict)()
    files = {target if name == _EXPERIMENT else target.with_name(name): data for name, data in contents.items()}
    for file, data in files.items():
        if file.exists() and file.read_bytes() != data:
            raise InputError(f"{file} exists already, and was left as it is. Move it, or name another folder.")
    target.parent.mkdir(parents=True, exist_ok=True)
    for file, data in files.items():
        file.write_bytes(data)
    return target


def demo(folder: str | Path = "covertrack-demo", *, progress: bool = False, store: StoreLike = None) -> Comparison:
    """Run the three examples of Sellentin & Starck (2019), and write their inputs and figures to a folder."""
    from covertrack.analysis.jobs.run import run
    from covertrack.analysis.output.plotting import plot

    comparison = run(init("paper", Path(folder) / _EXPERIMENT), progress=progress, store=store)
    plot(comparison.runs, folder, store=store)
    return comparison
