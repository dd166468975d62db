"""Priors that a chain's own files record: each is used once, and normalised."""

import math

import numpy as np
import pytest
from scipy import stats

import covertrack
from covertrack.tracker.errors import InputError
from support.sampler_files import LOG_EVIDENCE, LOG_PRIOR, MEAN, SD, draws, lines, log_likelihood, write, write_cosmosis

POINTS = draws(3000)
ONES, HEIGHTS = np.ones(3000), log_likelihood(POINTS)
UNIFORM = {"a": (0, 1), "b": (0, 2)}


def log_evidence(chain, **options):
    return covertrack.evidence(chains=[chain], **options).rows()[0]["log_evidence"]


def write_cobaya(external, sampler="mcmc"):
    settings = f"params: {{a: {{prior: [0, 1]}}, b: {{prior: {{min: 0, max: 2}}}}}}\nsampler: {{{sampler}: null}}\n"
    write("c.updated.yaml", f'{settings}prior: {{cut: "{external}"}}\n')
    header = "# weight minuslogpost a b minuslogprior minuslogprior__cut chi2\n"
    write("c.1.txt", header + lines(ONES, -HEIGHTS - LOG_PRIOR, POINTS, -LOG_PRIOR * ONES, 0 * ONES, -2 * HEIGHTS))


def test_cosmosis_priors_and_short_names():
    sd = (SD[1] ** -2 + 0.3**-2) ** -0.5
    mean, prior = sd**2 * (MEAN[1] / SD[1] ** 2 + 1.1 / 0.3**2), stats.truncnorm(-1.1 / 0.3, 3, 1.1, 0.3)
    points = np.column_stack([POINTS[:, 0], mean + (POINTS[:, 1] - MEAN[1]) * sd / SD[1]])
    log_prior = prior.logpdf(points[:, 1])
    columns = points, log_prior, log_prior + log_likelihood(points)
    write_cosmosis("c.txt", "metropolis", "p--a p--b prior post", *columns, priors="## [p]\n## b = gaussian 1.1 0.3\n")
    exact = {"a": -stats.norm.logpdf(0.45, MEAN[0], SD[0]), "b": prior.logpdf(0.8) - stats.norm.logpdf(0.8, mean, sd)}
    for name, null in (("a", 0.45), ("b", 0.8)):
        found = covertrack.savage_dickey(chain="c.txt", at={name: null}).rows()[0]
        assert found["log_bayes_factor"] == pytest.approx(exact[name], abs=3 * found["log_bayes_factor_error"])
    with pytest.raises(InputError, match="records another prior for b"):
        covertrack.savage_dickey(chain="c.txt", at={"b": 0.8}, uniform={"b": (0, 2)})

    write("m.csv", "a,b\n" + lines(POINTS[:300], separator=","))
    covertrack.ingest("e/s", "m.csv", truth={"b": 1}, observed="c.txt", workers=1, mirror=False)
    stored = covertrack.savage_dickey("e/s", at={"b": 0.8}).rows()[0]
    assert stored["log_bayes_factor"] == pytest.approx(exact["b"], abs=3 * stored["log_bayes_factor_error"])


@pytest.mark.parametrize(
    "cut", ["0 if a + b / 2 < 1.5 else -np.inf", "-np.inf if a + b / 2 > 1.5 else 0.0", "np.log(a + b / 2 < 1.5)"]
)
def test_cobayas_cuts_are_normalised(cut):
    write_cobaya(f"lambda a, b: {cut}", "polychord")
    write("c.logZ", f"logZ: {LOG_EVIDENCE}\nlogZstd: 0.1\n")
    assert covertrack.chain("c").json["log_evidence"] == pytest.approx(LOG_EVIDENCE - math.log(7 / 8), abs=1e-3)
    assert covertrack.read_chain("c").evidence is None


def test_a_markov_chain_under_a_cut():
    write_cobaya("lambda b: 0 if b < 1.8 else -np.inf")
    assert log_evidence("c") == pytest.approx(-math.log(1.8), abs=0.03)
    found = covertrack.savage_dickey(chain="c", at={"b": 0.9}).rows()[0]
    exact = -math.log(1.8) - stats.norm.logpdf(0, 0, SD[1])
    assert found["log_bayes_factor"] == pytest.approx(exact, abs=3 * found["log_bayes_factor_error"])


def test_any_other_external_prior_gives_no_evidence():
    write_cobaya("lambda b: __import__('os').mkdir('ran')", "polychord")
    write("c.logZ", "logZ: -1\nlogZstd: 0.1\n")
    assert log_evidence("c", uniform=UNIFORM) is None
    with pytest.raises(InputError, match="does not record a prior for b"):
        covertrack.savage_dickey(chain="c", at={"b": 0.9})


def test_a_post_processed_nested_run_inherits_its_evidence():
    header, extra = "# weight minuslogpost a b\n", -0.5 * ((POINTS[:, 0] - MEAN[0]) / SD[0]) ** 2 + 3
    parameters = "params: {a: {prior: [0, 1]}, b: {prior: [0, 2]}}\n"
    write("c.1.txt", header + lines(ONES, -HEIGHTS, POINTS)), write("c.logZ", "logZ: -1\nlogZstd: 0.01\n")
    write("c.post.x.1.txt", header + lines(np.exp(extra) / 9, -HEIGHTS - extra, POINTS))
    write("c.post.x.updated.yaml", parameters)
    write("c.post.x.input.yaml", "sampler: {polychord: null}\npost: {suffix: x}\n")
    found = covertrack.read_chain("c.post.x")
    assert found.evidence.log_evidence == pytest.approx(2 - math.log(2) / 2, abs=3 * found.evidence.error)
    with pytest.raises(InputError, match="nested samples"):
        covertrack.read_chain("c.post.x", burn_in=0.3)
    write("c.post.x.input.yaml", "sampler: {mcmc: null}\npost: {skip: 0.3}\n")
    assert len(covertrack.read_chain("c.post.x", burn_in=0.3).weights) == 3000


def test_no_prior_counts_twice():
    header, prior = "p--a p--b prior old_post log_weight prior post", LOG_PRIOR * ONES
    points = np.repeat(POINTS, 2, axis=0)[:3000]
    post = log_likelihood(points) + prior
    write_cosmosis("i.txt", "importance", header, points, prior, post, 0 * ONES, prior, post)
    write("g.txt", lines(ONES, -HEIGHTS - LOG_PRIOR, POINTS, -2 * HEIGHTS, -2 * HEIGHTS))
    write("g.paramnames", "a\nb\nchi2*\nchi2__x*\n")
    write("p.csv", "a,b,log_prior,log_prob\n" + lines(POINTS, prior, HEIGHTS + prior, separator=","))
    for chain in ("i.txt", "g", "p.csv"):
        assert log_evidence(chain, uniform=UNIFORM) == pytest.approx(LOG_EVIDENCE, abs=0.04), chain
    write("g.txt", lines(ONES, -HEIGHTS, POINTS, ((POINTS[:, 0] - 0.4) / 0.2) ** 2))
    write("g.paramnames", "a\nb\nchi2_prior*\n")
    assert log_evidence("g", uniform=UNIFORM) is None


def test_montepythons_box_gives_its_evidence():
    write("log.param", "".join(f"data.parameters['{k}'] = [0, 0, {v[1]}, 1, 1, 'cosmo']\n" for k, v in UNIFORM.items()))
    write("2020-01-01_30__1.txt", lines(ONES, -HEIGHTS, POINTS))
    assert log_evidence(".") == pytest.approx(LOG_EVIDENCE, abs=0.03)
