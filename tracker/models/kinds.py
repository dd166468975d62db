"""Every kind of model: ours, and those that other packages add under the entry point ``covertrack.models``."""

from importlib import import_module, metadata
from typing import Any

from pydantic import ValidationInfo

from covertrack.tracker.errors import suggestion
from covertrack.tracker.models.base import ModelSettings

for _module in ("linear", "table", "python", "points", "foreign.kind", "shear.kind", "distances.kind"):
    import_module(f"{__package__}.{_module}")


def model_settings(table: Any, info: ValidationInfo) -> ModelSettings:
    """A ``[model]`` table, validated by its own kind."""
    if isinstance(table, ModelSettings):
        return table
    if not isinstance(table, dict):
        raise ValueError(f"expected a table, {{ key = value }}, not {table!r:.60}")
    if "kind" not in table:
        raise ValueError('say which kind it is, as in kind = "linear"')
    kind, kinds = str(table["kind"]), ModelSettings.kinds
    added = [] if kind in kinds else metadata.entry_points(group="covertrack.models")
    for entry in (each for each in added if each.name == kind):
        try:
            entry.load()
        except Exception as error:
            raise ValueError(f"the kind '{kind}' did not load from {entry.value}: {error!r}") from error
    if kind not in kinds:
        raise ValueError(f"unknown kind '{kind}'. {suggestion(kind, [*kinds, *(each.name for each in added)])}")
    return kinds[kind].model_validate(table, context=info.context)
