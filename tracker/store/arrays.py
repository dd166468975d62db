"""Arrays that belong to a run as a whole: its observed posterior, and what was drawn for it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import sqlalchemy as sa
from numpy.typing import NDArray

from covertrack.tracker.records.density import Density
from covertrack.tracker.records.fits import ARRAYS, Fits
from covertrack.tracker.records.posterior import Evidence, Posterior, Samples
from covertrack.tracker.records.runs import Run
from covertrack.tracker.store import schema
from covertrack.tracker.store.blobs import pack_named, unpack_named
from covertrack.tracker.store.connection import Store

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
    with store.reading() as connection:
        row = connection.execute(sa.select(_table).where(_table.c.run_id == run.id, _table.c.name == name)).first()
    return None if row is None else Bundle(unpack_named(row.arrays), row.description)


def has_posterior(store: Store, run: Run) -> bool:
    query = sa.select(_table.c.name).where(_table.c.run_id == run.id, _table.c.name == POSTERIOR)
    with store.reading() as connection:
        return connection.scalar(query) is not None


def save_posterior(store: Store, run: Run, posterior: Posterior) -> None:
    summary, samples = posterior.summary, posterior.samples
    arrays = _arrays_of(summary, "summary", ARRAYS) | _arrays_of(samples, "samples", _SAMPLE_ARRAYS)
    for place, density in enumerate(posterior.densities.values()):
        arrays |= _arrays_of(density, f"density{place}", _DENSITY_ARRAYS)
    description = {
        "parameters": summary.free,
        "derived": summary.derived,
        "regions": summary.regions,
        "densities": [[each.parameters, each.logarithmic] for each in posterior.densities.values()],
        "samples": {name: getattr(samples, name) for name in ("names", "chain_lengths", "derived", "notes")},
        # As text, since JSON has no infinity.
        "bounds": {name: [repr(float(limit)) for limit in limits] for name, limits in samples.bounds.items()},
        "evidence": samples.evidence and asdict(samples.evidence),
    }
    save_bundle(store, run, POSTERIOR, Bundle(arrays, description))


def _arrays_of(record: object, prefix: str, names: tuple[str, ...]) -> dict[str, NDArray[Any]]:
    return {f"{prefix}.{name}": array for name in names if (array := getattr(record, name)) is not None}


def load_posterior(store: Store, run: Run) -> Posterior | None:
    """The posterior of the observed data, if the run has one."""
    bundle = load_bundle(store, run, POSTERIOR)
    if bundle is None:
        return None
    about = bundle.description

    def group(prefix: str) -> dict[str, Any]:
        return {key.removeprefix(prefix): array for key, array in bundle.arrays.items() if key.startswith(prefix)}

    layout = Fits.blank(about["parameters"], list(map(tuple, about["regions"])), 1, about.get("derived", ()))
    summary = replace(layout, **group("summary."))
    densities = {
        tuple(region): Density(tuple(region), logarithmic=tuple(logarithmic), **group(f"density{place}."))
        for place, (region, logarithmic) in enumerate(about["densities"])
    }
    lists: dict[str, Any] = {name: tuple(value) for name, value in about["samples"].items()}
    samples = Samples(
        bounds={name: (float(low), float(high)) for name, (low, high) in about["bounds"].items()},
        evidence=about["evidence"] and Evidence(**about["evidence"]),
        **group("samples."),
        **lists,
    )
    return Posterior(summary, densities, samples)
