"""Tables with a row for each simulation, which may be millions."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from covertrack.analysis.results.result import Columns, Result
from covertrack.analysis.results.tables import spreadsheet_cell
from covertrack.analysis.stored_run import StoredRun
from covertrack.tracker.records.fits import PER_FIT, PER_PARAMETER
from covertrack.tracker.store.fits import load_fits
from covertrack.tracker.store.mocks import load_mocks
from covertrack.tracker.store.simulations import load_truths

_ROWS_SHOWN = 10


def long_table(blocks: Sequence[Columns]) -> Result:
    """People see its top."""
    columns = {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
    n, top = len(next(iter(columns.values()))), {name: each[:_ROWS_SHOWN] for name, each in columns.items()}
    words = f"{n:,} rows" + (f", of which these are the first {_ROWS_SHOWN}." if n > _ROWS_SHOWN else ".")
    return Result(words=words, content=columns, shown=Result(content=top).tables())


def fit_columns(run: StoredRun) -> Iterator[Columns]:
    """Each posterior's summary, without what the run's source does not give."""
    stored = load_fits(run.store, run)
    fits, numbers = stored.fits, stored.simulations
    columns = {f"truth_{name}": values for name, values in load_truths(run.store, run, numbers).items()}
    columns |= {f"truth_{name}": each for name, each in zip(fits.derived, fits.derived_truth.T, strict=True)}
    columns |= {f"tail_{','.join(region)}": tail for region, tail in zip(fits.regions, fits.tail.T, strict=True)}
    for field in PER_PARAMETER:
        columns |= {f"{field}_{name}": each for name, each in zip(fits.parameters, getattr(fits, field).T, strict=True)}
    columns |= {field: getattr(fits, field) for field in PER_FIT}
    failure = np.full(len(fits), None)
    failure[list(fits.failures)] = list(fits.failures.values())
    mocks = np.array([mock.label for mock in load_mocks(run.store, run)], dtype=object)
    origin = {"simulation": numbers} | ({"mock": mocks[numbers]} if len(mocks) else {})
    yield origin | {name: each for name, each in columns.items() if not np.isnan(each).all()} | {"failure": failure}


def data_columns(run: StoredRun) -> Iterator[Columns]:
    """The data vectors, as ``[simulations] file`` reads them, a block at a time."""
    for block in run.simulation_blocks():
        yield {f"d{place}": column for place, column in enumerate(block.data.T.copy(), start=1)}


def truth_columns(run: StoredRun) -> Iterator[Columns]:
    """The truths of those data vectors, as ``[simulations] truths`` reads them."""
    yield load_truths(run.store, run, run.simulation_numbers())


def write_csv(blocks: Iterable[Columns], path: Path) -> None:
    """With the fewest digits that give each number back exactly."""
    import pyarrow as pa
    from pyarrow import csv

    def column(values: NDArray[Any]) -> Any:
        if values.dtype == object:
            return pa.array([each and spreadsheet_cell(each) for each in values.tolist()], pa.string())
        return pa.array(values, mask=np.isnan(values))

    with path.open("wb") as file:
        for place, block in enumerate(blocks):
            table = pa.table(list(map(column, block.values())), names=list(map(spreadsheet_cell, block)))
            csv.write_csv(table, file, csv.WriteOptions(include_header=place == 0))
