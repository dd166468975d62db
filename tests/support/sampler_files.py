"""Text files in each sampler's layout, and a box problem whose evidence has a closed form."""

from pathlib import Path

import numpy as np

# The likelihood is a normalised Gaussian well inside the box, so Z is 1 / volume.
MEAN, SD, BOX = np.array([0.4, 0.9]), np.array([0.08, 0.2]), np.array([1.0, 2.0])
LOG_PRIOR = LOG_EVIDENCE = -np.log(2)
VALUES = "## START_OF_VALUES_INI\n## [p]\n## a = 0.0 0.3 1.0\n## b = 0.0 0.8 2.0\n## START_OF_PRIORS_INI\n"


def log_likelihood(points, mean=MEAN):
    return -0.5 * (((points - mean) / SD) ** 2).sum(axis=-1) - np.log(2 * np.pi * SD.prod())


def draws(n, seed=0):
    return MEAN + SD * np.random.default_rng(seed).standard_normal((n, 2)).clip(-4.4, 4.4)


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
    return str(name)


def lines(*columns, separator=" "):
    return "".join(separator.join(map(repr, row)) + "\n" for row in np.column_stack(columns).tolist())


def write_cosmosis(name, sampler, header, *columns, top="", priors="", footer="#complete=1\n"):
    settings = f"#sampler={sampler}\n#n_varied=2\n{top}{VALUES}{priors}"
    return write(name, "#" + "\t".join(header.split()) + f"\n{settings}" + lines(*columns, separator="\t") + footer)
