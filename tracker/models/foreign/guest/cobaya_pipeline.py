"""A Cobaya input as a pipeline."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any

import numpy as np
from cobaya import __version__
from cobaya.model import get_model

from .cobaya_vectors import vector_of
from .parts import Answer, Parameter, Refusal

_STEPS_IN_A_PRIOR = 100
_FEW, _UNTRIED = 8, "perhaps"


class CobayaPipeline:
    def __init__(self, path: str, as_prior: list[str]) -> None:
        # Otherwise Cobaya would hide why a call failed.
        self.model = model = get_model(path, debug=False, stop_at_error=True)
        self.info = model.info()
        self._takes_arrays: bool | str = _UNTRIED
        for name in set(as_prior) - set(model.likelihood):
            raise Refusal(f"as_prior: it has no likelihood '{name}'. Choose from: {', '.join(model.likelihood)}")
        used = {name: like for name, like in model.likelihood.items() if name not in ("one", *as_prior)}
        self._vectors = [(like, *vector_of(name, like)) for name, like in used.items()]
        self.blocks = [block for _, block, _ in self._vectors]
        self.parameters = [self._parameter(axis, name) for axis, name in enumerate(model.prior.params)]

    def _parameter(self, axis: int, name: str) -> Parameter:
        model, table = self.model, self.info["params"][name]
        prior, reference = model.prior.pdf[axis], model.prior.ref_pdf[axis]
        start = float(reference.median() if hasattr(reference, "median") else reference)
        low, middle, high = prior.ppf([0.005, 0.5, 0.995])
        start = start if np.isfinite(prior.logpdf(start)) else float(middle)
        step = min(table.get("proposal") or (high - low) / _STEPS_IN_A_PRIOR, (high - low) / 10)
        theories = list(model.theory.values())
        nuisance = bool(theories) and not any(each in theories for each in model.sampled_dependence[name])
        # Cobaya keeps each stage's last results, so a parameter is fast if it reruns only some of another's stages.
        stages = [set(each) for each in model.sampled_dependence.values()]
        is_slow = not any(set(model.sampled_dependence[name]) < each for each in stages)
        step = step if start <= middle else -step
        return Parameter(name, _table_of(prior), start, step, _label(table), nuisance, is_slow=is_slow)

    def answer(self, point: list[float], is_one_of_many: bool) -> Answer:
        log_likelihoods, derived = self.model.loglikes(point, as_dict=True)
        if not all(np.isfinite(list(log_likelihoods.values()))):
            return Answer([], log_likelihoods, {})
        inputs = self.model.parameterization.to_input(point)
        theories = [
            np.atleast_1d(np.array(predict({name: inputs[name] for name in like.input_params}), dtype=float))
            for like, _, predict in self._vectors
        ]
        # A chi2 is that of the observed data, so it has no truth.
        numbers = {name: each for name, each in derived.items() if not name.startswith("chi2__") and np.size(each) == 1}
        return Answer(theories, log_likelihoods, {name: float(np.sum(each)) for name, each in numbers.items()})

    def draw(self, rng: np.random.Generator) -> list[float]:
        return list(self.model.prior.sample(ignore_external=True, random_state=rng)[0].tolist())

    def external_log_prior(self, points: Any, names: list[str]) -> Any:
        """For all points at once, if the priors are seen to take arrays."""
        priors = [self.model.prior.external[name] for name in names]

        def at(point: Any) -> Any:
            inputs = self.model.parameterization.to_input(point)
            return sum(prior.logp(**{name: inputs[name] for name in prior.params}) for prior in priors)

        if len(points) > _FEW and self._takes_arrays:
            with suppress(Exception):
                together = at(points.T.copy())
                rows = np.linspace(0, len(points) - 1, _FEW if self._takes_arrays is _UNTRIED else 1).astype(int)
                if np.shape(together) == (len(points),) and np.allclose(together[rows], list(map(at, points[rows]))):
                    self._takes_arrays = True
                    return together
            self._takes_arrays = False
        return np.array(list(map(at, points.tolist())), dtype=float).reshape(len(points))

    def about(self) -> dict[str, Any]:
        model, tables = self.model, self.info["params"]
        dependencies = model.parameterization.input_dependencies
        external = {}
        for name, prior in model.prior.external.items():
            text = self.info["prior"][name]
            inputs = {each for argument in prior.params for each in (argument, *dependencies.get(argument, ()))}
            external[name] = {"text": text if isinstance(text, str) else "", "inputs": sorted(inputs)}
        versions = {name: str(each.get_version()) for name, each in model.theory.items() if each.get_version()}
        values = {name: table.get("value") for name, table in tables.items()}
        return {
            "labels": {name: label for name, table in tables.items() if (label := _label(table))},
            "versions": {"cobaya": __version__} | versions,
            "code": [],
            "external": external,
            "values": {name: each for name, each in values.items() if isinstance(each, (str, int, float))},
        }


def _label(table: dict[str, Any]) -> str | None:
    return f"${table['latex'].strip('$')}$" if table.get("latex") else None


def _table_of(prior: Any) -> dict[str, Any]:
    if prior.dist.name == "uniform":
        # SciPy keeps a width, whose sum with the lower end is rounded.
        return {"uniform": [float(f"{end:.14g}") for end in prior.support()]}
    if prior.dist.name == "norm":
        return {"normal": [float(prior.kwds.get("loc", 0)), float(prior.kwds.get("scale", 1))]}
    return {"scipy": prior.dist.name} | {key: float(value) for key, value in prior.kwds.items()}


def opened(path: str, as_prior: list[str], folders: list[str]) -> CobayaPipeline:
    os.chdir(folders[0])
    return CobayaPipeline(path, as_prior)
