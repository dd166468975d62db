import re
from pathlib import Path

import pytest

from support import reference


def test_help_fits_one_screen_and_names_each_command_once(cli):
    lines = cli("--help").out.splitlines()
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 80
    listed = [name for line in lines[-11::2] for name in line.split()]
    assert sorted(listed) == sorted({name.split()[0] for name, _ in reference.commands()})
    headings = [re.match("[^:]*", line)[0] for line in lines[-12::2]]
    assert headings == ["Start", "Run", "Ask", "Compare models", "Show", "Upkeep"]


@pytest.mark.parametrize(
    "command",
    [
        "bayes bound --p 0.01",
        "bayes table",
        "bayes lindley",
        "bayes nulls --experiments 1000",
        "forecast precision",
        "forecast simulations --n 100",
        "forecast ppod --at n_s=1 --today 0.95,0.015 --prior-sd 0.2 --survey planck=0.004",
    ],
)
def test_a_calculator_makes_no_store_unless_one_is_named(cli, command):
    assert cli(*command.split()).status == 0
    assert list(Path().iterdir()) == []
    cli(*command.split(), "--store", "covertrack.db")
    assert len(cli("findings", "--format", "json").json) == 1
