"""The tables as they are today. Migrations build them; a test holds the two in step."""

from typing import Any

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    Float,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
)

from covertrack.tracker.records.fits import PER_FIT, PER_PARAMETER

REVISION = "0001"

metadata = MetaData()


def _part_of(parent: str, name: str) -> Column[int]:
    """The leading key of rows that go when their parent does."""
    return Column(name, ForeignKey(f"{parent}.id", ondelete="CASCADE"), primary_key=True)


def _required(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name in names]


def _optional(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind) for name in names]


simulation_sets = Table(
    "simulation_sets",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("identity", Text, nullable=False, unique=True),
    *_required(JSON, "parameters"),
    *_required(Integer, "n_data"),
    sqlite_autoincrement=True,
)

# In both chunk tables the largest BLOB comes last, so that reading the others skips its pages.
simulation_chunks = Table(
    "simulation_chunks",
    metadata,
    _part_of("simulation_sets", "set_id"),
    Column("first", Integer, primary_key=True),
    *_required(Integer, "count"),
    *_required(JSON, "failures"),
    *_required(LargeBinary, "truths", "data"),
)

runs = Table(
    "runs",
    metadata,
    Column("id", Integer, primary_key=True),
    *_required(Text, "experiment", "scenario", "identity", "state", "source", "truths", "created", "note"),
    *_required(Boolean, "current", "truths_from_fitted_prior"),
    *_required(Integer, "position", "n", "n_failed", "n_requested"),
    Column("simulation_set_id", ForeignKey("simulation_sets.id")),
    *_optional(Text, "observed_identity", "error"),
    *_optional(JSON(none_as_null=True), "truth"),
    *_required(JSON, "parameters", "regions", "labels", "notes", "settings", "inputs", "versions"),
    *_required(JSON, "specification"),
    UniqueConstraint("experiment", "scenario", "identity"),
    sqlite_autoincrement=True,
)

tags = Table(
    "tags",
    metadata,
    _part_of("runs", "run_id"),
    Column("key", Text, primary_key=True),
    *_required(Text, "value"),
    sqlite_with_rowid=False,
)

metrics = Table(
    "metrics",
    metadata,
    _part_of("runs", "run_id"),
    Column("key", Text, primary_key=True),
    *_required(Float, "value"),
    sqlite_with_rowid=False,
)

run_arrays = Table(
    "run_arrays",
    metadata,
    _part_of("runs", "run_id"),
    Column("name", Text, primary_key=True),
    *_required(JSON, "description"),
    *_required(LargeBinary, "arrays"),
)

mocks = Table(
    "mocks",
    metadata,
    _part_of("runs", "run_id"),
    Column("simulation", Integer, primary_key=True),
    *_required(Text, "label", "digest"),
    *_required(JSON, "notes"),
    UniqueConstraint("run_id", "digest"),
    sqlite_with_rowid=False,
)

fit_chunks = Table(
    "fit_chunks",
    metadata,
    _part_of("runs", "run_id"),
    Column("first", Integer, primary_key=True),
    *_required(Integer, "count"),
    *_required(JSON, "failures", "fields"),
    *_required(LargeBinary, "summaries"),
)

# fits and marginals repeat the chunks' numbers as rows, for people who write SQL.
fits = Table(
    "fits",
    metadata,
    _part_of("runs", "run_id"),
    Column("simulation", Integer, primary_key=True),
    *_optional(Float, "tail", *PER_FIT),
    *_optional(Text, "failure"),
    sqlite_with_rowid=False,
)

marginals = Table(
    "marginals",
    metadata,
    _part_of("runs", "run_id"),
    Column("simulation", Integer, primary_key=True),
    Column("parameters", Text, primary_key=True),
    *_optional(Float, "tail", *PER_PARAMETER),
    sqlite_with_rowid=False,
)

measurements = Table(
    "measurements",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("run_id", ForeignKey("runs.id", ondelete="CASCADE"), nullable=False),
    *_required(Integer, "n", "n_failed"),
    *_required(Float, "confidence"),
    *_required(Text, "verdict", "explanation", "created"),
    *_required(LargeBinary, "first_hits"),
    UniqueConstraint("run_id", "n"),
)

coverage = Table(
    "coverage",
    metadata,
    _part_of("measurements", "measurement_id"),
    Column("parameters", Text, primary_key=True),
    Column("level", Float, primary_key=True),
    *_required(Integer, "covered"),
    *_required(Float, "coverage", "lower", "upper"),
    *_optional(Float, "corrected_level", "guaranteed_level"),
    sqlite_with_rowid=False,
)

findings = Table(
    "findings",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("identity", Text, nullable=False, unique=True),
    *_required(Text, "kind", "title", "created"),
    *_required(JSON, "metrics", "inputs", "results"),
    sqlite_autoincrement=True,
)

finding_runs = Table(
    "finding_runs",
    metadata,
    _part_of("findings", "finding_id"),
    Column("position", Integer, primary_key=True),
    Column("run_id", ForeignKey("runs.id", ondelete="CASCADE"), nullable=False),
    Index("finding_runs_by_run", "run_id"),
    sqlite_with_rowid=False,
)
