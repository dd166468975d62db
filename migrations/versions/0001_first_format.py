"""The first released format."""

from alembic import op

revision = "0001"
down_revision = None

_SCHEMA = """
CREATE TABLE findings (
    id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
    identity TEXT NOT NULL,
    kind TEXT NOT NULL,
    title TEXT NOT NULL,
    created TEXT NOT NULL,
    metrics JSON NOT NULL,
    inputs JSON NOT NULL,
    results JSON NOT NULL,
    UNIQUE (identity)
);

CREATE TABLE simulation_sets (
    id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
    identity TEXT NOT NULL,
    parameters JSON NOT NULL,
    n_data INTEGER NOT NULL,
    UNIQUE (identity)
);

CREATE TABLE runs (
    id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
    experiment TEXT NOT NULL,
    scenario TEXT NOT NULL,
    identity TEXT NOT NULL,
    state TEXT NOT NULL,
    source TEXT NOT NULL,
    truths TEXT NOT NULL,
    created TEXT NOT NULL,
    note TEXT NOT NULL,
    current BOOLEAN NOT NULL,
    truths_from_fitted_prior BOOLEAN NOT NULL,
    position INTEGER NOT NULL,
    n INTEGER NOT NULL,
    n_failed INTEGER NOT NULL,
    n_requested INTEGER NOT NULL,
    simulation_set_id INTEGER,
    observed_identity TEXT,
    error TEXT,
    truth JSON,
    parameters JSON NOT NULL,
    regions JSON NOT NULL,
    labels JSON NOT NULL,
    notes JSON NOT NULL,
    settings JSON NOT NULL,
    inputs JSON NOT NULL,
    versions JSON NOT NULL,
    specification JSON NOT NULL,
    UNIQUE (experiment, scenario, identity),
    FOREIGN KEY(simulation_set_id) REFERENCES simulation_sets (id)
);

CREATE TABLE simulation_chunks (
    set_id INTEGER NOT NULL,
    first INTEGER NOT NULL,
    count INTEGER NOT NULL,
    failures JSON NOT NULL,
    truths BLOB NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (set_id, first),
    FOREIGN KEY(set_id) REFERENCES simulation_sets (id) ON DELETE CASCADE
);

CREATE TABLE finding_runs (
    finding_id INTEGER NOT NULL,
    position INTEGER NOT NULL,
    run_id INTEGER NOT NULL,
    PRIMARY KEY (finding_id, position),
    FOREIGN KEY(finding_id) REFERENCES findings (id) ON DELETE CASCADE,
    FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE
) WITHOUT ROWID;

CREATE INDEX finding_runs_by_run ON finding_runs (run_id);

CREATE TABLE fit_chunks (
    run_id INTEGER NOT NULL,
    first INTEGER NOT NULL,
    count INTEGER NOT NULL,
    failures JSON NOT NULL,
    fields JSON NOT NULL,
    summaries BLOB NOT NULL,
    PRIMARY KEY (run_id, first),
    FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE
);

CREATE TABLE fits (
    run_id INTEGER NOT NULL,
    simulation INTEGER NOT NULL,
    tail FLOAT,
    chi2 FLOAT,
    log_evidence FLOAT,
    log_evidence_error FLOAT,
    log_normalisation FLOAT,
    resolution FLOAT,
    tarp FLOAT,
    effective_samples FLOAT,
    r_hat FLOAT,
    failure TEXT,
    PRIMARY KEY (run_id, simulation),
    FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE
) WITHOUT ROWID;

CREATE TABLE marginals (
    run_id INTEGER NOT NULL,
    simulation INTEGER NOT NULL,
    parameters TEXT NOT NULL,
    tail FLOAT,
    mean FLOAT,
    sd FLOAT,
    best FLOAT,
    cdf FLOAT,
    PRIMARY KEY (run_id, simulation, parameters),
    FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE
) WITHOUT ROWID;

CREATE TABLE measurements (
    id INTEGER NOT NULL,
    run_id INTEGER NOT NULL,
    n INTEGER NOT NULL,
    n_failed INTEGER NOT NULL,
    confidence FLOAT NOT NULL,
    verdict TEXT NOT NULL,
    explanation TEXT NOT NULL,
    created TEXT NOT NULL,
    first_hits BLOB NOT NULL,
    PRIMARY KEY (id),
    UNIQUE (run_id, n),
    FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE
);

CREATE TABLE metrics (
    run_id INTEGER NOT NULL,
    "key" TEXT NOT NULL,
    value FLOAT NOT NULL,
    PRIMARY KEY (run_id, "key"),
    FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE
) WITHOUT ROWID;

CREATE TABLE mocks (
    run_id INTEGER NOT NULL,
    simulation INTEGER NOT NULL,
    label TEXT NOT NULL,
    digest TEXT NOT NULL,
    notes JSON NOT NULL,
    PRIMARY KEY (run_id, simulation),
    UNIQUE (run_id, digest),
    FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE
) WITHOUT ROWID;

CREATE TABLE run_arrays (
    run_id INTEGER NOT NULL,
    name TEXT NOT NULL,
    description JSON NOT NULL,
    arrays BLOB NOT NULL,
    PRIMARY KEY (run_id, name),
    FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE
);

CREATE TABLE tags (
    run_id INTEGER NOT NULL,
    "key" TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (run_id, "key"),
    FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE
) WITHOUT ROWID;

CREATE TABLE coverage (
    measurement_id INTEGER NOT NULL,
    parameters TEXT NOT NULL,
    level FLOAT NOT NULL,
    covered INTEGER NOT NULL,
    coverage FLOAT NOT NULL,
    lower FLOAT NOT NULL,
    upper FLOAT NOT NULL,
    corrected_level FLOAT,
    guaranteed_level FLOAT,
    PRIMARY KEY (measurement_id, parameters, level),
    FOREIGN KEY(measurement_id) REFERENCES measurements (id) ON DELETE CASCADE
) WITHOUT ROWID;
"""


def upgrade() -> None:
    for statement in _SCHEMA.split(";")[:-1]:
        op.execute(statement)
