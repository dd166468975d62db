"""Real Cobaya and CosmoSIS analyses through the emulator: python -m benchmarks.real_pipelines FOLDER NAME...

FOLDER keeps the store and the calls, so an empty one is a cold start. `planck` needs COSMOSIS_LIBRARY, a copy of the
CosmoSIS standard library, and COVERTRACK_COSMOSIS_PYTHON.
"""

import copy
import os
import sys
import time
from contextlib import chdir
from pathlib import Path

import numpy as np
import yaml

import covertrack
from benchmarks.harness import PUBLISHED_DATA
from benchmarks.pipeline_peers import cobaya_chain, nautilus_moments
from covertrack.tracker.experiment.planning import PlannedRun
from covertrack.tracker.experiment.spread import fair_sample
from covertrack.tracker.running.emulating import ready_run
from covertrack.tracker.running.fitting import fit_observed

INPUTS = PUBLISHED_DATA / "cobaya"
TRUTH = {"As_1e9": 2.19, "omega_m": 0.3, "omega_b": 0.048, "H0": 69, "ns": 0.97, "DES_AIA": 1, "DES_alphaIA": 0}
TRUTH |= {f"DES_DzS{n}": value for n, value in enumerate([-0.001, -0.019, 0.009, -0.018], start=1)}
TRUTH |= {f"DES_m{n}": 0.012 for n in range(1, 5)}


def _des(name: str, path: Path, count: int) -> dict:
    return {
        "name": name,
        "measure": ["S8", "omega_m"],
        "model": {"kind": "cobaya", "input": path},
        "parameters": {key: {"truth": value} for key, value in TRUTH.items()},
        "simulations": {"count": count},
    }


SHEAR = _des("shear", INPUTS / "des_y1_shear.yaml", 10_000)
JOINT = _des("joint", INPUTS / "des_y1_3x2pt.yaml", 100)


def _run(experiment: dict, **options) -> None:
    started = time.perf_counter()
    print(covertrack.run(experiment, mirror=False, **options).words)
    print(f"It took {time.perf_counter() - started:.0f} s")


def _observed(run: str, names: list[str]) -> None:
    shown = covertrack.show(run)
    summary = shown.posterior.summary
    for place in map(summary.parameters.index, names):
        print(f"{run}: {summary.parameters[place]} = {summary.mean[0, place]:.4f} +- {summary.sd[0, place]:.4f}")
    print(f"chi2 = {summary.chi2[0]:.2f}; {shown.run.n_failed} failed fits", *shown.run.notes, sep="\n")


def _fresh_errors(experiment: dict, n_mocks: int, n_each: int) -> None:
    """At fair draws from the sampler's own posteriors: the observed one, and those of a few mocks."""
    planned, errors = ready_run(experiment), []
    setup, whitener = planned.setup, planned.assumptions.likelihood.whitener
    for data in [setup.observed, *planned.source(range(n_mocks)).data]:
        other = copy.copy(setup)
        other.observed = data
        samples = fit_observed(PlannedRun(other, planned.scenario)).samples
        n = n_each * (n_mocks if data is setup.observed else 1)
        theta = samples.values[fair_sample(samples.weights, n), : len(setup.parameters)]
        exact = setup.slow.caller(theta).rows[:, : setup.n_data]
        errors.append(np.sum(((exact - setup.model.predict(theta)) @ whitener.T) ** 2, axis=1))
    for name, each in (("observed", errors[0]), ("mocks", np.hstack(errors[1:])), ("all", np.hstack(errors))):
        print(
            f"Error on {len(each)} fresh calls, {name}: median, 99%, worst {np.quantile(each, [0.5, 0.99, 1]).round(4)}"
        )


def shear() -> None:
    _run(SHEAR)
    _observed("shear/default", ["S8", "omega_m", "DES_AIA"])
    fits = covertrack.show("shear/default").run.fits(("mean", "sd", "cdf", "tail")).fits
    for name in ("S8", "omega_m"):
        mean, sd, cdf = (each[~fits.failed, fits.parameters.index(name)] for each in (fits.mean, fits.sd, fits.cdf))
        tail = fits.tail[~fits.failed, fits.regions.index((name,))]
        print(f"{name}: mean of means {mean.mean():.4f}, scatter {mean.std():.4f}, mean sd {sd.mean():.4f}")
        print("  highest density", [round(np.mean(1 - tail < level).item(), 3) for level in (0.68, 0.95)])
        print("  equal-tailed", [round(np.mean(abs(2 * cdf - 1) < level).item(), 3) for level in (0.68, 0.95)])
    print(covertrack.shifts(SHEAR, mirror=False).words)


def three_lines() -> None:
    """With no truths, so that the mocks are made in the middle of the observed posterior."""
    _run({key: SHEAR[key] for key in ("measure", "model")} | {"name": "default"})
    _observed("default/default", ["S8"])
    print(covertrack.contours("default/default", params=["S8"]))


def shear_errors() -> None:
    _fresh_errors(SHEAR, 6, 60)


def shear_chain() -> None:
    planned = ready_run(SHEAR)
    n_slow = cobaya_chain(planned, INPUTS / "des_y1_shear.yaml")
    print(f"Cobaya's MCMC: {n_slow:,} slow calls, {n_slow / planned.accuracy.n_slow_calls:.0f} times the emulator's")


def joint() -> None:
    _run(JOINT)
    _observed("joint/default", ["S8", "omega_m"])


def joint_errors() -> None:
    _fresh_errors(JOINT, 2, 75)


def joint_nautilus() -> None:
    ours = fit_observed(planned := ready_run(JOINT)).summary
    print(f"S8 = {ours.mean[0, -1]:.4f} +- {ours.sd[0, -1]:.4f}, chi2 = {ours.chi2[0]:.2f}")
    mean, sd = nautilus_moments(planned)
    for name, *values in zip(ours.parameters, ours.mean[0], ours.sd[0], mean, sd, strict=True):
        shift, ratio = (values[0] - values[2]) / values[3], values[1] / values[3]
        print(f"{name}: means differ by {shift:+.3f} sd, sds by {ratio - 1:+.1%}")


def baryons() -> None:
    info = yaml.safe_load((INPUTS / "des_y1_shear.yaml").read_text()) | {"packages_path": str(INPUTS / "packages")}
    for name, keys in {"dark": {}, "feedback": {"HMCode_logT_AGN": 8.0}}.items():
        info["theory"]["camb"]["extra_args"] |= {"halofit_version": "mead2020" + "_feedback" * bool(keys), **keys}
        Path(f"{name}.yaml").write_text(yaml.safe_dump(info, sort_keys=False))
    experiment = _des("baryons", Path("dark.yaml"), 2000)
    experiment["scenarios"] = [{"name": "clean"}, {"name": "baryons", "simulate_with": "feedback.yaml"}]
    found = covertrack.shifts(experiment, cut="baryons", mirror=False)
    print(found.words)
    experiment["scenarios"] += filter(None, [found.cut])
    _run(experiment)
    for scenario in experiment["scenarios"]:
        print(covertrack.coverage(f"baryons/{scenario['name']}", params=["S8"], levels=[0.68, 0.95]))


def desi() -> None:
    null = {"w": -1, "wa": 0}
    experiment = {
        "name": "desi-observed",
        "measure": ["w", "wa", "omch2"],
        "model": {"kind": "cobaya", "input": INPUTS / "desi_cmb.yaml"},
        "simulations": False,
        "scenarios": [{"name": "lcdm", "fixed": null}, {"name": "w0wa"}],
    }
    _run(experiment)
    simple, extended = (covertrack.show(f"desi-observed/{name}").posterior.summary for name in ("lcdm", "w0wa"))
    gain = simple.chi2[0] - extended.chi2[0]
    print(f"chi2 {simple.chi2[0]:.3f} and {extended.chi2[0]:.3f}: a gain of {gain:.3f} at {extended.best[0, 3:5]}")

    offset = {"systematic": {"offset": 0.04, "points": {"likelihood": "sn.union3", "redshift": {"below": 0.1}}}}
    experiment["scenarios"] += [each | offset | {"name": f"{each['name']}-offset"} for each in experiment["scenarios"]]
    truth = {
        name: {"truth": float(f"{value:.6g}")} for name, value in zip(simple.parameters, simple.best[0], strict=True)
    }
    _run(experiment | {"name": "desi", "parameters": truth, "simulations": {"count": 10_000, "model": "lcdm"}})
    print(covertrack.calibrate_bayes_factors("desi").words)
    for suffix in ("", "-offset"):
        chi2 = [covertrack.show(f"desi/{name}{suffix}").run.fits(("chi2",)).fits.chi2 for name in ("lcdm", "w0wa")]
        gains = chi2[0] - chi2[1]
        print(f"desi{suffix}: {np.sum(gains >= gain)} of {len(gains):,} gain as much; {np.isnan(gains).sum()} failed")


def planck() -> None:
    library = Path(os.environ["COSMOSIS_LIBRARY"]).resolve()
    free = "h0 = 0.4 0.67 1.0\nombh2 = 0.005 0.0224 0.1\nomch2 = 0.01 0.12 0.5\n"
    free += "tau = 0.01 0.054 0.1\nn_s = 0.8 0.965 1.2\n"
    fixed = "omega_k = 0.0\nmnu = 0.06\nnnu = 3.046\nnum_massive_neutrinos = 1\nyhe = 0.2454\nk_s = 0.05\n"
    Path("values.ini").write_text(f"[cosmological_parameters]\n{free}log1e10As = 2.0 3.04 4.0\n{fixed}")
    # In place of the polarisation at low multipoles, which this likelihood lacks.
    Path("priors.ini").write_text("[cosmological_parameters]\ntau = gaussian 0.0506 0.0086\n")
    own = f"[pipeline]\nvalues = {Path('values.ini').resolve()}\npriors = {Path('priors.ini').resolve()}\n"
    Path("planck.ini").write_text(f"%include examples/planck_lite.ini\n{own}")
    python = os.environ["COVERTRACK_COSMOSIS_PYTHON"]
    model = {"kind": "cosmosis", "input": "planck.ini", "folder": str(library), "python": python}
    _run(
        {"name": "planck", "measure": ["n_s", "h0"], "model": model, "simulations": {"count": 2000, "truths": "fixed"}}
    )
    _observed("planck/default", ["n_s", "h0", "ombh2", "omch2"])


def _kids(names: list[str], emulate: bool, count: int) -> dict:
    ranges = {
        "omega_m": [0.1, 0.6],
        "S8": [0.5, 1],
        "h": [0.64, 0.82],
        "n_s": [0.84, 1.1],
        "omega_b": [0.03, 0.06],
        "w0": [-2, -0.5],
    }
    truths = {"omega_m": 0.3, "S8": 0.76, "h": 0.7, "n_s": 0.96, "omega_b": 0.048, "w0": -1}
    return {
        "name": f"kids-{len(names)}-{emulate}",
        "measure": ["S8", "omega_m"],
        "model": {"kind": "shear", "release": PUBLISHED_DATA / "kids1000" / "xipm_kids1000.fits", "emulate": emulate},
        "parameters": {name: {"prior": {"uniform": ranges[name]}, "truth": truths[name]} for name in names},
        "simulations": {"count": count},
    }


def shear_model() -> None:
    """Its own interpolation beside the general emulator, each from a cold cache."""
    every = ["omega_m", "S8", "h", "n_s", "omega_b", "w0"]
    for names, emulate, count in ((every[:2], False, 5000), (every[:2], True, 5000), (every, True, 200)):
        os.environ["COVERTRACK_CACHE"] = cache = str(Path(f"cache-{len(names)}-{emulate}").resolve())
        _run(experiment := _kids(names, emulate, count))
        _observed(f"{experiment['name']}/default", ["S8"])
        print(len(list(Path(cache).glob("spectra/*.npz"))), "calls of CAMB")


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(exist_ok=True)
    with chdir(sys.argv[1]):
        os.environ["COVERTRACK_CACHE"] = str(Path("cache").resolve())
        for name in sys.argv[2:]:
            globals()[name]()
