"""Figures, the report and exports."""

from collections.abc import Iterator

from benchmarks.harness import Case, time_command, time_python

_PANDAS = """
import covertrack, pandas
pandas.DataFrame(covertrack.simulations("demo/correct").data).to_csv("pandas.csv", index=False)
"""


def cases(quick: bool) -> Iterator[Case]:
    repeats = 1 if quick else 3
    time_command("demo")
    yield Case("`plot`, the demo's 10 figures", time_command("plot", "demo", repeats=repeats))
    yield Case("`report`, the demo", time_command("report", "demo", repeats=repeats))
    ours = time_command("export", "demo/correct", "--what", "simulations", repeats=repeats)
    peer = time_python("-c", _PANDAS, repeats=repeats)
    yield Case("`export`, 20,000 simulations of 100 points as CSV", ours, "pandas", peer)
