"""The report as a file."""

import base64
from datetime import UTC, datetime
from importlib import metadata, resources
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from covertrack.analysis.coverage.assessment import stored_runs
from covertrack.analysis.output.export import replacing
from covertrack.analysis.output.report.blocks import Section
from covertrack.analysis.output.report.findings import shift_blocks
from covertrack.analysis.output.report.sections import sections_of
from covertrack.analysis.runs.selection import experiments_of, file_stem, shifts_without_runs
from covertrack.analysis.stored_run import RunsLike
from covertrack.tracker.errors import InputError
from covertrack.tracker.filenames import file_name
from covertrack.tracker.store.connection import Store
from covertrack.tracker.store.opening import StoreLike, open_store
from covertrack.tracker.store.runs import RunLike


def report(
    runs: RunsLike,
    output: str | Path | None = None,
    *,
    title: str | None = None,
    store: StoreLike = None,
) -> Path:
    """Write one self-contained HTML file about an experiment or any runs, and return its path.

    Parameters
    ----------
    runs : the first is the one that the others are set against.
    output : a file that ends in .html, or a folder; by default EXPERIMENT-report.html.
    """
    stem, heading, sections = _contents(runs if isinstance(runs, RunLike) else list(runs), open_store(store))
    path = Path(output or ".")
    if path.is_dir():
        path /= f"{stem}-report.html"
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The report is an HTML file, so end the name {path} in .html.")
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters["data_url"] = _data_url
    template = environment.from_string((resources.files(__package__) / "report.html").read_text(encoding="utf-8"))
    page = template.render(
        title=title or heading,
        written=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        version=metadata.version("covertrack"),
        sections=sections,
    )
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8")
    return path


def _contents(runs: RunsLike, store: Store) -> tuple[str, str, list[Section]]:
    """How its file's name begins, its heading and its sections."""
    if alone := shifts_without_runs(store, runs):
        name = alone[0].finding.inputs["experiment"]
        return file_name(name), f"Shifts of {name}", [Section("shifts", "Shifts", shift_blocks((), alone))]
    found = stored_runs(runs, store)
    heading = f"Coverage of {found[0].title if len(found) == 1 else ', '.join(experiments_of(found))}"
    return file_stem(found), heading, sections_of(found)


def _data_url(content: bytes | str, media_type: str) -> str:
    encoded = base64.b64encode(content.encode() if isinstance(content, str) else content)
    return f"data:{media_type};base64,{encoded.decode()}"
