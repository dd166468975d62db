"""Results of bilby, dynesty and nautilus, arrays in HDF5 and NetCDF, and tables that do not say what they hold."""

import gzip
import json
import pickle
from pathlib import Path

import dynesty
import h5netcdf
import h5py
import numpy as np
import pytest

import covertrack
from covertrack.tracker.errors import InputError
from covertrack.tracker.readers.chains import describe_chain, find_chains, read_chain
from support.sampler_files import BOX, MEAN, SD, draws, lines, log_likelihood, write


def write_bilby(path, points, truth=(0.4, 0.9), heights=None, **changes):
    """In the layout of bilby 2.8, which cannot be installed beside this NumPy."""
    heights = log_likelihood(points) if heights is None else heights
    posterior = {"a": points[:, 0], "b": points[:, 1], "s": points.sum(axis=1), "log_likelihood": heights + 7}
    priors = {
        "a": {"__name__": "Uniform", "kwargs": {"minimum": 0, "maximum": 1}},
        "b": {"__name__": "Gaussian", "kwargs": {"mu": 1, "sigma": 2, "name": None}},
        "__name__": "PriorDict",
    }
    result = {"label": "r", "sampler": "dynesty", "log_evidence": -3.5, "log_evidence_err": 0.1, "use_ratio": True}
    result |= {"log_noise_evidence": -7.0, "search_parameter_keys": ["a", "b"], "priors": priors}
    result |= {"injection_parameters": {"a": truth[0], "b": truth[1], "s": sum(truth)}} | changes
    if path.endswith("hdf5"):
        with h5py.File(path, "w") as file:
            for key, item in (result | {"posterior": posterior, "priors": json.dumps(priors)}).items():
                file.update({f"{key}/{k}": v for k, v in item.items()} if isinstance(item, dict) else {key: item})
    else:
        content = {name: column.tolist() for name, column in posterior.items()} | {"approximant": ["x"] * len(points)}
        text = json.dumps(result | {"posterior": {"__dataframe__": True, "content": content}}).encode()
        Path(path).write_bytes(gzip.compress(text) if path.endswith("gz") else text)
    return path


@pytest.mark.parametrize("ending", ["json", "json.gz", "hdf5"])
def test_bilby(ending):
    points = draws(50)
    samples = read_chain(write_bilby(f"r_result.{ending}", points))
    assert (samples.names, samples.derived, samples.evidence.log_evidence) == (("a", "b", "s"), ("s",), -3.5)
    assert np.array_equal(samples.values[:, :2], points)
    np.testing.assert_allclose(samples.log_likelihood, log_likelihood(points), atol=1e-12)
    assert samples.prior.tables == {"a": {"uniform": [0, 1]}, "b": {"normal": [1, 2]}}
    write_bilby("r_result.json", points), write("emcee_r/chain.dat", "walker a b\n0 1.5 2.5\n")
    assert len(find_chains(".")) == 1


def test_bilbys_emcee_lists_its_densities_in_another_order():
    walkers = np.repeat(draws(12), 2, axis=0).reshape(4, 6, 2)
    points, heights = walkers.reshape(-1, 2), log_likelihood(walkers).T.ravel()
    path = write_bilby("r_result.json", points, heights=heights, sampler="emcee", sampler_kwargs={"nwalkers": 4})
    np.testing.assert_allclose(read_chain(path).log_likelihood, log_likelihood(points), atol=1e-12)
    assert read_chain(write_bilby(path, points, heights=heights, sampler="emcee")).log_likelihood is None


def test_bilbys_injected_values_are_the_truths():
    for mock, pull in enumerate([0.1, -0.2, 2.6, 0.3]):
        write_bilby(f"m{mock}_result.json", draws(400, mock) + mock / 20, (MEAN + mock / 20 + pull * SD).tolist())
    found = covertrack.ingest("b/a", ".", params=["a"], workers=1, mirror=False)
    assert [row["coverage"] for row in found.rows() if row["level"] == 0.9] == [0.75]
    write("m4_result.json", '{"label": "m4", "sampler": "dyn')
    with pytest.raises(InputError, match="injected values are unknown"):
        covertrack.ingest("b/a", ".", workers=1, mirror=False)


class Trap:
    def __reduce__(self):
        return Path.mkdir, (Path("loaded"),)


@pytest.mark.parametrize("name", ["r_result.pkl", "dynesty.save"])
def test_a_pickle_is_never_loaded(name):
    Path(name).write_bytes(pickle.dumps(Trap()))
    with pytest.raises(InputError, match="pickles are never loaded"):
        read_chain(name)
    np.savez("c.npz", samples=draws(5), blob=np.array([Trap()]))
    assert len(read_chain("c.npz").weights) == 5 and not Path("loaded").exists()


@pytest.mark.filterwarnings("ignore:The sampling was stopped short")
@pytest.mark.parametrize("most_steps", [None, 40])
def test_real_dynesty(most_steps):
    rng = np.random.default_rng(0)
    sampler = dynesty.NestedSampler(log_likelihood, BOX.__mul__, 2, nlive=60, bound="none", sample="unif", rstate=rng)
    sampler.run_nested(maxiter=most_steps, dlogz=0.3, print_progress=False)
    results = sampler.results
    np.savez("d.npz", **results.asdict())
    found = describe_chain("d.npz")
    assert found.unfinished == bool(most_steps)
    assert (found.evidence.log_evidence, found.evidence.error) == (results.logz[-1], results.logzerr[-1])
    assert [each.mean for each in found.parameters] == pytest.approx(results.importance_weights() @ results.samples)


def test_real_nautilus():
    nautilus = pytest.importorskip("nautilus")
    sampler = nautilus.Sampler(BOX.__mul__, log_likelihood, 2, 100, n_networks=0, vectorized=True, seed=0)
    sampler.run(f_live=0.2, n_eff=100)
    points, log_w, log_l = sampler.posterior()
    np.savez("n.npz", points=points, log_w=log_w, log_l=log_l, log_z=sampler.log_z)
    found = describe_chain("n.npz")
    assert found.evidence.log_evidence == sampler.log_z
    assert [each.mean for each in found.parameters] == pytest.approx(np.exp(log_w) @ points)
    np.savez("unnamed.npz", points, log_w, log_l), sampler.write("checkpoint.hdf5")
    for name, message in (("unnamed.npz", "may hold weights"), ("checkpoint.hdf5", "unit cube")):
        with pytest.raises(InputError, match=message):
            read_chain(name)


def test_hdf5_arrays():
    points, weights = draws(12), np.arange(12.0)
    columns = {"a": points[:, 0], "b": points[:, 1], "weights": weights}
    for contents in (
        columns,
        {"data/x": np.zeros(99), **{f"posterior/{name}": each for name, each in columns.items()}},
        {"run/samples": points, "run/weights": weights, "run/names": ["a", "b"]},
        {"posterior_samples": np.rec.fromarrays(list(columns.values()), names=list(columns))},
    ):
        with h5py.File("c.h5", "w") as file:
            file.update(contents)
            file.attrs["log_evidence"] = -2.0
        samples = read_chain("c.h5", allow_unfinished=True)
        assert samples.names == ("a", "b") and describe_chain("c.h5").evidence.log_evidence == -2
        assert np.array_equal(samples.values, points) and np.array_equal(samples.weights, weights)


@pytest.mark.parametrize("group", ["posterior", None])
@pytest.mark.parametrize("axes", [(0, 1, 2), (1, 0, 2), (2, 1, 0), (1, 2, 0)])
def test_netcdf_in_any_order_of_dimensions(group, axes):
    theta, names = np.arange(18.0).reshape(3, 3, 2), ["chain", "draw", "k"]
    with h5netcdf.File("a.nc", "w") as file:
        home = file.create_group(group) if group else file
        home.dimensions = dict(zip(names, theta.shape, strict=True))
        home.create_variable("theta", [names[axis] for axis in axes], data=theta.transpose(axes))
        home.create_variable("offset", ["chain", "k"], data=np.ones((3, 2)))
    samples = read_chain("a.nc")
    assert (samples.names, samples.chain_lengths) == (("theta[0]", "theta[1]"), (3, 3, 3))
    assert np.array_equal(samples.values, theta.reshape(-1, 2))


def test_a_table_without_names_is_refused_where_it_is_not_plain_samples():
    rng, points = np.random.default_rng(0), draws(400)
    spread, grid = BOX * rng.random((400, 2)), BOX * np.indices((20, 20)).reshape(2, -1).T / 19
    for columns in (
        (spread, np.exp(log_likelihood(spread))),
        (rng.uniform(0.5, 3, 400), -log_likelihood(points), points),
        (grid, log_likelihood(grid)),
        (np.arange(400) % 4 + 1, points),
    ):
        with pytest.raises(InputError, match="does not name its columns"):
            read_chain(write("c.txt", lines(*columns)))
    assert read_chain("c.txt", names=["walker", "a", "b"]).chain_lengths == (100,) * 4
    assert np.array_equal(read_chain(write("c.txt", lines(points))).values, points)
    counts = rng.geometric(0.3, 400)
    assert np.array_equal(read_chain(write("c.txt", lines(counts, -log_likelihood(points), points))).weights, counts)


@pytest.mark.parametrize("header", ["a b weight loglike", "weight a b loglike", "weight loglike b c"])
def test_a_header_that_contradicts_the_layout_is_refused(header):
    write("c.paramnames", "a\nb\n")
    with pytest.raises(InputError, match="the header"):
        read_chain(write("c.txt", f"# {header}\n1 2 3 4\n"))


def test_unknown_samplers_are_refused():
    write("c.1.txt", "# weight minuslogpost x\n1 2 3\n"), write("c.updated.yaml", "sampler: {mine.Grid: null}")
    write("g.txt", "1 2 3\n"), write("g.properties.ini", "sampler = grid\n")
    write("s.csv", "# method = log_prob\nlp__,x\n1.5,2\n")
    for root, name in (("c", "mine.Grid"), ("g", "grid"), ("s", "log_prob")):
        with pytest.raises(InputError, match=name):
            read_chain(root)


def test_one_damaged_weight_does_not_make_its_column_text():
    with pytest.raises(InputError, match="line 2, column 2"):
        read_chain(write("c.csv", "a,weight\n0.5,n/a\n1.5,2\n2.5,3\n"))
