"""The main job on KiDS-450, beside a NumPy script that measures the joint coverage alone and stores nothing."""

import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import PUBLISHED_DATA, Case, Cost, time_command, time_python

KIDS = PUBLISHED_DATA / "kids450"
# The script lies beside the published data.
BASELINE = PUBLISHED_DATA.parent / "bench" / "numpy_baseline.py"
S8 = 'derived.S8 = "sigma8 * (omega_m / 0.3)^0.5"'


def write_kids(
    count: int, scenarios: str = f'name = "biased"\nbias = "{KIDS}/bias_factors.txt"', more: str = ""
) -> Path:
    path = Path("kids.toml")
    path.write_text(f"""
name = "kids450"
seed = 1
data.observed = {{ file = {json.dumps(str(KIDS / "kidsdata" / "xipmcut_kids_blind1.dat"))}, column = 2 }}
data.covariance = {json.dumps(str(KIDS / "kidsdata" / "xipmcutcov_kids_analytic_inc_m_blind1.dat"))}
model = {{ kind = "table", file = {json.dumps(str(KIDS / "theory_table.npz"))} }}
parameters.omega_m = {{ prior.uniform = [0.09, 0.65], truth = 0.2 }}
parameters.sigma8 = {{ prior.uniform = [0.37, 1.1], truth = 0.838 }}
simulations.count = {count}
{more}
[[scenarios]]
{scenarios}
""")
    return path


def _whole_run(count: int, repeats: int, more: str = "") -> Cost:
    def restore() -> None:
        shutil.rmtree("work", ignore_errors=True)
        shutil.copytree("saved", "work")

    return time_command(
        "run", write_kids(count, more=more), "--store", "work/store.db", repeats=repeats, before=restore
    )


def cases(quick: bool) -> Iterator[Case]:
    if not BASELINE.exists():
        return
    # pip compiles what it installs and uv does not, so the first command must be free to.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    # Another experiment makes the store and its mirror, and fills the compilers' caches.
    time_command("run", write_kids(100, 'name = "correct"\nnoise.skew = 0.1', S8), "--store", "work/store.db")
    shutil.copytree("work", "saved")
    usual, large = 100_000, 300_000 if quick else 1_000_000
    peer, peer_start = time_python(BASELINE, usual, repeats=2), time_python(BASELINE, 1, repeats=2)
    ours, ours_large = _whole_run(usual, 3), _whole_run(large, 2)
    yield Case(f"`run`, KiDS-450, {usual:,} simulations", ours, "NumPy script", peer, 3)
    yield Case(f"`run`, KiDS-450, {large:,} simulations", ours_large)
    further = Cost((ours_large.seconds - ours.seconds) / (large - usual))
    yield Case(
        "Each further simulation", further, "NumPy script", Cost((peer.seconds - peer_start.seconds) / usual), 20
    )
    with_s8 = Cost((_whole_run(large, 2, S8).seconds - _whole_run(usual, 3, S8).seconds) / (large - usual))
    yield Case("Each further simulation, with S8", with_s8, "without it", further, 0.5)
