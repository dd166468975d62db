"""The report as a file."""

import base64
from datetime import UTC, datetime
from importlib import metadata, resources
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from covertrack.analysis.coverage.assessment import stored_runs
from covertrack.analysis.output.export import replacing
from covertrack.analysis.output.report.sections import sections_of
from covertrack.analysis.runs.selection import experiments_of, file_stem
from covertrack.analysis.stored_run import RunsLike
from covertrack.tracker.errors import InputError
from covertrack.tracker.store.opening import StoreLike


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
    found = stored_runs(runs, store)
    path = Path(output or ".")
    if path.is_dir():
        path /= f"{file_stem(found)}-report.html"
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The report is an HTML file, so end the name {path} in .html.")
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters["data_url"] = _data_url
    template = environment.from_string((resources.files(__package__) / "report.html").read_text(encoding="utf-8"))
    page = template.render(
        title=title or f"Coverage of {found[0].title if len(found) == 1 else ', '.join(experiments_of(found))}",
        written=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        version=metadata.version("covertrack"),
        sections=sections_of(found),
    )
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8")
    return path


def _data_url(content: bytes | str, media_type: str) -> str:
    encoded = base64.b64encode(content.encode() if isinstance(content, str) else content)
    return f"data:{media_type};base64,{encoded.decode()}"
