"""What the mirror shows of one run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from covertrack.tracker.errors import CovertrackError

# The interface hides tags with this prefix.
KEY_TAG = "mlflow.covertrack.key"
VERSION_TAG = "mlflow.covertrack.version"


class MirrorError(CovertrackError):
    """The mirror could not be read or written. The store is unharmed."""


@dataclass(frozen=True)
class MirrorEntry:
    """One MLflow run. All text is the user's own; the mirror makes it valid for MLflow.

    Attributes
    ----------
    key
        The identity of the run or result, the same in every store that holds it.
    version
        Changes whenever anything else here changes.
    state
        ``running``, ``finished``, ``interrupted`` or ``failed``.
    curves
        Pairs of step and value. MLflow groups charts by the part of the name before ``/``.
    colour
        That of its curves, as ``#rrggbb``. MLflow's own choices can coincide.
    """

    key: str
    experiment: str
    name: str
    version: str
    state: str
    params: Mapping[str, str] = field(default_factory=dict)
    tags: Mapping[str, str] = field(default_factory=dict)
    metrics: Mapping[str, float] = field(default_factory=dict)
    curves: Mapping[str, Sequence[tuple[int, float]]] = field(default_factory=dict)
    files: Sequence[Path] = ()
    description: str = ""
    colour: str = ""


@dataclass(frozen=True)
class MirroredRun:
    """Where an entry stands in MLflow. The version is empty while the run is half written."""

    key: str
    version: str
    experiment_id: str
    experiment: str
    run_id: str
