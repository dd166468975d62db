"""CosmoSIS: `section--name` columns, then the sampler's own, with settings in comments above and below."""

import mmap
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from covertrack.tracker.errors import InputError
from covertrack.tracker.readers.chains.folder import NUMBERED, Folder, first_lines
from covertrack.tracker.readers.chains.nested import evidence_from
from covertrack.tracker.readers.chains.output import (
    Bounds,
    ChainSource,
    Claim,
    Order,
    OtherFormatError,
    Output,
    Terms,
)
from covertrack.tracker.readers.chains.rows import check_header, text_parts
from covertrack.tracker.readers.text import numbered_lines, reading, to_number

_NAMES = re.compile(r"#\s*[^\s,;#]+--[^\s,;]+[\s,;]")
_SETTING = re.compile(r"(?m)^#(\w+)=([^#\r\n]*)")
_FIELD = re.compile(r'[^\s,;"]+')
_MOST_HEADER_LINES = 50_000
_FOOTER_BYTES = 4096

_WEIGHTS = ("weight", "old_weight")
_LOG_WEIGHTS = ("log_weight", "old_log_weight")
_SAMPLER_COLUMNS = {*_WEIGHTS, *_LOG_WEIGHTS, "prior", "like", "post", "old_like", "old_post"}
_ONE_FILE_A_PROCESS = {"metropolis", "cobaya", "pymc", "nuts"}
_ENSEMBLES = {"emcee", "zeus", "kombine"}
_NESTED = {"multinest", "polychord", "nautilus", "dynesty", "ultranest"}
_GRIDS = {"grid", "snake"}
_INDEPENDENT = {*_GRIDS, "apriori", "pmc", "poco", "pocomc", "abc"}
_NO_POSTERIOR = {"fisher", "gridmax", "list", "maxlike", "minuit", "pmaxlike", "star", "test"}


@dataclass(frozen=True)
class _Header:
    """`ini` holds the embedded files by name (PARAMS, VALUES, PRIORS), then by `section--key`."""

    columns: tuple[str, ...]
    settings: dict[str, str]
    ini: dict[str, dict[str, str]]
    first_row: int


def _read_header(path: Path) -> _Header:
    columns: tuple[str, ...] = ()
    comments, first_row = [], 1
    for number, line in islice(numbered_lines(path), _MOST_HEADER_LINES):
        if not columns:
            columns = tuple(_FIELD.findall(line.strip()[1:])) if _NAMES.match(line.lstrip()) else ()
        elif line.startswith("#"):
            comments.append(line)
        # A comment can wrap onto a line without #, so only a full row ends the header.
        elif len(row := _FIELD.findall(line)) >= len(columns) and to_number(row[0]) is not None:
            break
        if line.startswith("#"):
            first_row = number + 1
    settings = {key: value.strip() for key, value in _SETTING.findall("".join(comments))}
    return _Header(columns, settings, _embedded_ini(comments), first_row)


def _embedded_ini(comments: Sequence[str]) -> dict[str, dict[str, str]]:
    files: dict[str, dict[str, str]] = {}
    entries: dict[str, str] = {}
    section = ""
    for line in (comment[2:].strip() for comment in comments if comment.startswith("##")):
        if line.startswith("START_OF_"):
            entries = files.setdefault(line.split("_")[2], {})
        elif line.startswith("["):
            section = line.strip("[]")
        elif "=" in line:
            key, _, value = line.partition("=")
            entries[f"{section}--{key.strip()}".lower()] = value.split(";")[0].split("#")[0].strip()
    return files


def _run_signature(path: Path) -> object:
    """What the files of one parallel run share. A serial run, which wrote the name it was given, is alone."""
    try:
        header = _read_header(path)
    except InputError:
        return path
    given = Path(header.ini.get("PARAMS", {}).get("output--filename", "")).name.removesuffix(".txt")
    return path if given == path.stem else (header.columns, header.settings.get("sampler"), given)


def claim(path: Path, folder: Folder) -> Claim:
    lines = first_lines(path, 5)
    if not any(_NAMES.match(line) for line in lines):
        raise OtherFormatError("its first line does not start '#section--name'")
    match = NUMBERED.fullmatch(path.name)
    if match and match["mark"] == "_" and _read_header(path).settings.get("sampler") in _ONE_FILE_A_PROCESS:
        files = folder.same_run(match, _run_signature)
        if len(files) > 1:
            return Claim(path.with_name(match["root"]), files)
    return Claim(path.with_suffix(""), [path])


def _bounds(header: _Header) -> Bounds:
    """The ranges in the values file, narrowed by uniform priors."""
    bounds = {}
    for name in header.columns:
        values = [to_number(word) for word in header.ini.get("VALUES", {}).get(name.lower(), "").split()]
        if len(values) == 3 and values[0] is not None and values[2] is not None:
            low, high = values[0], values[2]
            kind, *words = header.ini.get("PRIORS", {}).get(name.lower(), "").split() or [""]
            prior = [value for value in map(to_number, words) if value is not None]
            if kind.lower().startswith("uni") and len(prior) == 2:
                low, high = max(low, prior[0]), min(high, prior[1])
            bounds[name] = (low, high)
    return bounds


def _footer(path: Path, counted: bool) -> tuple[dict[str, str], int, bool]:
    """The closing settings, the byte where the rows they describe stop, and whether more rows follow.

    Some samplers write all their points again and again, each time closed by `#nsample`.
    """
    with reading(path), path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
        start = max(len(text) - _FOOTER_BYTES, 0)
        mark = text.rfind(b"\n#nsample=", 0 if counted else start) + 1
        start = min(start, mark) if mark else start
        footer = text[start : start + _FOOTER_BYTES].decode(errors="replace")
        stop = mark if counted and mark else len(text)
        rows_follow = bool(re.search(rb"(?m)^[-\d]", text[stop : stop + _FOOTER_BYTES]))
    whole_lines = footer[: footer.rfind("\n") + 1]
    return {key: value.strip() for key, value in _SETTING.findall(whole_lines)}, stop, rows_follow


def _densities(own: dict[str, int], sampler: str) -> tuple[Terms, Terms]:
    """ln L and ln posterior. Old versions wrote only `like`, which held the posterior."""
    if "post" not in own:
        like = {own["like"]: 1.0} if "like" in own else {}
        return (like, {}) if sampler in _NESTED else ({}, like)
    posterior = {own["post"]: 1.0}
    # Importance sampling carries over the old run's `like` and `prior`.
    if sampler == "importance" or not own.keys() & {"like", "prior"}:
        return {}, posterior
    return {own["like"]: 1.0} if "like" in own else {own["post"]: 1.0, own["prior"]: -1.0}, posterior


def _weigh(output: Output, header: _Header, sampler: str) -> Output:
    """Add what the sampler's own columns mean. A repeated weight column is a further factor."""
    lowered = [name.lower() for name in header.columns]
    log_likelihood, log_posterior = _densities({name: i for i, name in enumerate(lowered)}, sampler)
    weight = [index for index, name in enumerate(lowered) if name in _WEIGHTS]
    log_weight = {index: 1.0 for index, name in enumerate(lowered) if name in _LOG_WEIGHTS}
    n_factors = len(weight) + len(log_weight)
    notes = [f"The weight is the product of {n_factors} columns' factors."] if n_factors > 1 else []
    if sampler in _GRIDS:
        log_weight = dict(log_posterior)
    elif sampler == "apriori":
        log_weight = dict(log_likelihood or log_posterior)
    nested = sampler in _NESTED or n_factors > 1 or (not sampler and n_factors > 0)
    return replace(
        output,
        order=Order.NESTED if nested else Order.INDEPENDENT if sampler in _INDEPENDENT else Order.MARKOV,
        weight=weight,
        log_weight=log_weight,
        log_likelihood=log_likelihood,
        log_posterior=log_posterior,
        notes=[*output.notes, *notes],
    )


def _count(settings: dict[str, str], key: str) -> int | None:
    return int(settings[key]) if re.fullmatch(r"[1-9]\d{0,17}", settings.get(key, "")) else None


def load(source: ChainSource, names: Sequence[str] | None) -> Output:
    headers = [_read_header(path) for path in source.files]
    header, path = headers[0], source.files[0]
    sampler = header.settings.get("sampler", "").lower()
    if sampler in _NO_POSTERIOR:
        raise InputError(f"{path} is from CosmoSIS's {sampler} sampler, which draws no posterior samples.")
    notes: list[str] = []
    parts = text_parts(source.files, notes, [each.first_row for each in headers])
    check_header(parts, [each.columns for each in headers])
    counted = sampler in ("multinest", "polychord", "pmc")
    footer, stop, rows_follow = _footer(parts[0].layout.path, counted)
    columns = [index for index, name in enumerate(header.columns) if name.lower() not in _SAMPLER_COLUMNS]
    parameters = [header.columns[index] for index in columns]
    n_varied = _count(header.settings, "n_varied")
    error = footer.get("log_z_error", footer.get("log_z_err"))
    output = Output(
        [replace(parts[0], stop=stop), *parts[1:]],
        parameters,
        columns,
        Order.MARKOV,
        walkers=(sampler in _ENSEMBLES and _count(header.settings, "walkers")) or 1,
        last_rows=_count(footer, "nsample") if counted else None,
        bounds=_bounds(header),
        derived=parameters[n_varied:] if n_varied else [name for name in parameters if name.isupper()],
        evidence=evidence_from(footer.get("log_z"), error, f"#log_z from CosmoSIS's {sampler} sampler"),
        unfinished=rows_follow or (sampler in _NESTED and ("log_z" not in footer or footer.get("complete") == "0")),
        notes=notes,
    )
    return _weigh(output, header, sampler)
