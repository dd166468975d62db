"""Carrying out one planned run: simulate, fit and commit whatever the store still lacks."""

import logging
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from typing import TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from covertrack.tracker.errors import FitError
from covertrack.tracker.experiment.planning import PlannedRun
from covertrack.tracker.experiment.simulating import Drawn, FromSimulator, Source
from covertrack.tracker.inference import peak_values
from covertrack.tracker.inference.likelihoods import bind
from covertrack.tracker.inference.problem import Mapper, in_turn
from covertrack.tracker.models.python import PythonModel
from covertrack.tracker.progress import progress_bar
from covertrack.tracker.records.fits import Fits
from covertrack.tracker.records.posterior import Posterior
from covertrack.tracker.records.ranges import SLOW_BLOCK, in_blocks, missing, quick_block
from covertrack.tracker.records.runs import Run
from covertrack.tracker.records.simulations import Simulations
from covertrack.tracker.records.traces import Role
from covertrack.tracker.running.checking import Checker
from covertrack.tracker.running.editions import Edition, edition_of
from covertrack.tracker.running.fitting import FitJob, fit_job, may_hang, observed_fit
from covertrack.tracker.running.repeating import Repeater
from covertrack.tracker.running.spreading import placed_source
from covertrack.tracker.running.tasks import Lost, Pace, Part, Stage
from covertrack.tracker.running.tracing import Tracer, refuse_edits
from covertrack.tracker.running.workers import Workers
from covertrack.tracker.store import arrays, fits, runs, simulations
from covertrack.tracker.store.connection import Store
from covertrack.tracker.store.locks import holding, run_lock, set_lock

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_log = logging.getLogger(__name__)

_PILOT = 256
# The user's simulator may be dear, so its pilot is small, and is kept.
_SIMULATOR_PILOT = 16
_BYTES_IN_FLIGHT = 2**26


@dataclass(frozen=True)
class Runner:
    planned: PlannedRun
    store: Store
    workers: Workers
    progress: bool = False
    part: Part = field(default_factory=Part)

    def run(self, count: int | None = None) -> Run:
        """Bring the run to ``count`` simulations, by default the experiment's. It never loses any."""
        # Another process that runs the same settings must see this one's work before it chooses its edition.
        alone = holding(self.store, run_lock(f"settings-{self.planned.plan.identity}"))
        # Workers already fill the cores, and BLAS rounds differently on several threads.
        with alone if self.planned.setup.code else nullcontext(), threadpool_limits(1, "blas"):
            return runs.find_run(self.store, self._run(self.planned.count if count is None else count))

    @cached_property
    def edition(self) -> Edition:
        """The stored run that the user's code may continue, or else a new one."""
        planned = self.planned
        if not planned.setup.code:
            return Edition(planned.plan, planned.simulation_set)
        with threadpool_limits(1, "blas"):
            edition = edition_of(self._tracer.checker)
        if edition.news:
            _log.warning("%s: %s", edition.plan.name, edition.news)
        return edition

    @cached_property
    def _tracer(self) -> Tracer:
        return Tracer(Checker(self.planned, Repeater(self.planned, self.store, self.workers)))

    @cached_property
    def _source(self) -> Source:
        return placed_source(self.planned)

    @property
    def _mapper(self) -> Mapper:
        tracer = self._tracer
        must_stay = self.workers.are_remote or any(map(tracer.must_stay_here, tracer.called_with("model")))
        return in_turn if must_stay else self.workers.in_order

    def _gains_by_overlap(self, count: int) -> bool:
        """Whether to fit the observed data on a worker while the engine is prepared, since both may be slow."""
        is_sampled = self.planned.engine.name == "sampler" and not may_hang(self.planned)
        return is_sampled and count > SLOW_BLOCK and self.workers.count > 1 and self._mapper is not in_turn

    def _run(self, count: int) -> Run:
        planned, store, plan = self.planned, self.store, self.edition.plan
        known = runs.run_of_plan(store, plan)
        self._tracer.look_around(known)
        # Fits finish out of order, and leaving holes would favour the quick ones.
        count = max([count, *(done.stop for done in (fits.fitted_numbers(store, known) if known else ()))])
        # Whatever can find a fault in the model comes first, before there is a run to leave behind.
        posterior = job = None
        source, fits_observed = planned.source, planned.setup.observed is not None and self.part.number == 1
        prepares = source and not isinstance(source, FromSimulator) and (known is None or known.n < count)
        observed = None
        if fits_observed and not (known and arrays.has_posterior(store, known)):
            observed = observed_fit(planned, self.workers if prepares and self._gains_by_overlap(count) else None)
        if prepares:
            job = fit_job(planned, partial(self._source, range(_PILOT)), mapper=self._mapper)
        if observed:
            try:
                posterior = observed()
            except FitError as error:
                if planned.source is None:
                    raise FitError(f"{plan.name}: the observed data could not be fitted: {error}") from error
                plan = replace(plan, notes=(*plan.notes, f"The observed data could not be fitted: {error}"))
        # A scenario's own files are read when its turn comes.
        settings = planned.setup.experiment.simulations
        refuse_edits(planned.setup.contents.edited(planned.scenario, settings and settings.truths))
        self._tracer.refuse_clashes()
        set_id = simulations.register_set(store, wanted) if (wanted := self.edition.simulation_set) else None
        for note in plan.notes:
            _log.warning("%s: %s", plan.name, note)
        with runs.working_on(store, plan, set_id, count, in_part=self.part.of > 1) as run:
            share = self.part.share_of(count)
            if planned.accuracy:
                runs.set_metrics(store, run, planned.accuracy.metrics)
            with self._tracer.following(run):
                self._keep_observed(run, posterior)
                if set_id is not None:
                    self._fill(run, set_id, job, share)
            if set_id is not None:
                self._tracer.leave_answer(run, partial(self._first_simulations, set_id), len(share))
        return run

    def _first_simulations(self, set_id: int) -> Simulations:
        if isinstance(self.planned.source, FromSimulator):
            return simulations.load_simulations(self.store, set_id, range(_SIMULATOR_PILOT))
        return self._source(range(1))

    @property
    def _fitting_role(self) -> Role:
        experiment = self.planned.setup.experiment
        return "pipeline" if experiment.pipeline else "likelihood" if experiment.likelihood else "model"

    def _fill(self, run: Run, set_id: int, job: FitJob | None, share: range) -> None:
        """Store the simulations and fits of ``share``. Without a job, it is prepared on stored simulations."""
        if job is not None and job.is_quick and not self._calls_python_for_each():
            self._simulate_and_fit(run, set_id, job, share)
        if gaps := _lacking(share, fits.fitted_numbers(self.store, run)):
            for numbers in [share] if job else [range(_SIMULATOR_PILOT), share]:
                self._simulate(run, set_id, numbers)
            pilot = partial(self._first_simulations, set_id)
            if job is None:
                self._tracer.has_simulated(run, pilot())
                job = fit_job(self.planned, pilot, mapper=self._mapper)
            self._work_through(run, self._fitting(run, set_id, job, share), gaps)

    def _simulate_and_fit(self, run: Run, set_id: int, job: FitJob, share: range) -> None:
        """Both at once for blocks that are wholly new, since reading them back costs a fifth of a quick fit."""
        source, simulation_set, block = self._source, self.edition.simulation_set, job.block
        assert simulation_set is not None and block is not None
        stage = Stage[range, tuple[Simulations, Fits]](
            title=f"Fitting {run.name}",
            job=partial(_made_and_fitted, source, job),
            load=lambda numbers: numbers,
            commit=lambda done: fits.add_fitted_simulations(self.store, run, [pair for _, pair in done]),
            failed=None,
            block=block,
            in_threads=True,
            role="model",
        )
        with holding(self.store, set_lock(simulation_set.identity)):
            gaps = _lacking(share, simulations.simulated_numbers(self.store, set_id))
            self._work_through(run, stage, [gap[-gap.start % block :] for gap in gaps])

    def _calls_python_for_each(self) -> bool:
        """Whether each simulation takes a call of the user's model, which threads could not share out."""
        source = self.planned.source
        return isinstance(source, Drawn) and isinstance(source.model, PythonModel) and not source.has_one_truth

    def _keep_observed(self, run: Run, posterior: Posterior | None) -> None:
        observed = self.planned.observed
        inputs = {**self.planned.assumptions.draws, **({} if observed is None else {"observed": observed})}
        if inputs and arrays.load_bundle(self.store, run, "inputs") is None:
            arrays.save_bundle(self.store, run, "inputs", arrays.Bundle(inputs, {}))
        if posterior is not None:
            # First, since a run that has its posterior never comes here again.
            self._keep_peak_values(run, posterior)
            arrays.save_posterior(self.store, run, posterior)

    def _keep_peak_values(self, run: Run, posterior: Posterior) -> None:
        """What Laplace's evidence and the information criteria need, so that they can do without the model."""
        assumptions, observed = self.planned.assumptions, self.planned.setup.observed
        if assumptions.observed_likelihood is None or observed is None:
            return
        data = assumptions.observed_data_set(observed)
        with suppress(FitError):
            log_likelihood = bind(assumptions.observed_likelihood, data)
            found = peak_values.peak_values_of(assumptions.prior, log_likelihood, posterior, data.data.shape[1])
            numbers = {name: np.array(value) for name, value in asdict(found).items()}
            arrays.save_bundle(self.store, run, peak_values.BUNDLE, arrays.Bundle(numbers, {}))

    def _simulate(self, run: Run, set_id: int, wanted: range) -> None:
        source, simulation_set = self._source, self.edition.simulation_set
        assert simulation_set is not None
        is_users = isinstance(source, FromSimulator)
        block = quick_block(simulation_set.n_data)
        stage = Stage[range, Simulations](
            title=f"Simulating for {self.planned.plan.name}",
            job=source,
            load=lambda numbers: numbers,
            commit=lambda made: simulations.add_simulations(self.store, set_id, [chunk for _, chunk in made]),
            failed=source.failed if isinstance(source, FromSimulator) else None,
            block=None if is_users else block,
            in_threads=not is_users and not (self._calls_python_for_each() and len(wanted) > block),
            role="simulator" if is_users else "model",
        )
        with holding(self.store, set_lock(simulation_set.identity)):
            self._work_through(run, stage, _lacking(wanted, simulations.simulated_numbers(self.store, set_id)))

    def _fitting(self, run: Run, set_id: int, job: FitJob, share: range) -> Stage[Simulations, Fits]:
        def load(numbers: range) -> Simulations:
            # A block is always fitted from its start, so that resuming changes no bit of any result.
            start = max(share.start, numbers.start - numbers.start % (job.block or 1))
            # A copy, since a waiting task would else keep alive the whole chunk that it was cut from.
            loaded = simulations.load_simulations(self.store, set_id, range(start, numbers.stop))
            return loaded if job.is_quick else replace(loaded, data=loaded.data.copy())

        def commit(fitted: list[tuple[range, Fits]]) -> None:
            new = {numbers.start: _last(summaries, len(numbers)) for numbers, summaries in fitted}
            fits.add_fits(self.store, run, new)

        is_one_task = job.block is not None and run.n_requested <= job.block
        return Stage(
            title=f"Fitting {run.name}",
            job=job,
            load=load,
            commit=commit,
            failed=None if job.block else lambda _, reason: job.failed(1, reason),
            block=job.block,
            in_threads=job.in_threads or is_one_task,
            role=self._fitting_role,
        )

    def _work_through(self, run: Run, stage: Stage[Item, Outcome], gaps: list[range]) -> None:
        pace = Pace()
        with progress_bar(stage.title, sum(map(len, gaps)), self.progress) as advance:
            tasks = in_blocks(gaps, stage.block) if stage.block else pace.tasks(gaps)
            # The second pass finds which simulations of a lost task were to blame.
            suspects: list[range] = []
            for each_pass in (tasks, in_blocks(suspects, 1)):
                for batch in self._batches(stage, each_pass):
                    finished = list(stage.settle(batch, suspects))
                    if finished:
                        self._before_commit(run, stage.role, finished)
                        stage.commit(finished)
                    n = sum(len(numbers) for numbers, _ in finished)
                    pace.n_finished += n
                    advance(n)

    def _before_commit(self, run: Run, role: Role, done: list[tuple[range, Outcome]]) -> None:
        setup = self.planned.setup
        # A file of simulations may stay on disk, and is read as they are needed.
        refuse_edits(setup.contents.edited(setup.experiment.simulations and setup.experiment.simulations.file))
        if self._tracer.called_with(role):
            self._tracer.before_commit(run, role, done)

    def _batches(
        self, stage: Stage[Item, Outcome], tasks: Iterator[range]
    ) -> Iterator[list[tuple[range, Outcome | Lost]]]:
        settings, simulation_set = self.planned.setup.experiment.simulations, self.planned.simulation_set
        assert settings is not None
        assert simulation_set is not None
        # Only the user's code, which runs paced, has a time limit.
        timeout = None if stage.block else settings.timeout
        ahead = min(32, _BYTES_IN_FLIGHT // (8 * simulation_set.n_data * stage.block)) if stage.block else 0
        items = ((numbers, stage.load(numbers)) for numbers in tasks)
        job, in_threads = stage.job, stage.in_threads
        for role in self._tracer.called_with(stage.role):
            job = self._tracer.guarded(role, job)
            # A Dask worker outlives the command, and would keep the user's modules as they were.
            in_threads = not self.workers.are_remote and (in_threads or self._tracer.must_stay_here(role))
        return self.workers.map(job, items, in_threads=in_threads, timeout=timeout, ahead=ahead)


def _made_and_fitted(source: Source, job: FitJob, numbers: range) -> tuple[Simulations, Fits]:
    made = source(numbers)
    return made, job(made)


def _lacking(wanted: range, done: list[range]) -> list[range]:
    return missing([range(wanted.start), *done], wanted.stop)


def _last(summaries: Fits, n: int) -> Fits:
    return summaries if n == len(summaries) else summaries.take(np.arange(len(summaries) - n, len(summaries)))
