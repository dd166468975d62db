"""The lattice engine against closed forms and dense grids: python -m benchmarks.engine_accuracy [SIMULATIONS]"""

import sys

from covertrack.tracker.inference.lattice.engine import LatticeEngine
from tests.support.posteriors import PROBLEMS, errors

_TARGETS = {"credibility": 0.005, "relative tail": 0.1}


def main(n_simulations: int) -> int:
    """Print a Markdown table of the worst error over each problem's regions, and count those off target."""
    missed = 0
    for number, (name, problem) in enumerate(PROBLEMS.items()):
        data_sets = problem.simulate(n_simulations, seed=1)
        fits = LatticeEngine(problem.prior, problem.likelihood, problem.simulate(256, seed=0)).fit(data_sets)
        found = errors(fits, problem.exact(data_sets))
        if not number:
            print("| Posterior |", " | ".join(found), "| failed |\n" + "|---" * (len(found) + 2) + "|")
        print(f"| {name} |", *(f"{error:.4f} |" for error in found.values()), f"{len(fits.failures)} |", flush=True)
        missed += any(not found[kind] <= target for kind, target in _TARGETS.items())
    return missed


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if len(sys.argv) > 1 else 100))
