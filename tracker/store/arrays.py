"""Arrays that belong to a run as a whole: its observed posterior, and what was drawn for it."""

import io
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import sqlalchemy as sa
from numpy.typing import NDArray

from covertrack.tracker.errors import StoreError
from covertrack.tracker.records.density import Density
from covertrack.tracker.records.fits import ARRAYS, Fits, Region
from covertrack.tracker.records.posterior import (
    Deferred,
    Densities,
    Evidence,
    Posterior,
    RecordedPrior,
    Samples,
    has_many_pairs,
)
from covertrack.tracker.records.runs import Run
from covertrack.tracker.store import schema
from covertrack.tracker.store.blobs import archive_in, pack_named
from covertrack.tracker.store.connection import Store, driver_of

_table = schema.run_arrays
POSTERIOR = "observed_posterior"
_DENSITY_ARRAYS = ("origin", "steps", "bounds", "values", "counted_tails", "spans", "nodes")
_SAMPLE_ARRAYS = ("values", "weights", "log_likelihood", "log_posterior")


@dataclass(frozen=True)
class Bundle:
    """Named arrays, and JSON data that describe them."""

    arrays: Mapping[str, NDArray[Any]]
    description: dict[str, Any]


def save_bundle(store: Store, run: Run, name: str, bundle: Bundle) -> None:
    """Keep arrays with a run, in place of any under the same name."""
    row = {
        "run_id": run.id,
        "name": name,
        "description": bundle.description,
        "arrays": pack_named(bundle.arrays),
    }
    with store.writing() as connection:
        connection.execute(sa.insert(_table).prefix_with("OR REPLACE"), row)


def load_bundle(store: Store, run: Run, name: str) -> Bundle | None:
    with _opened(store, run, name) as bundle:
        return bundle and Bundle(dict(bundle.arrays), bundle.description)


class _BlobFile(io.RawIOBase):
    """A BLOB lacks the methods by which a ZIP archive knows a file."""

    def __init__(self, blob: sqlite3.Blob) -> None:
        self._blob = blob

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        try:
            self._blob.seek(offset, whence)
        except ValueError as error:
            raise OSError(error) from error
        return self._blob.tell()

    def read(self, size: int = -1) -> bytes:
        return self._blob.read(size)


@contextmanager
def _opened(store: Store, run: Run, name: str) -> Iterator[Bundle | None]:
    """Only the arrays that are looked up are read from the file."""
    chosen = (_table.c.run_id == run.id) & (_table.c.name == name)
    with store.reading() as connection:
        if (
            row := connection.execute(
                sa.select(sa.column("rowid", sa.Integer), _table.c.description).where(chosen)
            ).first()
        ) is None:
            yield None
            return
        with (
            driver_of(connection).blobopen(_table.name, "arrays", row.rowid, readonly=True) as blob,
            archive_in(_BlobFile(blob)) as arrays,
        ):
            yield Bundle(arrays, row.description)


def has_posterior(store: Store, run: Run) -> bool:
    query = sa.select(_table.c.name).where(_table.c.run_id == run.id, _table.c.name == POSTERIOR)
    with store.reading() as connection:
        return connection.scalar(query) is not None


def save_posterior(store: Store, run: Run, posterior: Posterior) -> None:
    summary, samples = posterior.summary, posterior.samples
    arrays = _arrays_of(summary, "summary", ARRAYS) | _arrays_of(samples, "samples", _SAMPLE_ARRAYS)
    if posterior.deferred is None:
        kept = list(posterior.densities.values())
    else:
        kept = [posterior.densities[each] for each in summary.regions if len(each) == 1 and each in posterior.densities]
    for place, density in enumerate(kept):
        arrays |= _arrays_of(density, f"density{place}", _DENSITY_ARRAYS)
    description = {
        "parameters": summary.free,
        "derived": summary.derived,
        "regions": summary.regions,
        "densities": [[each.parameters, each.logarithmic] for each in kept],
        "deferred": posterior.deferred and asdict(posterior.deferred),
        "samples": {name: getattr(samples, name) for name in ("names", "chain_lengths", "derived", "notes")},
        # As text, since JSON has no infinity.
        "bounds": {name: [repr(float(limit)) for limit in limits] for name, limits in samples.bounds.items()},
        "evidence": samples.evidence and asdict(samples.evidence),
        "prior": asdict(replace(samples.prior, uncut_evidence=None)),
    }
    save_bundle(store, run, POSTERIOR, Bundle(arrays, description))


def _arrays_of(record: object, prefix: str, names: tuple[str, ...]) -> dict[str, NDArray[Any]]:
    return {f"{prefix}.{name}": array for name in names if (array := getattr(record, name)) is not None}


def load_posterior(store: Store, run: Run) -> Posterior | None:
    """The posterior of the observed data, if the run has one. It lacks the densities that are ``deferred``."""
    with _opened(store, run, POSTERIOR) as bundle:
        if bundle is None:
            return None
        about, regions = bundle.description, _regions_of(bundle)
        layout = Fits.blank(about["parameters"], list(map(tuple, about["regions"])), 1, about.get("derived", ()))
        summary = replace(layout, **_group(bundle, "summary", ARRAYS))
        lists: dict[str, Any] = {name: tuple(value) for name, value in about["samples"].items()}
        prior = RecordedPrior(**about.get("prior", {}))
        samples = Samples(
            prior=replace(prior, cuts=tuple(prior.cuts)),
            bounds={name: (float(low), float(high)) for name, (low, high) in about["bounds"].items()},
            evidence=about["evidence"] and Evidence(**about["evidence"]),
            **_group(bundle, "samples", _SAMPLE_ARRAYS),
            **lists,
        )
        # Earlier releases kept every grid.
        is_large = has_many_pairs(regions)
        kept = {each: _density_in(bundle, each) for each in regions if len(each) == 1 or not is_large}
    densities = Densities(regions, kept, partial(_load_density, store, run)) if is_large else kept
    deferred = about.get("deferred") and Deferred(
        **{key: each and tuple(each) for key, each in about["deferred"].items()}
    )
    return Posterior(summary, densities, samples, deferred)


def _group(bundle: Bundle, prefix: str, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: bundle.arrays[key] for name in names if (key := f"{prefix}.{name}") in bundle.arrays}


def _regions_of(bundle: Bundle) -> list[Region]:
    return [tuple(region) for region, _ in bundle.description["densities"]]


def _density_in(bundle: Bundle, region: Region) -> Density:
    place = _regions_of(bundle).index(region)
    logarithmic = tuple(bundle.description["densities"][place][1])
    return Density(region, logarithmic=logarithmic, **_group(bundle, f"density{place}", _DENSITY_ARRAYS))


def _load_density(store: Store, run: Run, region: Region) -> Density:
    with _opened(store, run, POSTERIOR) as bundle:
        if bundle is None:
            raise StoreError(f"{run.title} has been deleted since its posterior was read.")
        return _density_in(bundle, region)
