"""Entries written as MLflow runs, through MLflow's client."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass

from mlflow.entities import Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException
from mlflow.tracking import MlflowClient

from covertrack.tracker.mirror.entry import KEY_TAG, VERSION_TAG, MirrorEntry
from covertrack.tracker.mirror.folder import MirroredRun, MirrorFolder
from covertrack.tracker.mirror.names import markdown_text, valid_key, valid_name, valid_value

_STATUS = {"finished": "FINISHED", "interrupted": "KILLED", "partial": "KILLED", "failed": "FAILED"}
_DESCRIPTION_TAG = "mlflow.note.content"
_EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}
# A hash of what MLflow cannot change in a run: its parameters, its points and its files.
_CONTENT_TAG = "mlflow.covertrack.content"
# The tags that came from the store. The others were added in MLflow, and are kept.
_OUR_TAGS_TAG = "mlflow.covertrack.tags"


@dataclass(frozen=True)
class RunWriter:
    client: MlflowClient
    folder: MirrorFolder | None
    """None for a team's server."""

    def runs(self) -> list[MirroredRun]:
        """The mirrored runs, oldest first."""
        if self.folder is not None:
            return self.folder.runs()
        names = dict(self._experiments())
        return [
            MirroredRun(
                run.data.tags[KEY_TAG],
                run.data.tags.get(VERSION_TAG, ""),
                run.info.experiment_id,
                names[run.info.experiment_id],
                run.info.run_id,
            )
            for run in self._search(list(names))
        ]

    def publish(self, entries: list[MirrorEntry]) -> None:
        mirrored = self.runs()
        for entry in {entry.key: entry for entry in entries}.values():
            copies = [run for run in mirrored if run.key == entry.key]
            if [run.version for run in copies] != [entry.version]:
                self._write(entry, [self.client.get_run(run.run_id) for run in copies])

    def remove(self, keys: list[str]) -> None:
        for run in self.runs():
            if run.key in keys:
                self._delete(run.run_id)

    def _write(self, entry: MirrorEntry, earlier: list[Run]) -> None:
        """Update a run if MLflow allows the change, or else replace it."""
        experiment_id = self._experiment_id(valid_name(entry.experiment))
        content = _content_hash(entry, experiment_id)
        tags = _tags(entry)
        run = next((run for run in earlier if run.data.tags.get(_CONTENT_TAG) == content), None)
        if run is None:
            run = self._create(entry, experiment_id, earlier)
        run_id = run.info.run_id
        for stale in _our_tags(run) & run.data.tags.keys() - tags.keys():
            self.client.delete_tag(run_id, stale)
        self._set_tags(run_id, tags | {_OUR_TAGS_TAG: json.dumps(sorted(tags))})
        self.client.update_run(run_id, _STATUS.get(entry.state, "RUNNING"), valid_name(entry.name))
        # Last, so that a run cut short is never taken for a whole one.
        self._set_tags(run_id, {_CONTENT_TAG: content, VERSION_TAG: entry.version})
        for other in earlier:
            if other is not run:
                self._delete(other.info.run_id)

    def _create(self, entry: MirrorEntry, experiment_id: str, earlier: list[Run]) -> Run:
        added_in_mlflow = {
            name: value
            for run in earlier
            for name, value in run.data.tags.items()
            if name not in {*_our_tags(run), _OUR_TAGS_TAG, _CONTENT_TAG, VERSION_TAG, "mlflow.runName"}
        }
        run: Run = self.client.create_run(
            experiment_id,
            start_time=min((run.info.start_time for run in earlier), default=None),
            tags=added_in_mlflow | {KEY_TAG: entry.key},
            run_name=valid_name(entry.name),
        )
        params = [Param(valid_key(name), valid_value(value)) for name, value in entry.params.items()]
        metrics = list(_points(entry, run.info.start_time))
        self.client.log_batch(run.info.run_id, metrics, params, synchronous=True)
        for file in entry.files:
            self.client.log_artifact(run.info.run_id, str(file))
        return run

    def _set_tags(self, run_id: str, tags: dict[str, str]) -> None:
        self.client.log_batch(run_id, tags=[RunTag(*tag) for tag in tags.items()], synchronous=True)

    def _delete(self, run_id: str) -> None:
        if self.folder is None:
            self.client.delete_run(run_id)
        else:
            self.folder.purge(run_id)

    def _experiment_id(self, name: str) -> str:
        experiment = self.client.get_experiment_by_name(name)
        if experiment is None:
            location = self.folder.artifacts.as_uri() if self.folder else None
            try:
                return self.client.create_experiment(name, location, _EXPERIMENT_TAGS)
            except MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":
                    raise
                return self._experiment_id(name)  # Another process was first.
        if experiment.lifecycle_stage == "deleted":
            self._restore_empty(experiment.experiment_id)
        return str(experiment.experiment_id)

    def _restore_empty(self, experiment_id: str) -> None:
        """A deleted experiment keeps its name and refuses runs. Restoring it revives its stale runs too."""
        self.client.restore_experiment(experiment_id)
        for run in list(self._search([experiment_id])):
            self._delete(run.info.run_id)

    def _experiments(self) -> Iterator[tuple[str, str]]:
        token = None
        while True:
            page = self.client.search_experiments(page_token=token)
            yield from ((experiment.experiment_id, experiment.name) for experiment in page)
            if not (token := page.token):
                return

    def _search(self, experiment_ids: list[str]) -> Iterator[Run]:
        ours, token = f"tags.`{KEY_TAG}` LIKE '%'", None
        while experiment_ids:
            page = self.client.search_runs(experiment_ids, ours, order_by=["start_time"], page_token=token)
            yield from page
            if not (token := page.token):
                return


def _tags(entry: MirrorEntry) -> dict[str, str]:
    tags = {valid_key(name): valid_value(value) for name, value in entry.tags.items()}
    special = {_DESCRIPTION_TAG: markdown_text(entry.description), "mlflow.runColor": entry.colour}
    return tags | {name: value for name, value in special.items() if value}


def _our_tags(run: Run) -> set[str]:
    return set(json.loads(run.data.tags.get(_OUR_TAGS_TAG, "[]")))


def _points(entry: MirrorEntry, timestamp: int) -> Iterator[Metric]:
    for name, value in entry.metrics.items():
        yield Metric(valid_key(name), value, timestamp, 0)
    for name, points in entry.curves.items():
        key = valid_key(f"{name} (curve)" if name in entry.metrics else name)
        for step, value in points:
            yield Metric(key, value, timestamp, step)


def _content_hash(entry: MirrorEntry, experiment_id: str) -> str:
    files = {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in entry.files}
    content = json.dumps([experiment_id, entry.params, entry.metrics, entry.curves, files], sort_keys=True)
    return hashlib.sha256(content.encode()).hexdigest()
