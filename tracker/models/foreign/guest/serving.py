"""Answering covertrack's requests, from the interpreter that holds the pipeline."""

from __future__ import annotations

import os
import sys
import traceback
from dataclasses import asdict
from importlib import import_module
from typing import Any

import numpy as np

from .messages import decoded, encoded
from .parts import Answer, Block, Parameter, Pipeline, Refusal, not_gaussian

_MOST_STARTS = 20
_INSTALLED = ("lib", "lib64", "share", "etc")
_LARGEST_GAP, _RELATIVE_GAP = 0.01, 1e-6
# In magnitudes. It spans a factor of ten in H0 either way.
_OFFSET_REACH = 5


class Server:
    """A row of answers holds the predictions, the derived parameters, and the ln L that is held fixed."""

    pipeline: Pipeline
    _last: tuple[list[float], Answer] | None = None

    def open(self, kind: str, path: str, as_prior: list[str], folders: list[str]) -> None:
        self.as_prior, self._files = as_prior, _OpenedFiles()
        sys.addaudithook(self._files.note)
        self.pipeline = import_module(f"{__package__}.{kind}_pipeline").opened(path, as_prior, folders)

    def describe(self) -> dict[str, Any]:
        point, answer = self._first_answer()
        blocks, parameters = self.pipeline.blocks, list(self.pipeline.parameters)
        for name in set(self.as_prior) - set(answer.log_likelihoods):
            raise Refusal(f"as_prior: it has no likelihood '{name}'. Choose from: {', '.join(answer.log_likelihoods)}")
        if not blocks:
            raise Refusal("it has no Gaussian likelihood left, so there are no data to make mocks of")
        constants = []
        for position, block in enumerate(blocks):
            chi2, offset = block.fit(answer.theories[position])
            constants.append(answer.log_likelihoods[block.name] + chi2 / 2)
            if block.offset:
                parameters.append(_offset_of(block, offset))
                point = [*point, parameters[-1].start]
        return self.pipeline.about() | {
            "parameters": [asdict(each) for each in parameters],
            "blocks": [asdict(each) for each in blocks],
            "point": point,
            "constants": constants,
            "derived": [name for name, value in answer.derived.items() if np.isfinite(value)],
            "files": self._files.own(),
        }

    def _first_answer(self) -> tuple[list[float], Answer]:
        """A little off the start, where a term that is zero there would hide an edit."""
        point = [each.start + 0.1 * each.step for each in self.pipeline.parameters]
        rng, reasons = np.random.default_rng(0), []
        for _ in range(_MOST_STARTS):
            try:
                return point, self._answer(point, False)
            except Refusal:
                raise
            except Exception as error:
                reasons.append(_reason(error))
                point = self.pipeline.draw(rng)
        raise Refusal(f"it fails at its starting point and at {_MOST_STARTS - 1} points of its prior: {reasons[0]}")

    def _answer(self, point: list[float], is_one_of_many: bool) -> Answer:
        if self._last is None or self._last[0] != point:
            self._last = None
            answer = self.pipeline.answer(point, is_one_of_many)
            for name, value in answer.log_likelihoods.items():
                if not np.isfinite(value):
                    raise ValueError(f"ln L of {name} is {value}")
            self._last = point, answer
        return self._last[1]

    def row(self, point: Any, derived: list[str], constants: list[float], is_one_of_many: bool) -> Any:
        """Or why the call failed. Every call checks that our ln L is the pipeline's, less its constant."""
        own = len(self.pipeline.parameters)
        try:
            answer = self._answer(point[:own].tolist(), is_one_of_many)
        except Refusal:
            raise
        except Exception as error:
            return _reason(error)
        parts, offsets = [], iter(point[own:])
        for position, block in enumerate(self.pipeline.blocks):
            chi2 = block.fit(answer.theories[position])[0]
            gap = answer.log_likelihoods[block.name] + chi2 / 2 - constants[position]
            if not abs(gap) < _LARGEST_GAP + _RELATIVE_GAP * chi2:
                why = f"is not Gaussian in its vector with one covariance: its ln L departs from that by {gap:.2g}"
                raise not_gaussian(block.name, why)
            parts.append(answer.theories[position] + (next(offsets) if block.offset else 0))
        held = sum(answer.log_likelihoods[name] for name in self.as_prior)
        return np.concatenate([*parts, [answer.derived.get(name, np.nan) for name in derived], [held]])

    def log_prior(self, points: Any, names: list[str]) -> Any:
        pipeline: Any = self.pipeline
        return pipeline.external_log_prior(points[:, : len(pipeline.parameters)], names)


def _offset_of(block: Block, best: float) -> Parameter:
    """What the likelihood marginalises by formula is a parameter of ours, so that every scenario marginalises it."""
    name = "".join(each if each.isalnum() else "_" for each in block.name) + "_offset"
    prior = {"uniform": [round(best) - _OFFSET_REACH, round(best) + _OFFSET_REACH]}
    return Parameter(name, prior, round(best, 3), 0.01, nuisance=True, is_slow=False)


class _OpenedFiles:
    """Those that Python opens. An edit to one makes a new run."""

    def __init__(self) -> None:
        self._read: set[str] = set()
        self._written: set[str] = set()

    def note(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(arguments[0], (str, os.PathLike)):
            is_written = arguments[2] & (os.O_WRONLY | os.O_RDWR)
            (self._written if is_written else self._read).add(os.path.abspath(arguments[0]))

    def own(self) -> list[str]:
        """With the modules, which may have been read in compiled form; without the interpreter's and ours."""
        modules = [vars(each).get("__file__") for each in list(sys.modules.values()) if hasattr(each, "__dict__")]
        files = self._read.union(os.path.abspath(each) for each in modules if isinstance(each, str)) - self._written
        places = [os.path.join(prefix, name, "") for prefix in (sys.prefix, sys.base_prefix) for name in _INSTALLED]
        return sorted(each for each in files if not each.startswith((*places, os.path.dirname(__file__))))


def _reason(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:600]


def main() -> None:
    # What the pipeline prints or reads must not touch the conversation.
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    server = Server()
    for line in requests:
        method, *arguments = decoded(line)
        try:
            reply = {"value": getattr(server, method)(*arguments)}
        except Exception as error:
            traceback.print_exc()
            reply = {"refusal": str(error) if isinstance(error, Refusal) else f"it raised {_reason(error)}"}
        replies.write(encoded(reply))
        replies.flush()
