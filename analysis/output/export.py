"""Stored results as tables, and those tables as files."""

import json
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from covertrack.analysis.coverage.assessment import stored_runs
from covertrack.analysis.coverage.comparison import compare
from covertrack.analysis.levels import HEADLINE_LEVELS, PUBLISHED_LEVELS
from covertrack.analysis.output import export_arrays, overview
from covertrack.analysis.results.result import Columns, Result
from covertrack.analysis.runs.selection import file_stem
from covertrack.analysis.stored_run import RunsLike, StoredRun
from covertrack.tracker.errors import InputError, suggestion
from covertrack.tracker.store.opening import StoreLike
from covertrack.tracker.store.simulations import set_of

_SUFFIXES = {"csv": ".csv", "latex": ".tex", "json": ".json"}
_OVERVIEWS: dict[str, Callable[[Sequence[StoredRun]], Result]] = {
    "comparison": lambda runs: overview.verdicts(
        compare(runs, levels=PUBLISHED_LEVELS, shrink=runs[0].shrinks, store=runs[0].store)
    ),
    "coverage": lambda runs: overview.levels(runs, None),
    "levels": lambda runs: overview.levels(runs, HEADLINE_LEVELS),
    "intervals": lambda runs: overview.regions(runs, 1, HEADLINE_LEVELS),
    "contours": lambda runs: overview.regions(runs, 2, HEADLINE_LEVELS),
    "differences": overview.differences,
    "failures": overview.failures,
}
_PER_SIMULATION: dict[str, Callable[[StoredRun], Iterator[Columns]]] = {
    "fits": export_arrays.fit_columns,
    "simulations": export_arrays.data_columns,
    "truths": export_arrays.truth_columns,
}
_TABLES = (*_OVERVIEWS, *_PER_SIMULATION)


def table(runs: RunsLike, what: str = "comparison", *, shrink: bool = False, store: StoreLike = None) -> Result:
    """One of the tables that `export` writes, to look at or to convert with ``to_pandas()``."""
    found = stored_runs(runs, store, shrink)
    _check_choices([what], _TABLES, "table")
    if what in _OVERVIEWS:
        return _OVERVIEWS[what](found)
    return export_arrays.long_table(list(_blocks(_only(found, what), what)))


def export(
    runs: RunsLike,
    output: str | Path = "export",
    *,
    what: Sequence[str] = (),
    formats: Sequence[str] = (),
    shrink: bool = False,
    store: StoreLike = None,
) -> list[Path]:
    """Write tables, and return the files.

    Parameters
    ----------
    output : a folder; or for one table a file, whose ending (.csv, .tex or .json) gives the format.
    what : any of "comparison", "coverage", "levels", "intervals", "contours", "differences" and "failures", by
        default all that have rows; and "fits", "simulations" and "truths", which have a row for each simulation.
    formats : any of "csv", the default, "latex" and "json".
    shrink : as for `coverage`.
    """
    found, output = stored_runs(runs, store, shrink), Path(output)
    names, kinds = _choices(output, what, formats)
    writers: dict[Path, Callable[[Path], object]] = {}

    def path_of(about: Sequence[StoredRun], name: str, kind: str) -> Path:
        return output if _is_file(output) else output / f"{file_stem(about)}-{name}{_SUFFIXES[kind]}"

    for name in names or _OVERVIEWS:
        if name in _PER_SIMULATION:
            for run in [_only(found, name)] if _is_file(output) else found:
                writers[path_of([run], name, "csv")] = partial(export_arrays.write_csv, _blocks(run, name))
        elif (result := _OVERVIEWS[name](found)).rows():
            writers |= {path_of(found, name, kind): partial(_write_result, result, kind) for kind in kinds}
        elif names:
            raise InputError(f"These runs have no {name} to export. `covertrack show RUN` says what a run holds.")
    for path, write in writers.items():
        with replacing(path) as draft:
            write(draft)
    return list(writers)


def _is_file(output: Path) -> bool:
    """Whether it has an ending. That of a folder such as ``sigma-0.25`` is none."""
    return output.suffix[1:].isalpha() and not output.is_dir()


def _choices(output: Path, what: Sequence[str], formats: Sequence[str]) -> tuple[list[str], list[str]]:
    """The tables, none meaning the usual ones, and the formats."""
    names, kinds = ([each] if isinstance(each, str) else list(each) for each in (what, formats))
    kinds = ["latex" if kind.lower() == "tex" else kind.lower() for kind in kinds]
    _check_choices(names, _TABLES, "table")
    _check_choices(kinds, _SUFFIXES, "format")
    if _is_file(output):
        by_ending = [kind for kind, suffix in _SUFFIXES.items() if suffix == output.suffix.lower()]
        if not by_ending:
            raise InputError(f"{output} is no folder, so it must end in {', '.join(_SUFFIXES.values())}.")
        if len(names) > 1 or kinds not in ([], by_ending):
            raise InputError(f"{output} can hold one table, as {by_ending[0]}. For more, name a folder.")
        names, kinds = names or [output.stem if output.stem in _TABLES else "comparison"], by_ending
    for name in names:
        if name in _PER_SIMULATION and set(kinds) - {"csv"}:
            raise InputError(f"'{name}' has a row for each simulation, and is written as CSV alone.")
    return names, kinds or ["csv"]


def _check_choices(chosen: Iterable[str], known: Iterable[str], noun: str) -> None:
    for each in chosen:
        if each not in known:
            raise InputError(f"There is no {noun} '{each}'. {suggestion(each, known)}")


def _only(runs: Sequence[StoredRun], name: str) -> StoredRun:
    if len(runs) > 1:
        raise InputError(f"Each run has its own table of {name}. Name one, such as '{runs[0].name}'.")
    return runs[0]


def _blocks(run: StoredRun, name: str) -> Iterator[Columns]:
    if not run.n:
        raise InputError(f"{run.title} has no fitted simulations, so it has no {name} to give.")
    if name == "simulations" and not set_of(run.store, run).n_data:
        raise InputError(f"{run.title} was fitted elsewhere, so the store has none of its data vectors.")
    return _PER_SIMULATION[name](run)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file to write, which takes the place of ``path`` once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".covertrack-{uuid.uuid4().hex}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _write_result(result: Result, kind: str, path: Path) -> None:
    texts: dict[str, Callable[[], str]] = {
        "csv": result.to_csv,
        "latex": result.to_latex,
        "json": lambda: json.dumps(result.to_json(), indent=1) + "\n",
    }
    path.write_text(texts[kind](), encoding="utf-8")
