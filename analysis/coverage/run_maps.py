"""The map of each of a run's marginals: stored, or else fitted when it is asked for."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from covertrack.analysis.coverage import measuring
from covertrack.analysis.coverage.map_axes import Axes, axes_of, shared_axes, zone_axes
from covertrack.analysis.coverage.map_check import Trial, check_finding, neyman_trial
from covertrack.analysis.coverage.map_fitting import fit_map, load_map, mapped_rows, save_map
from covertrack.analysis.coverage.recentred import (
    Recentred,
    fit_recentred,
    load_recentred,
    recentred_trial,
    save_recentred,
)
from covertrack.analysis.coverage.shortlist import worst_few
from covertrack.analysis.coverage.varied_truths import VariedTruths
from covertrack.analysis.levels import PUBLISHED_LEVELS
from covertrack.analysis.stats.coverage import TESTED_LEVEL
from covertrack.analysis.stats.maps import TruthMap
from covertrack.analysis.stored_run import CREDIBILITY_FIELDS, StoredRun
from covertrack.tracker.arrays import Floats
from covertrack.tracker.records.fits import Fits, Region
from covertrack.tracker.records.measurements import Finding
from covertrack.tracker.records.posterior import Samples
from covertrack.tracker.store.findings import save_finding

# In standard errors. A zone this far short outweighs any that covers too much.
_CLEARLY_SHORT = 4


class RunMaps:
    """It reads the run's fits and truths if it needs them, unless they are given. Only `record` writes."""

    def __init__(self, run: StoredRun, given: tuple[Fits, VariedTruths] | None = None) -> None:
        self.run, self._given = run, given
        self._maps: dict[tuple[Axes, tuple[Region, ...]], TruthMap | None] = {}
        self._recentred: dict[Region, Recentred | None] = {}

    @cached_property
    def _read(self) -> tuple[Fits, VariedTruths]:
        if self._given:
            return self._given
        stored = self.run.fits((*CREDIBILITY_FIELDS, "mean", "sd"))
        return stored.fits, VariedTruths.load(self.run, stored.simulations)

    @property
    def fits(self) -> Fits:
        return self._read[0]

    @property
    def varied(self) -> VariedTruths:
        return self._read[1]

    @cached_property
    def truths(self) -> VariedTruths:
        """The same without reading the fits, which is enough to choose axes. A run may grow between the two."""
        return self.varied if self._given else VariedTruths.load(self.run, self.run.simulation_numbers())

    @cached_property
    def credibilities(self) -> Floats:
        return measuring.credibilities(self.fits)

    @cached_property
    def shared(self) -> Axes:
        """A truth that varies only outside the prior, or among the simulations held out, is no axis."""
        axes, rows = shared_axes(self.run, self.truths), mapped_rows(self.truths)
        return tuple(name for name in axes if not rows.any() or np.ptp(self.truths.column(name)[rows]))

    def of(self, region: Region) -> TruthMap | None:
        """None where the truths are too few, and for a joint posterior along which too many vary."""
        run = self.run
        if run.truths == "fixed" or not run.is_measurable or run.assessment.obstacle:
            return None
        axes = axes_of(run, self.truths, self.shared, region)
        return self.over(axes, run.regions if axes == self.shared and not run.has_many_marginals else [region])

    def over(self, axes: Axes, regions: Sequence[Region]) -> TruthMap | None:
        """The map of these marginals, and of all others among its axes."""
        if not axes or self.run.assessment.obstacle:
            return None
        wanted = set(regions)
        key = axes, tuple(each for each in self.run.regions if each in wanted or set(each) <= set(axes))
        if key not in self._maps:
            mapped = None if self._given else load_map(self.run, *key)
            mapped = mapped or fit_map(self.run, self.varied, self.credibilities, self.fits.sd, *key)
            self._maps[key] = mapped and mapped.shrinking(self.run.shrinks)
        return self._maps[key]

    @cached_property
    def chain(self) -> Samples | None:
        """Where the fits' priors are not on record, the observed chain tells their parameters and limits."""
        posterior = None if self.run.has_priors else self.run.posterior()
        return posterior.samples if posterior else None

    def recentred(self, region: Region) -> Recentred | None:
        """None unless the marginal has one or two parameters, and a map along them."""
        if region not in self._recentred:
            run, mapped, found = self.run, self.of(region), None
            if mapped and len(region) <= 2 and set(region) <= set(mapped.names):
                found = None if self._given or run.shrinks else load_recentred(run, mapped, region)
                found = found or fit_recentred(
                    run, self.varied, self.fits, self.credibilities, mapped, region, self.chain
                )
            self._recentred[region] = found
        return self._recentred[region]

    @cached_property
    def suspects(self) -> list[Region]:
        """The marginals that are mapped unasked. Of many, those with the zones that are furthest from their label."""
        run, varied = self.run, self.varied
        if not run.has_many_marginals:
            return list(run.regions)
        rows, scores = np.flatnonzero(mapped_rows(varied)), []
        for hits, axes in zip(self.credibilities <= TESTED_LEVEL, zone_axes(run, varied), strict=True):
            zones = [rows, *(zone.rows for zone in varied.split(rows, range(3, 0, -2), axes))]
            gaps = [(hits[zone] - TESTED_LEVEL).sum() / max(len(zone), 1) ** 0.5 for zone in zones]
            scores.append([-min(gaps), max(gaps)])
        short, excess = np.transpose(scores) / (TESTED_LEVEL * (1 - TESTED_LEVEL)) ** 0.5
        order = np.argsort(-(short if short.max() > min(excess.max(), _CLEARLY_SHORT) else excess), kind="stable")
        return worst_few(run, [run.regions[place] for place in order])

    def worst_coverages(self) -> list[list[float]]:
        """For each marginal, at the published levels: from its map, or else from listed truths. It may have none."""
        listed, found = self.varied.listed(), []
        for region, own in zip(self.run.regions, self.credibilities, strict=True):
            if region in self.suspects and (mapped := self.of(region)):
                local = mapped.at(region, mapped.probes)
                found.append([float(local.coverage(level)[local.surest(level)]) for level in PUBLISHED_LEVELS])
            elif region in self.suspects and listed:
                found.append([min(float(np.mean(own[z.rows] <= level)) for z in listed) for level in PUBLISHED_LEVELS])
            else:
                found.append([])
        return found if any(found) else []

    def check(self, regions: Sequence[Region]) -> Finding | None:
        """How the maps of these marginals fare on the simulations that were held out."""
        maps, varied = {region: mapped for region in regions if (mapped := self.of(region))}, self.varied
        if not (maps and len(Trial.rows_of(varied))):
            return None
        own = dict(zip(self.run.regions, self.credibilities, strict=True))
        trials = [neyman_trial(varied, own[region], mapped, region) for region, mapped in maps.items()]
        for region, mapped in maps.items():
            if found := self.recentred(region):
                trials.append(recentred_trial(varied, self.fits, mapped, region, found.test))
        return check_finding(self.run, varied, self.credibilities, trials)

    def record(self) -> None:
        """Store the maps of the `suspects`, their recentred tests, and their check."""
        for mapped in {id(each): each for each in map(self.of, self.suspects) if each}.values():
            save_map(self.run, mapped)
        for region in self.suspects:
            if (own := self.of(region)) and (found := self.recentred(region)):
                save_recentred(self.run, own, region, found)
        if finding := self.check(self.suspects):
            save_finding(self.run.store, finding)
