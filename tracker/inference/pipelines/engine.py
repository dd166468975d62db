"""The user's whole analysis as an engine. The runner calls it in workers, which may crash or be stopped."""

import shutil
import subprocess
import tempfile
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import FitError, InputError
from covertrack.tracker.inference.measures import Measures
from covertrack.tracker.inference.pipelines.settings import Command, PipelineSettings
from covertrack.tracker.inference.priors import Prior
from covertrack.tracker.inference.problem import DataSets
from covertrack.tracker.inference.samples.arrays import settled_samples
from covertrack.tracker.inference.samples.summary import Reference, posterior_of, summarise
from covertrack.tracker.inputs.watching import note_read, watching
from covertrack.tracker.readers.chains import read_chain
from covertrack.tracker.records.fits import PER_FIT, PER_PARAMETER, Fits
from covertrack.tracker.records.posterior import Posterior, Samples
from covertrack.tracker.user_code import check_loads, describe_failure, function_name

_LOG_BYTES = 4096


@dataclass(frozen=True)
class FunctionPipeline:
    """``function(data, rng)`` returns samples of ``parameters``, or a pair of samples and their weights."""

    function: Callable[..., Any]
    parameters: tuple[str, ...]
    burn_in: float | None = None

    def __call__(self, data: Floats, seed: int) -> Samples:
        try:
            returned = self.function(data.copy(), np.random.default_rng(seed))
        except (Exception, SystemExit) as error:
            raise FitError(f"the pipeline raised {describe_failure(error)}") from error
        if returned is None:
            raise FitError("the pipeline returned no samples")
        values, weights = returned if isinstance(returned, tuple) and len(returned) == 2 else (returned, None)
        try:
            return settled_samples(values, self.parameters, weights, None, self.burn_in)
        except InputError as error:
            raise InputError(f"{function_name(self.function)}: {error}") from error


class CommandPipeline:
    """A program that reads the file ``{data}`` and writes a chain in the folder ``{output}``."""

    def __init__(
        self,
        arguments: Sequence[str],
        code: Command,
        burn_in: float | None,
        names: Sequence[str],
        wanted: Sequence[str],
    ) -> None:
        self._arguments, self._code, self._burn_in = arguments, code, burn_in
        self._names, self._wanted = names, wanted
        # A worker that is stopped cannot tidy up, so the process that made the pipeline does.
        self._scratch = Path(tempfile.mkdtemp(prefix="covertrack-pipeline-"))
        weakref.finalize(self, shutil.rmtree, self._scratch, ignore_errors=True)

    def __call__(self, data: Floats, seed: int) -> Samples:
        # On a cluster the scratch folder is another machine's.
        with tempfile.TemporaryDirectory(dir=self._scratch if self._scratch.is_dir() else None) as name:
            data_file, output = Path(name, "data.txt"), Path(name, "output")
            np.savetxt(data_file, data)
            output.mkdir()
            self._run(
                {"{data}": str(data_file), "{output}": str(output), "{seed}": str(seed % 2**31)}, Path(name, "log")
            )
            try:
                return read_chain(output, burn_in=self._burn_in, parameters=self._wanted, names=self._names)
            except InputError as error:
                raise FitError(
                    f"the pipeline left no usable chain: {error}".replace(str(output), "{output}")
                ) from error

    def _run(self, replacements: dict[str, str], log_file: Path) -> None:
        arguments = list(self._arguments)
        for placeholder, value in replacements.items():
            arguments = [argument.replace(placeholder, value) for argument in arguments]
        with log_file.open("w+b") as log:
            try:
                with watching(self._code.ledger):
                    for file in self._code.files:
                        note_read(file)
                    folder = self._code.folder
                    ended = subprocess.run(arguments, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
            except OSError as error:
                raise InputError(f"pipeline.command: cannot run {arguments[0]}: {error.strerror}.") from error
            if status := ended.returncode:
                log.seek(max(log_file.stat().st_size - _LOG_BYTES, 0))
                last_words = log.read().decode(errors="replace").strip().rpartition("\n")[2][-300:]
                how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
                raise FitError(f"the pipeline {how}" + (f": {last_words}" if last_words else ""))


@dataclass(frozen=True)
class PipelineEngine:
    """Summarises what is measured, among parameters whose priors have these ``widths``."""

    pipeline: Callable[[Floats, int], Samples]
    measures: Measures
    widths: Floats
    releases_gil = False

    @classmethod
    def of(cls, settings: PipelineSettings, prior: Prior, measures: Measures) -> Self:
        names = prior.parameters
        if settings.function is not None:
            check_loads(settings.function)
            return cls(FunctionPipeline(settings.function, names, settings.burn_in), measures, prior.widths)
        arguments = [str(each) for each in settings.command or ()]
        assert isinstance(settings.code, Command)
        used = {*measures.measured, *(name for rule in measures.derived.rules.values() for name in rule.names)}
        command = CommandPipeline(
            arguments, settings.code, settings.burn_in, names, [each for each in names if each in used]
        )
        return cls(command, measures, prior.widths)

    @property
    def _columns(self) -> list[int]:
        return [self.measures.parameters.index(name) for name in self.measures.measured]

    def fit(self, data_sets: DataSets) -> Fits:
        fits = self.measures.blank(len(data_sets))
        for row in range(len(data_sets)):
            try:
                fits.put(np.array([row]), self._fit_one(data_sets.take(slice(row, row + 1))))
            except FitError as error:
                fits.fail(row, str(error))
        return fits

    def fit_observed(self, data_set: DataSets) -> Posterior:
        posterior = posterior_of(self._samples(data_set), self.measures.measured, self.measures.regions)
        samples = replace(posterior.samples, log_posterior=None)
        return replace(posterior, summary=self._with_nuisance(posterior.summary), samples=samples)

    def _samples(self, data_set: DataSets) -> Samples:
        samples, derived = self.pipeline(data_set.data[0], int(data_set.seeds[0])), self.measures.derived
        for name, rule in derived.rules.items():
            if lacking := [each for each in rule.names if each not in (*samples.names, *derived.fixed)]:
                raise InputError(f"{name} is derived from {', '.join(lacking)}, which the pipeline does not return.")
        return derived.added_to(samples)

    def _fit_one(self, data_set: DataSets) -> Fits:
        measures, columns, rng = self.measures, self._columns, np.random.default_rng([data_set.seeds[0], 1])
        reference = None
        # A derived parameter has no prior to give it a unit, so it takes no part in the distance unless all are.
        if (points := data_set.references) is not None and min(columns) < len(measures.free):
            units = np.append(self.widths, np.full(n_derived := len(measures.derived.rules), np.inf))
            reference = Reference(np.append(points[0], np.zeros(n_derived))[columns], units[columns])
        samples, truth = self._samples(data_set), data_set.all_truths[0, columns]
        return self._with_nuisance(summarise(samples, measures.measured, truth, rng, None, reference, measures.regions))

    def _with_nuisance(self, fits: Fits) -> Fits:
        whole = self.measures.blank(1)
        for name in ("tail", *PER_FIT):
            getattr(whole, name)[:] = getattr(fits, name)
        for name in PER_PARAMETER:
            getattr(whole, name)[:, self._columns] = getattr(fits, name)
        return whole
