"""Each sampler's conventions, on files written here or by the sampler itself."""

import json
import sys
from pathlib import Path

import emcee
import h5py
import numpy as np
import pytest

from covertrack.tracker.errors import InputError
from covertrack.tracker.readers.chains import describe_chain, find_chain, read_chain


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
    return name


def cosmosis(sampler, columns, rows, top="", footer=""):
    body = "".join("\t".join(map(str, row)) + "\n" for row in rows)
    return write("c.txt", "#" + "\t".join(columns.split()) + f"\n#sampler={sampler}\n{top}{body}{footer}")


def test_getdist_files_with_gaps_and_a_single_row():
    write("a+b.paramnames", "x\tx_{\\rm a b}\ny*\ty\n")
    write("a+b.ranges", "x 0 N\nfixed 1 1\n")
    write("a+b_1.txt", "".join(f"2 10 {x} 0\n" for x in range(10)))
    write("a+b_3.txt", "1 10 20 0\n")
    write("a+b_4.txt", "1 10 30 0\n1 10 31 0\n")
    write("a+b_5.txt", "")
    write("a+b_other.txt", "1 10 99 0\n")
    samples = read_chain("a+b")
    assert samples.chain_lengths == (10, 1, 2)
    assert set(samples.log_posterior) == {-10} and samples.log_likelihood is None
    assert (samples.derived, samples.bounds) == (("y",), {"x": (0, np.inf)})
    assert read_chain("a+b.ranges", burn_in=0.5).values[:, 0].tolist() == [5, 6, 7, 8, 9, 20, 31]
    assert read_chain(["a+b_3.txt", "a+b_4.txt"]).chain_lengths == (1, 2)
    with pytest.raises(InputError, match="fraction"):
        read_chain("a+b", burn_in=30)


def test_getdist_temperature_and_missing_names():
    write("c_1.txt", "2 1 0.5\n1 2 0.7\n")
    assert read_chain("c").names == ("p1",)
    write("c.properties.ini", "temperature = 2\n")
    samples = read_chain("c", names=["x"])
    assert samples.log_posterior.tolist() == [-2, -4]
    assert samples.weights[1] / samples.weights[0] == pytest.approx(np.exp(-1) / 2)
    write("c.paramnames", "x\ny\n")
    with pytest.raises(InputError, match="1 parameters, but 2 are named"):
        read_chain("c")


@pytest.mark.parametrize(("output", "temperature"), [("run/c", 3), ("run/", 1)])
def test_real_cobaya(output, temperature):
    # Where Cobaya finds Numba, it spends seconds compiling a random rotation.
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "numba", None)
        import cobaya.functions

    parameters = {"a": {"prior": [-2, 4], "proposal": 0.3, "ref": 1}, "b": {"derived": "lambda a: a * a"}}
    mcmc = {"max_samples": 150, "seed": 1, "temperature": temperature, "measure_speeds": False}
    info = {"likelihood": {"g": "lambda a: -12.5 * (a - 1)**2"}, "params": parameters, "sampler": {"mcmc": mcmc}}
    _, sampler = cobaya.run(info | {"output": output, "debug": 50})
    samples = read_chain(output, parameters=["a", "b"])
    a = samples.values[:, 0]
    assert np.average(a, weights=samples.weights) == pytest.approx(sampler.samples().mean()[0], rel=1e-6)
    np.testing.assert_allclose(samples.log_likelihood, -12.5 * (a - 1) ** 2, atol=1e-5)
    np.testing.assert_allclose(samples.log_posterior, samples.log_likelihood - np.log(6), atol=1e-5)
    assert (samples.bounds, samples.derived) == ({"a": (-2, 4)}, ("b",))


def test_cobaya_yaml_is_never_run_and_gives_nested_evidence():
    write("c.1.txt", "#weight minuslogpost a chi2\n" + "0.5 3 1 4\n" * 20)
    write(
        "c.updated.yaml",
        "likelihood: !!python/object/apply:os.mkdir [ran]\ntheory: !defaults [x]\nsampler: {polychord: null}\n"
        "params: {a: {prior: {dist: loguniform, a: 1e-3, b: 10}}}\n",
    )
    write("c.logZ", "# log-evidence\nlogZ: -4.5\nlogZstd: 0.1\n")
    samples = read_chain("c")
    assert (samples.bounds, samples.chain_lengths) == ({"a": (1e-3, 10)}, ())
    assert (samples.evidence.log_evidence, samples.log_likelihood[0]) == (-4.5, -2)
    assert not Path("ran").exists()


def test_cosmosis_weights_are_its_last_columns_and_only_the_last_dump_counts():
    ini = (
        "#n_varied=1\n## START_OF_VALUES_INI\n## [cosmo]\n## omega_m = 0.1 0.3 0.9 ; wide\n## a wrapped\n0.2 0.4\n"
        "## START_OF_PRIORS_INI\n## [cosmo]\n## omega_m = uniform 0.2 1\n"
    )
    rows = [[0.9, 0, -1, -2, -3, 1]] * 5 + [[0.3, 0.8, -1, -2, -3, 0.05]] * 20
    footer = "#nsample=5\n#log_z=-9\n#nsample=20\n#log_z=-7\n#log_z_error=0.1\n"
    path = cosmosis("multinest", "cosmo--omega_m COSMO--S8 prior like post weight", rows, ini, footer)
    samples = read_chain(path, parameters=["omega_m", "s8"])
    assert samples.weights.tolist() == [0.05] * 20
    assert (samples.log_likelihood[0], samples.log_posterior[0], samples.evidence.log_evidence) == (-2, -3, -7)
    assert (samples.bounds, samples.derived) == ({"omega_m": (0.2, 0.9)}, ("s8",))
    with pytest.raises(InputError, match="nested samples"):
        read_chain(path, burn_in=0.3)
    write(path, Path(path).read_text() + "0.5\t0.5\t-1\t-2\t-3\t1e-9\n")
    interrupted = read_chain(path, allow_unfinished=True)
    assert len(interrupted.weights) == 20 and interrupted.evidence is None


def test_cosmosis_walkers_are_cut_in_steps():
    rows = [[10 * walker + step, -1, -3] for step in range(5) for walker in range(2)][:-1]
    samples = read_chain(cosmosis("emcee", "s--x prior post", rows, "#walkers=2\n"), burn_in=0.5)
    assert (samples.values[:, 0].tolist(), samples.chain_lengths) == ([2, 3, 12, 13], (2, 2))
    assert samples.log_likelihood[0] == -2


@pytest.mark.parametrize(
    ("sampler", "columns", "rows"),
    [
        ("importance", "s--x log_weight old_post log_weight post", [[0, -900, 0, 5, 0], [1, -902, 0, 6, 0]]),
        ("importance", "s--x old_weight old_post log_weight post", [[0, np.e, 0, 1, 0], [1, 1, 0, 1, 0]]),
        ("nautilus", "s--x log_weight prior post", [[0, 2000, 0, 0], [1, 1999, 0, 0], [2, -1e300, 0, -1e300]]),
        ("grid", "s--x prior post", [[0, 0, -800], [1, 0, -801], [2, 0, -np.inf]]),
        ("apriori", "s--x prior post", [[0, -5, -6], [1, -1, -3]]),
    ],
)
def test_cosmosis_log_weights(sampler, columns, rows):
    weights = read_chain(cosmosis(sampler, columns, rows), allow_unfinished=True).weights
    np.testing.assert_allclose(weights / weights[0], [1, np.exp(-1), 0][: len(rows)])


def test_cosmosis_refusals():
    with pytest.raises(InputError, match="no posterior samples"):
        read_chain(cosmosis("fisher", "s--x s--y", [[1, 0], [0, 1]]))
    with pytest.raises(InputError, match="could be 'a--x' or 'b--x'"):
        read_chain(cosmosis("emcee", "a--x b--x post", [[1, 2, 3]]), parameters=["x"])


def test_montepython():
    write(
        "m/log.param",
        "data.parameters['H0'] = [0, None, None, 0, 1, 'derived']\n"
        "data.parameters['omega_b'] = [2.2, 1.8, -1, 0.02, 0.01, 'cosmo']\n"
        "data.parameters['fixed'] = [1, 1, 1, 0, 1, 'nuisance']\n#data.parameters['off'] = [0, 0, 1, 1, 1, 'cosmo']\n",
    )
    write("m/2020-01-01_10__1.txt", "2  5.5\t2.2\t70\t\n# After 1 accepted steps: update proposal\n1  6\t2.3\t71\t\n")
    write("m/2020-01-02_10__1.txt", "3  5\t2.1\t69\t\n")
    samples = read_chain("m")
    assert (samples.names, samples.derived, samples.chain_lengths) == (("omega_b", "H0"), ("H0",), (1, 1))
    assert (samples.bounds, samples.log_likelihood[0]) == ({"omega_b": (1.8, np.inf)}, -6)
    assert "omega_b / 0.01" in samples.notes[0]
    assert read_chain("m/2020-01-02_10_").chain_lengths == (1,)


def nested_run(n_dead, n_live=200):
    """Exact nested sampling of L = exp(-x^2 / 2) on (0, 1000), as rows of x, ln L, birth ln L."""
    rng = np.random.default_rng(2)
    live, births, dead = rng.uniform(0, 1000, n_live), np.full(n_live, -1e30), []
    for _ in range(n_dead):
        worst = live.argmax()
        dead.append((live[worst], -(live[worst] ** 2) / 2, births[worst]))
        live[worst], births[worst] = rng.uniform(0, live[worst]), dead[-1][1]
    return np.array(dead), np.column_stack([live, -(live**2) / 2, births])


def save_nested(layout, dead, live):
    def with_mode(name, *columns):
        np.savetxt(name, np.column_stack([*columns, np.ones(len(columns[0]))]), "%.17g")

    if layout == "PolyChord":
        np.savetxt("n_dead-birth.txt", np.vstack([dead, live[:50]]))
        np.savetxt("n_phys_live-birth.txt", live)
    elif layout == "MultiNest":
        with_mode("n_dead-birth.txt", dead, dead[:, 0])
        with_mode("n_phys_live-birth.txt", live)
    elif layout == "MultiNest without births":
        dead[0, 1] = -1e300
        with_mode("n_ev.dat", dead[:, :2], dead[:, 0])
        with_mode("n_phys_live.points", live[:, :2])
    elif layout == "plain":
        np.savetxt("n.csv", np.vstack([dead, live]), delimiter=",", header="x,logL,logL_birth", comments="")
    else:
        write("n/info/results.json", json.dumps({"paramnames": ["x"]}))
        Path("n/results").mkdir()
        with h5py.File("n/results/points.hdf5", "w") as file:
            file["points"] = np.vstack([dead, live])[:, [2, 1, 1, 0, 0]] * [1, 1, 0, 1e-3, 1]


LAYOUTS = ["PolyChord", "MultiNest", "MultiNest without births", "UltraNest", "plain"]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_dead_points_give_the_exact_posterior_and_evidence(layout):
    save_nested(layout, *nested_run(2400))
    summary = describe_chain(".")
    assert (summary.format, summary.rows, summary.unfinished) == (layout.split()[0], 2600, False)
    log_evidence = np.log(np.sqrt(np.pi / 2) / 1000)
    assert summary.evidence.error == pytest.approx(np.sqrt((-log_evidence - 0.5) / 200), rel=0.15)
    assert summary.evidence.log_evidence == pytest.approx(log_evidence, abs=3 * summary.evidence.error)
    assert summary.parameters[0].mean == pytest.approx(np.sqrt(2 / np.pi), abs=0.1)
    with pytest.raises(InputError, match="nested samples"):
        read_chain(".", burn_in=0.1)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("n_dead", [100, 1200])
def test_an_unfinished_nested_run_is_flagged_and_never_trusted(layout, n_dead):
    save_nested(layout, *nested_run(n_dead))
    with pytest.raises(InputError, match="unfinished"):
        read_chain(".")
    samples = read_chain(".", allow_unfinished=True)
    assert samples.evidence is None and "unfinished" in samples.notes[-1]
    assert "not to be trusted" in describe_chain(".").evidence.origin


@pytest.mark.parametrize(
    ("samples_file", "top", "side_file", "text", "log_likelihood"),
    [
        ("r.txt", "", "r.stats", "log(Z) = mu +/- sigma.\nlog(Z) = -0.25E+001 +/- 0.1E+000\n nlive: 0\n", -3),
        ("1-.txt", "", "1-stats.dat", "Nested Sampling Global Log-Evidence : -0.25E+01 +/- 0.1E+00\n", -3),
        ("chains/weighted_post.txt", "weight logl p1\n", "info/results.json", '{"logz": -2.5, "logzerr": 0.1}', 6),
    ],
)
def test_a_nested_samplers_own_posterior_file(samples_file, top, side_file, text, log_likelihood):
    write(samples_file, top + "0.05 6 1.5\n" * 20)
    samples = read_chain(write(side_file, text))
    assert (samples.names, samples.log_likelihood[0], samples.chain_lengths) == (("p1",), log_likelihood, ())
    assert (samples.evidence.log_evidence, samples.evidence.error) == (-2.5, 0.1)
    assert side_file in samples.evidence.origin


def test_real_emcee_interrupted():
    backend = emcee.backends.HDFBackend("e.h5")
    sampler = emcee.EnsembleSampler(6, 2, lambda x: -0.5 * x @ x, backend=backend)
    for _ in zip(range(10), sampler.sample(np.random.default_rng(0).normal(size=(6, 2)), iterations=99), strict=False):
        pass
    samples = read_chain("e", burn_in=0.2, names=["a", "b"], parameters=["b"])
    assert samples.chain_lengths == (8,) * 6
    assert np.array_equal(samples.values[:, 0], backend.get_chain(discard=2)[:, :, 1].T.ravel())
    assert np.array_equal(samples.log_posterior, backend.get_log_prob(discard=2).T.ravel())
    assert "10 of the 99 steps" in samples.notes[0]
    Path("e.h5").write_bytes(Path("e.h5").read_bytes()[:3000])
    with pytest.raises(InputError, match="damaged"):
        read_chain("e.h5")


def test_arviz_arrays_are_flattened_and_warm_up_is_left():
    theta = np.arange(60.0).reshape(2, 5, 2, 3)
    with h5py.File("a.nc", "w") as file:
        file.update({"posterior/chain": [0, 1], "posterior/draw": np.arange(5), "posterior/theta": theta})
        file["warmup_posterior/theta"] = -theta
    samples = read_chain("a.nc", parameters=["theta[1,0]"])
    assert (samples.values[:, 0].tolist(), samples.chain_lengths) == (theta[:, :, 1, 0].ravel().tolist(), (5, 5))


@pytest.mark.parametrize("marker", ["# Adaptation terminated\n", ""])
def test_stan_warm_up_is_dropped(marker):
    top = "# model = m\n# num_warmup = 3\n# thin = 2\n# save_warmup = true\nlp__,energy__,mu,Z.2.1\n"
    for number in (1, 2):
        write(f"out_{number}.csv", f"{top}-1,1,99,0\n-1,1,99,0\n{marker}-1,1,{number},0\n# Elapsed Time\n")
    samples = read_chain("out_2.csv")
    assert (samples.names, samples.values[:, 0].tolist()) == (("mu", "Z.2.1"), [1, 2])
    assert samples.log_posterior is None


@pytest.mark.parametrize(
    "text",
    [
        "w,Weights,tag\n1.5,1,a\n2.5,3,b",
        ",log_weight,w\n0,0,1.5\n1,1.0986122886681098,2.5\n",
        "# weight w\n1 1.5\n3 2.5\n",
        ",,w\nlabels,,$w$\n,weights,\n0,1,1.5\n1,3,2.5\n",
        "weight,w\n-,km/s\n1,1.5\n3,2.5\n",
    ],
)
def test_plain_tables(text):
    (parameter,) = describe_chain(write("s.csv", text)).parameters
    assert (parameter.name, parameter.mean) == ("w", pytest.approx(2.25))


def test_plain_arrays():
    values = np.arange(24.0).reshape(12, 2)
    np.save("flat.npy", values.astype(np.float32))
    np.save("steps.npy", values.reshape(4, 3, 2))
    np.save("walkers.npy", values.reshape(4, 3, 2).swapaxes(0, 1))
    np.save("records.npy", np.rec.fromarrays(values.T, names="a,b"))
    np.savez("table.npz", samples=values, weights=values[:, 0] / 7, names=["a", "b"])
    np.savez("columns.npz", a=values[:, 0], b=values[:, 1], seed=4)
    for name in ("flat", "records", "table", "columns"):
        assert np.array_equal(read_chain(name, names=["a", "b"], parameters=["a", "b"]).values, values)
    for name in ("steps", "walkers"):
        assert read_chain(name, burn_in=0.5).values[:, 0].tolist() == [12, 18, 14, 20, 16, 22]
    assert read_chain("flat.npy").names == ("p1", "p2")
    assert np.array_equal(read_chain("table").weights, values[:, 0] / 7)
    with pytest.raises(InputError, match="may come from nested"):
        read_chain("table", burn_in=0.2)
    assert read_chain(write("c.csv", "chain,x\n0,1.5\n1,5\n0,2\n")).chain_lengths == (2, 1)


def test_an_unknown_file_gets_each_formats_reason():
    with pytest.raises(InputError, match=r"(?s)not a chain.*CosmoSIS: .*Stan: .*GetDist: .*plain: "):
        read_chain(write("letter.txt", "Dear all\n"))


def test_the_chain_command(cli):
    path = cosmosis("nautilus", "s--=x log_weight", [[1, 0], [3, 0]] * 10, footer="#log_z=-7\n")
    result = cli("chain", path, "--format", "json").json
    assert result["parameters"] == [{"name": "s--=x", "mean": 2, "sd": 1, "derived": False}]
    assert (result["log_evidence"], result["effective_samples"]) == (-7, 20)
    assert "ln Z = -7.000" in cli("chain", path).out
    assert cli("chain", path, "--burn-in", "0.3").status == cli("chain", "absent").status == 2


def test_published_chains(published):
    cases = json.loads((published / "chains/expected.json").read_text())["cases"]
    assert len(cases) == 19
    for folder, case in cases.items():
        source = find_chain(published / "chains" / case["root"])
        summary = describe_chain(source, burn_in=0)
        assert (summary.format.lower(), summary.rows) == (folder.split("/")[0], case["rows"])
        errors = np.array([[each.mean, each.sd] for each in summary.parameters[:3]]).T - [case["mean"], case["sd"]]
        assert np.abs(errors / case["sd"]).max() < 1e-5, folder
        stated = case["lnZ"] if summary.unfinished else case.get("producer", case)["lnZ"]
        assert (summary.evidence and summary.evidence.log_evidence) == pytest.approx(stated)
        assert summary.unfinished == (folder == "multinest/hazel")
        files = filter(Path.is_file, (published / "chains" / folder).rglob("*"))
        assert all(find_chain(path) == source for path in files)


def test_a_plain_tables_densities_keep_their_signs():
    samples = read_chain(write("s.txt", "# weight -logLike log_prob x\n1 10 -12 0.5\n"))
    assert (samples.names, samples.log_likelihood[0], samples.log_posterior[0]) == (("x",), -10, -12)


@pytest.mark.parametrize(("live", "message"), [("", "no live points"), ("1 2\n", "where 3 are expected")])
def test_damaged_live_points_are_refused(live, message):
    save_nested("MultiNest without births", *nested_run(50))
    with pytest.raises(InputError, match=message):
        read_chain(write("n_phys_live.points", live * 3))


@pytest.mark.parametrize(
    ("first_birth", "floor"),
    [
        (-1.797e308, lambda x: -1e88 * x),
        (-1e30, lambda x: -1e88 * x),
        (-1e30, lambda x: -1e30),
        (-np.inf, lambda x: -np.inf),
    ],
)
def test_births_at_any_huge_negative_likelihood(first_birth, floor):
    """L = exp(-x^2 / 2) on (0, 30), but all but zero beyond x = 6."""
    rng, n = np.random.default_rng(4), 300

    def height(x):
        return floor(x) if x > 6 else -(x**2) / 2

    live, dead = [(x, height(x), first_birth) for x in rng.uniform(0, 30, n)], []
    for _ in range(2200):
        dead.append(worst := live.pop(max(range(n), key=lambda row: live[row][0])))
        x = rng.uniform(0, 6 if worst[1] == height(7) else worst[0])
        live.append((x, height(x), worst[1]))
    save_nested("plain", np.array(dead), np.array(live))
    evidence = read_chain(".").evidence
    assert evidence.log_evidence == pytest.approx(np.log(np.sqrt(np.pi / 2) / 30), abs=3 * evidence.error)
    assert evidence.error < 0.2


@pytest.mark.parametrize("tilt", [0, 1])
def test_births_give_the_evidence_beside_weights_that_follow_from_them(tilt):
    save_nested("plain", *nested_run(2400))
    plain = read_chain("n.csv")
    table = np.loadtxt("n.csv", delimiter=",", skiprows=1)
    table = np.column_stack([table[np.argsort(table[:, 1])], plain.weights * np.exp(tilt * -plain.values[:, 0])])
    np.savetxt("n.csv", table, delimiter=",", header="x,logL,logL_birth,weights", comments="")
    evidence = read_chain("n.csv").evidence
    assert evidence is None if tilt else evidence.log_evidence == pytest.approx(plain.evidence.log_evidence)
