"""The lattice engine against closed forms and dense grids: python -m benchmarks.engine_accuracy [SIMULATIONS]"""

import sys

from covertrack.tracker.inference.lattice.engine import LatticeEngine
from tests.support.posteriors import PROBLEMS, errors


def main(n_simulations: int) -> None:
    """Print a Markdown table of the worst error over each problem's regions."""
    for number, (name, problem) in enumerate(PROBLEMS.items()):
        data_sets = problem.simulate(n_simulations, seed=1)
        fits = LatticeEngine(problem.prior, problem.likelihood, problem.simulate(256, seed=0)).fit(data_sets)
        found = errors(fits, problem.exact(data_sets))
        if not number:
            print("| Posterior |", " | ".join(found), "| failed |\n" + "|---" * (len(found) + 2) + "|")
        print(f"| {name} |", *(f"{error:.4f} |" for error in found.values()), f"{len(fits.failures)} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100)
