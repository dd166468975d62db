"""A CosmoSIS ini as a pipeline."""

from __future__ import annotations

import configparser
import math
import os
from collections import Counter
from typing import Any

import cosmosis
import numpy as np
from cosmosis.runtime import Inifile, LikelihoodPipeline

from .parts import Answer, Block, Parameter, Refusal, not_gaussian

_COSMOLOGY, _VECTORS = "cosmological_parameters", "data_vector"
_STEPS_IN_A_PRIOR = 100
# A normal prior that loses less than this to its limits stays normal, so that a nuisance can be drawn from it.
_SLIGHT_CUT = 1e-3
_ARCMIN = math.pi / 180 / 60


class CosmosisPipeline:
    def __init__(self, ini: Inifile, as_prior: list[str]) -> None:
        self.pipeline, self._as_prior = LikelihoodPipeline(ini), as_prior
        self.blocks: list[Block] = []
        self._is_split = False
        varied = [(each.section.lower(), each.name.lower()) for each in self.pipeline.varied_params]
        saved = [(section.lower(), name.lower()) for section, name in self.pipeline.extra_saves if "#" not in name]
        # What rests on the observed data has no truth.
        self._saved = [each for each in saved if each not in varied and each[0] not in (_VECTORS, "likelihoods")]
        counts = Counter(name for _, name in [*varied, *self._saved])
        self._names = {key: key[1] if counts[key[1]] == 1 else "--".join(key) for key in [*varied, *self._saved]}
        latex = configparser.ConfigParser(interpolation=None, strict=False, inline_comment_prefixes=(";",))
        latex.read(os.path.join(os.path.dirname(cosmosis.__file__), "postprocessing", "latex.ini"))
        self._labels = {name: f"${latex.get(*key)}$" for key, name in self._names.items() if latex.has_option(*key)}
        has_cosmology = any(section == _COSMOLOGY for section, _ in varied)
        self.parameters = [self._parameter(each, has_cosmology) for each in self.pipeline.varied_params]

    def _parameter(self, varied: Any, has_cosmology: bool) -> Parameter:
        key = varied.section.lower(), varied.name.lower()
        name, (prior, limits) = self._names[key], _table_of(varied)
        low, middle, high = (float(varied.denormalize_from_prior(each)) for each in (0.005, 0.5, 0.995))
        step = (high - low) / _STEPS_IN_A_PRIOR * (1 if varied.start <= middle else -1)
        nuisance = has_cosmology and key[0] != _COSMOLOGY
        return Parameter(name, prior, varied.start, step, self._labels.get(name), nuisance, "--".join(key), limits)

    def answer(self, point: list[float], is_one_of_many: bool) -> Answer:
        if is_one_of_many and not self._is_split:
            self._is_split = True
            self._split()
        block = self.pipeline.run_parameters(np.array(point))
        if block is None:
            raise ValueError("a module of the pipeline failed")
        names = [name.lower() for name in self.pipeline.likelihood_names]
        if not self.blocks:
            self.blocks = [_block_of(name, block) for name in names if name not in self._as_prior]
        saved = {self._names[key]: block[key] for key in self._saved if block.has_value(*key)}
        return Answer(
            [np.atleast_1d(block[_VECTORS, f"{each.name}_theory"]) for each in self.blocks],
            {name: block["likelihoods", f"{name}_like"] for name in names},
            {name: float(value) for name, value in saved.items() if isinstance(value, (int, float))},
        )

    def _split(self) -> None:
        """Let CosmoSIS keep its slow modules' results, unless that changes an answer."""
        pipeline = self.pipeline
        if not pipeline.do_fast_slow:
            return
        try:
            pipeline.setup_fast_subspaces()
            if pipeline.slow_subspace_cache is None:
                return
            start = pipeline.start_vector()
            moved = start + [
                each.step * (axis in pipeline.fast_param_indices) for axis, each in enumerate(self.parameters)
            ]
            cached = [pipeline.likelihood(point)[0] for point in (start, moved)][1]
            pipeline.clear_cache()
            if math.isclose(cached, pipeline.likelihood(moved)[0], rel_tol=1e-9):
                return
        except ValueError:
            # It cannot split a pipeline that fails at its start or leaves a parameter unused.
            pass
        pipeline.do_fast_slow = False
        pipeline.setup_fast_subspaces()

    def draw(self, rng: np.random.Generator) -> list[float]:
        return list(self.pipeline.denormalize_vector_from_prior(rng.random(len(self.parameters))).tolist())

    def about(self) -> dict[str, Any]:
        code = [os.path.abspath(module.filename) for module in self.pipeline.modules]
        named = {self.pipeline.options.get(each.name, "data_file", fallback="") for each in self.pipeline.modules}
        files = [os.path.abspath(each) for each in named if each.lower().endswith((".fits", ".sacc"))]
        about = {"labels": self._labels, "versions": {"cosmosis": cosmosis.__version__}, "code": code}
        return about | {"data_file": files[0] if len(files) == 1 else None}


def _table_of(varied: Any) -> tuple[dict[str, Any], tuple[float, float] | None]:
    """The prior as the experiment file writes it, and limits that it does not hold."""
    prior = varied.prior
    kind = type(prior).__name__
    if kind == "UniformPrior":
        return {"uniform": [prior.a, prior.b]}, None
    if kind == "TruncatedOneoverxPrior":
        return {"log_uniform": [prior.lower, prior.upper]}, None
    if kind == "TruncatedExponentialPrior":
        return {"scipy": "truncexpon", "b": prior.b - prior.a, "loc": prior.lower, "scale": prior.beta}, None
    if kind != "TruncatedGaussianPrior":
        return {}, tuple(varied.limits)
    if prior.phi_b - prior.phi_a > 1 - _SLIGHT_CUT:
        return {"normal": [prior.mu, prior.sigma]}, (prior.lower, prior.upper)
    return {"scipy": "truncnorm", "a": prior.a, "b": prior.b, "loc": prior.mu, "scale": prior.sigma}, None


def _block_of(name: str, block: Any) -> Block:
    def entry(suffix: str) -> Any:
        key = _VECTORS, f"{name}_{suffix}"
        return block[key] if block.has_value(*key) else None

    data, covariance, precision = entry("data"), entry("covariance"), entry("inverse_covariance")
    if data is None or entry("theory") is None or (covariance is None and precision is None):
        raise not_gaussian(
            name, f"leaves no {name}_theory, _data and _covariance in data_vector (is likelihood_only on?)"
        )
    if precision is not None:
        # Only the inverse holds what a likelihood marginalises by formula, such as a point mass.
        precision = np.atleast_2d(precision)
        if covariance is None or abs(np.sum(precision * covariance) - len(precision)) > 1e-4:
            covariance = np.linalg.inv(precision)
            covariance = (covariance + covariance.T) / 2
    found = {"bin1": "bin1", "bin2": "bin2", "multipole": "ell", "statistic": "spectra", "angle": "angle"}
    columns = {key: entry(suffix) for key, suffix in found.items()}
    columns["statistic"] = entry("name") if columns["statistic"] is None else columns["statistic"]
    columns = {key: np.asarray(each) for key, each in columns.items() if np.shape(each) == np.shape(data)}
    if "angle" in columns:
        # The two-point likelihood gives radians, or multipoles for spectra.
        angles = columns["angle"]
        columns["angle"] = np.where(angles < 2, angles / _ARCMIN, np.nan)
        columns.setdefault("multipole", np.where(angles < 2, np.nan, angles))
    return Block(name, data, covariance, {key: each.tolist() for key, each in columns.items()})


def opened(path: str, as_prior: list[str], folders: list[str]) -> CosmosisPipeline:
    """From the first folder in which the ini finds its values, since its paths are relative to where it is run."""
    settings = {("pipeline", "fast_slow"): "T", ("pipeline", "debug"): "F", ("pipeline", "timing"): "F"}
    for folder in folders:
        os.chdir(folder)
        os.environ["PWD"] = folder
        try:
            ini = Inifile(path, override=settings)
        except ValueError:
            continue
        if os.path.isfile(ini.get("pipeline", "values", fallback="")):
            return CosmosisPipeline(ini, as_prior)
    raise Refusal("its values file, or a file that it includes, was not found. Give the folder in which you run it")
