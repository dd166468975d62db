"""Chains on disk as mocks, and as the observed posterior."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.digests import digest
from covertrack.tracker.errors import InputError
from covertrack.tracker.ingest.measured import Measured
from covertrack.tracker.ingest.mocks import Offered
from covertrack.tracker.readers.chains import ChainSource, chain_digest, read_chain, side_digest
from covertrack.tracker.readers.chains.folder import root_of
from covertrack.tracker.readers.chains.formats import load
from covertrack.tracker.readers.chains.reading import with_spellings
from covertrack.tracker.records.posterior import Samples

_LARGEST_KEPT_WHOLE = 2**27


@dataclass(frozen=True)
class ChainReader:
    """How every chain of a run is read."""

    measured: Measured
    burn_in: float | None
    names: Sequence[str] | None

    def read(self, source: ChainSource) -> Samples:
        return read_chain(source, burn_in=self.burn_in, parameters=self.measured.columns, names=self.names)

    def offer(self, sources: Sequence[ChainSource], truths: Floats, log_posteriors: Floats | None) -> list[Offered]:
        roots = Counter(source.root for source in sources)
        return [
            Offered(
                str(source.root if roots[source.root] == 1 else source.files[0]),
                content := content_of(source),
                content,
                side_digest(source),
                partial(self.read, source),
                truths[row],
                None if log_posteriors is None else float(log_posteriors[row]),
                aliases=tuple(str(name) for path in source.files for name in (path, root_of(path))),
            )
            for row, source in enumerate(sources)
        ]

    def sampled_names(self, sources: Sequence[ChainSource]) -> tuple[str, ...]:
        """The parameters of the joint posterior, from the first chain that can be read."""
        errors = []
        for source in sources:
            try:
                output = load(source, self.names)
            except InputError as error:
                errors.append(error)
                continue
            if not output.log_posterior:
                raise InputError(
                    f"{source.root} holds no log posterior to compare with that at the truth. Drop that column."
                )
            return tuple(name for name in output.names if name not in output.derived)
        raise errors[0]

    def read_observed(self, source: ChainSource) -> Samples:
        """With all its columns, for questions asked later, unless it is very large."""
        if sum(path.stat().st_size for path in source.files) > _LARGEST_KEPT_WHOLE:
            # The joint density would mislead without all the parameters that it is a density of.
            samples = replace(self.read(source), log_posterior=None, log_likelihood=None)
        else:
            whole = read_chain(source, burn_in=self.burn_in, names=self.names)
            samples = with_spellings(whole, self.measured.columns, source)
        return self.measured.derived.added_to(samples)


def injected_truths(sources: Sequence[ChainSource], wanted: Sequence[str]) -> dict[str, Floats]:
    """The truths that bilby's results hold: of the sampled parameters, and of any others that are wanted."""
    found, unknown = [], []
    for source in sources:
        try:
            output = load(source, None)
        except InputError as error:
            unknown.append(str(error))
            continue
        found.append(
            {name: value for name, value in output.truths.items() if name not in output.derived or name in wanted}
        )
        if not found[-1] or found[-1].keys() != found[0].keys():
            raise InputError(f"{source.root} lacks injected values, or has others than the rest. Give --truths.")
    # A mock that failed still counts, which needs its truth.
    if unknown and (len(found) < 2 or any(each != found[0] for each in found)):
        raise InputError(f"{unknown[0]} Its injected values are unknown, so give every mock's with --truths.")
    return {name: np.array([each[name] for each in found + found[:1] * len(unknown)]) for name in found[0]}


def content_of(source: ChainSource) -> str:
    """A file that cannot be opened is a failed mock like any other."""
    try:
        return chain_digest(source)
    except InputError:
        return digest(str(source.root))
