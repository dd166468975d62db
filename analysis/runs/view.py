"""A run's recorded settings, whose keys are dotted."""

from typing import Any

from covertrack.tracker.records.runs import Run


def settings_under(run: Run, table: str) -> dict[str, Any]:
    """One table of a run's settings, under the rest of each dotted key."""
    prefix = f"{table}."
    return {key.removeprefix(prefix): value for key, value in run.settings.items() if key.startswith(prefix)}
