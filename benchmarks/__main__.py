"""Run every timing, or those of the named modules, and print one Markdown table."""

import argparse
import importlib
import math
import multiprocessing
import os
import pkgutil
from pathlib import Path

from benchmarks.harness import Case, scratch

os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_MODEL_CATALOG_URI="", MLFLOW_DISABLE_AGENT_HINT="true")


def _duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 0.1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def _row(case: Case) -> str:
    memory = "" if math.isnan(case.ours.megabytes) else f"{case.ours.megabytes:,.0f}"
    beside = ["", "", ""]
    if case.peer is not None:
        ratio = case.peer.seconds / case.ours.seconds
        outcome = f"{case.target:g}" + ("" if ratio >= case.target else ", missed")
        beside = [f"{case.peer_name}: {_duration(case.peer.seconds)}", f"{ratio:,.{1 if ratio >= 1 else 2}f}", outcome]
    return f"| {' | '.join([case.name, _duration(case.ours.seconds), memory, *beside])} |"


def _print_rows(name: str, quick: bool) -> None:
    module = importlib.import_module(f"benchmarks.{name}")
    with scratch():
        for case in module.cases(quick):
            print(_row(case), flush=True)


def main() -> None:
    folder = Path(__file__).parent
    modules = [each.name for each in pkgutil.iter_modules([str(folder)]) if not each.ispkg]
    timed = [name for name in modules if "\ndef cases(" in (folder / f"{name}.py").read_text()]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("modules", nargs="*", help=f"any of: {', '.join(timed)}")
    parser.add_argument("--quick", action="store_true", help="smaller inputs, and no slow peers")
    arguments = parser.parse_args()
    print("| Job | Time | Peak MB | Peer | Peer's time over ours | Target |\n|---|---|---|---|---|---|", flush=True)
    for name in arguments.modules or timed:
        # A process each, so that no module's memory counts towards the next one's peak.
        process = multiprocessing.get_context("fork").Process(target=_print_rows, args=(name, arguments.quick))
        process.start()
        process.join()
        if process.exitcode:
            raise SystemExit(f"The benchmark {name} failed.")


if __name__ == "__main__":
    main()
