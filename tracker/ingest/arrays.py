"""Samples and truths in memory as mocks."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import xxhash

from covertrack.tracker.arrays import Floats
from covertrack.tracker.digests import digest
from covertrack.tracker.errors import InputError, suggestion
from covertrack.tracker.inference.samples.arrays import numbers, samples_from, settled_samples
from covertrack.tracker.inference.samples.summary import Reference
from covertrack.tracker.ingest.measured import Measured
from covertrack.tracker.ingest.mocks import Offered
from covertrack.tracker.records.posterior import Samples


@dataclass(frozen=True)
class InMemory:
    """Each mock's samples, with the mocks along the first axis, and the ``truths`` of some of their columns."""

    names: tuple[str, ...]
    samples: Sequence[Any]
    truths: dict[str, Floats]
    weights: Sequence[Any] | None
    log_posteriors: Sequence[Any] | None

    @classmethod
    def of(
        cls,
        samples: Any,
        truths: Any,
        names: Sequence[str] | None,
        mock_axis: int | None,
        weights: Any,
        log_posteriors: Any,
    ) -> Self:
        known = None
        if isinstance(truths, Mapping) or hasattr(truths, "columns"):
            names = list(truths) if names is None else names
            if not (known := [name for name in names if name in truths]):
                raise InputError(f"The truths have none of {', '.join(names)}.")
            for name in set(truths) - set(names) if len(known) < len(names) else ():
                raise InputError(f"The truths name '{name}', which is no column. {suggestion(name, names)}")
            truths = numbers([truths[name] for name in known], "The truths").T
        points = numbers(truths, "The truths")
        if points.ndim not in (1, 2) or not points.size:
            raise InputError(f"The truths have shape {points.shape}. Give one point, or one row for each mock.")
        names = tuple(f"p{number + 1}" for number in range(points.shape[-1])) if names is None else tuple(names)
        if len(set(names)) != len(names) or len(known or names) != points.shape[-1]:
            raise InputError(f"Each truth has {points.shape[-1]} values, so give as many different names.")
        axis = _mock_axis(samples, points, mock_axis)
        mocks = _by_mock(samples, axis, "samples")
        if not len(mocks) or (points.ndim == 2 and len(points) != len(mocks)):
            raise InputError(f"There are samples of {len(mocks)} mocks, and truths of {len(np.atleast_2d(points))}.")
        extras = {"weights": weights, "log posteriors": log_posteriors}
        split = {what: None if each is None else _by_mock(each, axis, what) for what, each in extras.items()}
        for what, each in split.items():
            if each is not None and len(each) != len(mocks):
                raise InputError(f"There are samples of {len(mocks)} mocks, and {what} of {len(each)}.")
        columns = np.broadcast_to(points, (len(mocks), points.shape[-1])).T
        return cls(names, mocks, dict(zip(known or names, columns, strict=True)), *split.values())

    def offer(
        self, measured: Measured, burn_in: float | None, heights: Any = None, references: Any = None
    ) -> Iterator[Offered]:
        """``heights`` are log posteriors at the truths, and ``references`` TARP's points."""
        truths = measured.truths(self.truths)
        if (heights is None) != (self.log_posteriors is None):
            raise InputError("Give the log posterior both of the samples and at the truths, or of neither.")
        heights = _shaped(heights, "The log posteriors at the truths", truths.shape[:1])
        references = _shaped(references, "The references", truths.shape)
        for row, truth in enumerate(truths):
            weights, logs = (None if each is None else each[row] for each in (self.weights, self.log_posteriors))
            samples = read_arrays(f"Mock {row}", self.samples[row], self.names, weights, logs)
            # Mocks that are sure of one discrete value look alike, and are no copies.
            own = [row] if np.array_equal(samples.values[1:], samples.values[:-1]) else []
            yield Offered(
                f"mock {row}",
                # A posterior that ignores the data may give every truth the same samples.
                digest(samples.values, samples.weights, truth, *own),
                _fingerprint(samples.values, samples.weights, *map(np.array, own)),
                _fingerprint(samples.log_posterior),
                partial(settled_samples, self.samples[row], self.names, weights, logs, burn_in),
                truth,
                None if heights is None else float(heights[row]),
                None if references is None else Reference(references[row], np.ones(len(truth))),
            )


def read_arrays(label: str, values: Any, names: Sequence[str], weights: Any = None, heights: Any = None) -> Samples:
    try:
        samples = samples_from(values, names, weights, heights)
    except InputError as error:
        raise InputError(f"{label}: {error}") from error
    if missing := [name for name in names if name not in samples.names]:
        raise InputError(f"{label}: The samples have no '{missing[0]}'.")
    return samples


def _fingerprint(*arrays: Floats | None) -> str:
    return xxhash.xxh3_128(b"".join(each.tobytes() for each in arrays if each is not None)).hexdigest()


def _shaped(values: Any, what: str, shape: tuple[int, ...]) -> Floats | None:
    if values is None:
        return None
    array = numbers(values, what)
    if array.shape != shape or np.isnan(array).any():
        raise InputError(f"{what} must be numbers of shape {shape}. They have shape {array.shape}.")
    return array


def _mock_axis(samples: Any, truths: Floats, given: int | None) -> int:
    if given not in (None, 0, 1):
        raise InputError("mock_axis must be 0 or 1.")
    if not hasattr(samples, "shape"):
        return 0
    shape = tuple(samples.shape)
    if len(shape) != 3:
        raise InputError(f"The samples have shape {shape}. Give three axes, or a list with an array for each mock.")
    matching = [axis for axis in (0, 1) if truths.ndim == 1 or shape[axis] == len(truths)]
    if given is None and len(matching) == 2:
        raise InputError(
            f"Either of the first two axes of samples of shape {shape} could count the mocks. "
            "Pass mock_axis=0, or mock_axis=1 for the layout of sbi and tarp."
        )
    return (matching or [0])[0] if given is None else given


def _by_mock(values: Any, axis: int, what: str) -> Sequence[Any]:
    if not hasattr(values, "shape"):
        return list(values)
    # A large array of float32 is converted one mock at a time.
    array = values if isinstance(values, np.ndarray) else numbers(values, f"The {what}")
    if array.ndim < 2:
        raise InputError(f"The {what} have shape {array.shape}. Give them for each sample of each mock.")
    return list(np.moveaxis(array, axis, 0))
