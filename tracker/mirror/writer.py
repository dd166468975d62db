"""Entries written as MLflow runs, through MLflow's client."""

import hashlib
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Experiment, Metric, Param, Run, RunTag, ViewType
from mlflow.exceptions import MlflowException

from covertrack.tracker.mirror.entry import KEY_TAG, VERSION_TAG, MirroredRun, MirrorEntry
from covertrack.tracker.mirror.names import markdown_text, valid_key, valid_name, valid_value

_STATUS = {"finished": "FINISHED", "interrupted": "KILLED", "partial": "KILLED", "failed": "FAILED"}
_DESCRIPTION_TAG = "mlflow.note.content"
_EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}
_OURS = f"tags.`{KEY_TAG}` LIKE '%'"
# A hash of what MLflow cannot change in a run: its parameters, its points and its files.
_CONTENT_TAG = "mlflow.covertrack.content"
# The tags that came from the store. The others were added in MLflow, and are kept.
_OUR_TAGS_TAG = "mlflow.covertrack.tags"


@dataclass(frozen=True)
class RunWriter:
    client: MlflowClient
    location: str | None = None
    """Where files go. A team's server chooses for itself."""

    def experiments(self, view: int = ViewType.ACTIVE_ONLY) -> list[Experiment]:
        return _all_pages(partial(self.client.search_experiments, view, order_by=["experiment_id"]))

    def runs(self) -> list[MirroredRun]:
        """The mirrored runs, oldest first."""
        names = {each.experiment_id: each.name for each in self.experiments()}
        return [_mirrored(run, names[run.info.experiment_id]) for run in self._search(list(names), _OURS)]

    def publish(self, entries: list[MirrorEntry]) -> None:
        for entry in entries:
            earlier = self._with_key(entry.key)
            if [run.data.tags.get(VERSION_TAG) for run in earlier] != [entry.version]:
                self._write(entry, earlier)

    def remove(self, keys: list[str]) -> None:
        for key in keys:
            for run in self._with_key(key):
                self.client.delete_run(run.info.run_id)

    def copy(self, experiment: Experiment, source: "RunWriter", artifacts: Path) -> Iterator[str]:
        """Copy an experiment whose files now lie in `artifacts`, and give the id of each new run."""
        experiment_id = self._experiment_id(experiment.name)
        for name, value in experiment.tags.items():
            self.client.set_experiment_tag(experiment_id, name, value)
        for run in source._search([experiment.experiment_id]):
            info, data = run.info, run.data
            run_id = self.client.create_run(experiment_id, info.start_time, data.tags).info.run_id
            points = [point for name in data.metrics for point in source.client.get_metric_history(info.run_id, name)]
            self.client.log_batch(run_id, points, [Param(*each) for each in data.params.items()], synchronous=True)
            if (files := artifacts / info.run_id / "artifacts").is_dir():
                self.client.log_artifacts(run_id, str(files))
            self.client.update_run(run_id, info.status)
            yield run_id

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
                self.client.delete_run(other.info.run_id)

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

    def _experiment_id(self, name: str) -> str:
        experiment = self.client.get_experiment_by_name(name)
        if experiment is None:
            try:
                return self.client.create_experiment(name, self.location, _EXPERIMENT_TAGS)
            except MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":
                    raise
                return self._experiment_id(name)  # Another process was first.
        if experiment.lifecycle_stage == "deleted":
            # It keeps its name and refuses runs. Restoring it revives its stale runs too.
            self.client.restore_experiment(experiment.experiment_id)
            for run in self._search([experiment.experiment_id], _OURS):
                self.client.delete_run(run.info.run_id)
        if self.location not in (None, experiment.artifact_location):
            # Only MLflow's own empty "Default" lies elsewhere.
            self.client.rename_experiment(experiment.experiment_id, f"{name} (unused)")
            return self._experiment_id(name)
        return str(experiment.experiment_id)

    def _with_key(self, key: str) -> list[Run]:
        return self._search([each.experiment_id for each in self.experiments()], f"tags.`{KEY_TAG}` = '{key}'")

    def _search(self, experiment_ids: list[str], condition: str = "") -> list[Run]:
        search = partial(self.client.search_runs, experiment_ids, condition, order_by=["start_time"])
        return _all_pages(search) if experiment_ids else []


def _all_pages(search: Callable[..., Any]) -> list[Any]:
    pages = [search()]
    while pages[-1].token:
        pages.append(search(page_token=pages[-1].token))
    return [each for page in pages for each in page]


def _mirrored(run: Run, experiment: str) -> MirroredRun:
    tags, info = run.data.tags, run.info
    return MirroredRun(tags[KEY_TAG], tags.get(VERSION_TAG, ""), info.experiment_id, experiment, info.run_id)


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
