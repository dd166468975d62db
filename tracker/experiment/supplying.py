"""An experiment whose model's own input has the parameters: its file holds only what differs."""

from typing import Any

from covertrack.tracker.errors import suggestion
from covertrack.tracker.models.base import Supplied

_USUAL_COUNT = 10_000


def with_supplied(table: dict[str, Any], supplied: Supplied) -> dict[str, Any]:
    """The tables as if the input's had been written out. What has the wrong type is left for validation to name."""
    spellings = {name.lower(): name for name in supplied.parameters} | dict(supplied.aliases)

    def spelt(name: Any) -> Any:
        return name if name in supplied.parameters or not isinstance(name, str) else spellings.get(name.lower(), name)

    def renamed(names: Any) -> Any:
        if isinstance(names, dict):
            return {spelt(name): value for name, value in names.items()}
        return list(map(spelt, names)) if isinstance(names, list | tuple) else names

    table = {"simulations": {"count": _USUAL_COUNT}} | table
    if isinstance(own := renamed(table.get("parameters", {})), dict):
        table["parameters"] = _parameters(own, supplied, table.get("correlated_priors"))
    if isinstance(constraints := table.get("constraints", ()), list | tuple):
        table["constraints"] = [*constraints, *(each for each in supplied.constraints if each not in constraints)]
    if "measure" in table:
        table["measure"] = renamed(table["measure"])
    if isinstance(scenarios := table.get("scenarios"), list | tuple):
        table["scenarios"] = [
            each | {key: renamed(each[key]) for key in ("priors", "fixed", "truth") if key in each}
            if isinstance(each, dict)
            else each
            for each in scenarios
        ]
    return table


def _parameters(own: dict[str, Any], supplied: Supplied, correlated: Any) -> dict[str, Any]:
    for name in own.keys() - supplied.parameters.keys():
        raise ValueError(
            f"parameters: {supplied.origin} does not vary '{name}'. {suggestion(name, supplied.parameters)}"
        )
    tables = [each for each in correlated if isinstance(each, dict)] if isinstance(correlated, list | tuple) else []
    tied = [name for each in tables if isinstance(names := each.get("parameters"), list | tuple) for name in names]
    merged = {}
    for name, given in supplied.parameters.items():
        usual, changes = dict(given) | ({"prior": None} if name in tied else {}), own.get(name, {})
        merged[name] = usual | changes if isinstance(changes, dict) else changes
    return merged
