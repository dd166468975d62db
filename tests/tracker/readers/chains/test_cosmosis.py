"""What each of CosmoSIS's samplers means by its rows, on a problem with a closed form."""

from pathlib import Path

import numpy as np
import pytest

from covertrack.tracker.errors import InputError
from covertrack.tracker.readers.chains import describe_chain, read_chain
from support.sampler_files import BOX, LOG_EVIDENCE, LOG_PRIOR, MEAN, SD, draws, log_likelihood, write_cosmosis

MOVED = MEAN + np.array([0.03, 0])
N = 2500


def points_of(sampler):
    """The points, and the settings that go with them."""
    rng = np.random.default_rng(1)
    match sampler:
        case "grid":
            return BOX * np.indices((30, 30)).reshape(2, -1).T / 29, "#nsample_dimension=30\n"
        case "latinhypercube":
            return BOX * (np.column_stack([rng.permutation(N) for _ in BOX]) + rng.random((N, 2))) / N, ""
        case "emcee":
            return np.repeat(draws(N - 100).reshape(-1, 8, 2), 2, axis=0).reshape(-1, 2), "#walkers=8\n"
    return BOX * rng.random((N, 2)), ""


def write_pair(sampler, n_kept=None):
    """A run, and its rows after importance sampling has moved the mean. Each writes a derived `d` of its own."""
    points, top = points_of(sampler)
    old, new = (log_likelihood(points, mean) + LOG_PRIOR for mean in (MEAN, MOVED))
    prior, a = np.full(len(points), LOG_PRIOR), points[:, 0]
    own = {"log_weight": old - LOG_PRIOR} if sampler == "nautilus" else {}
    footer = "" if n_kept else f"#log_z={LOG_EVIDENCE}\n#log_z_error=0.01\n" * bool(own) + "#complete=1\n"
    header = f"p--a p--b P--D {' '.join(own)} prior post"
    write_cosmosis("old.txt", sampler, header, points, a, *own.values(), prior, old, top=top, footer=footer)
    header = f"p--a p--b P--D p--d {'old_log_weight' * len(own)} prior old_post log_weight prior post"
    table = np.column_stack([points, 2 * a, a, *own.values(), prior, old, new - old, prior, new])[:n_kept]
    write_cosmosis("new.txt", "importance", header, table, top="#input=out/old.txt\n", footer=footer[-12:])


def check(path, mean, has_evidence):
    found = describe_chain(path)
    errors = [each.mean for each in found.parameters[:2]] - mean
    assert (np.abs(errors) < 4 * SD / found.independent_samples**0.5).all()
    assert found.parameters[0].sd == pytest.approx(SD[0], rel=0.15)
    assert bool(found.evidence) == has_evidence
    if has_evidence:
        assert found.evidence.log_evidence == pytest.approx(LOG_EVIDENCE, abs=3 * (found.evidence.error or 1e-4))
    return found


@pytest.mark.parametrize("sampler", ["grid", "latinhypercube", "apriori", "nautilus", "emcee"])
def test_each_sampler_and_its_reweighted_copy(sampler):
    write_pair(sampler)
    check("old.txt", MEAN, sampler != "emcee")
    found = check("new.txt", MOVED, sampler != "emcee")
    assert [each.name for each in found.parameters] == ["p--a", "p--b", "P--D"]
    samples = read_chain("new.txt", parameters=["a", "b", "d"])
    assert np.array_equal(samples.values[:, 2], 2 * samples.values[:, 0])
    np.testing.assert_allclose(samples.log_likelihood, log_likelihood(samples.values[:, :2], MOVED), atol=1e-9)
    assert len(samples.chain_lengths) == (8 if sampler == "emcee" else 0)

    Path("old.txt").unlink()
    if sampler == "apriori":
        with pytest.raises(InputError, match="Put that file beside it"):
            read_chain("new.txt")
    else:
        check("new.txt", MOVED, sampler in ("grid", "latinhypercube"))


@pytest.mark.parametrize("sampler", ["grid", "nautilus"])
def test_importance_sampling_that_was_killed(sampler):
    write_pair(sampler, n_kept=500)
    for _ in range(2):
        with pytest.raises(InputError, match="unfinished"):
            read_chain("new.txt")
        Path("old.txt").unlink(missing_ok=True)


def test_a_grid_is_finished_once_it_has_every_point():
    points, top = points_of("grid")
    for n in (900, 899):
        write_cosmosis("c.txt", "grid", "p--a p--b post", points[:n], log_likelihood(points[:n]), top=top, footer="")
        assert describe_chain("c.txt").unfinished == (n == 899)


def test_a_coarse_grid_gives_no_evidence():
    points = BOX * np.indices((6, 6)).reshape(2, -1).T / 5
    write_cosmosis("c.txt", "grid", "p--a p--b prior post", points, np.zeros(36), log_likelihood(points))
    assert read_chain("c.txt").evidence is None


@pytest.mark.parametrize(("sampler", "message"), [("sobol", "does not know"), ("", "does not name its sampler")])
def test_an_unknown_sampler_is_refused(sampler, message):
    with pytest.raises(InputError, match=message):
        read_chain(write_cosmosis("c.txt", sampler, "p--a p--b post", draws(5), np.zeros(5)))


def test_saved_tuning_is_warm_up():
    top = "#tuning_frequency=5\n#tuning_end=20\n#save_during_tuning=True\n"
    path = write_cosmosis("c.txt", "metropolis", "p--a p--b post", draws(30), np.zeros(30), top=top)
    assert np.array_equal(read_chain(path).values, draws(30)[20:])
