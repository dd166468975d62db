"""The lattice engine against closed forms and dense grids: python -m benchmarks.engine_accuracy [SIMULATIONS]"""

import sys
from pathlib import Path


def main(n_simulations: int) -> None:
    """Print Markdown tables: of the worst error over each problem's regions, and of derived parameters' errors."""
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from support.derived_posteriors import ALONE, PAIRS
    from support.posteriors import PROBLEMS, errors

    for heading, problems in (("Posterior", PROBLEMS), ("Derived parameter", ALONE), ("Pair", PAIRS)):
        for number, (name, problem) in enumerate(problems.items()):
            data_sets = problem.simulate(n_simulations, seed=1)
            fits = problem.engine().fit(data_sets)
            found = errors(fits, problem.exact(data_sets)) if problems is PROBLEMS else problem.errors(fits, data_sets)
            if not number:
                print(f"\n| {heading} |", " | ".join(found), "| failed |\n" + "|---" * (len(found) + 2) + "|")
            print(f"| {name} |", *(f"{error:.4f} |" for error in found.values()), f"{len(fits.failures)} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100)
