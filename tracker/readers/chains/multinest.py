"""MultiNest: files under a bare prefix such as `1-`."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from covertrack.tracker.errors import InputError
from covertrack.tracker.readers.chains import nested
from covertrack.tracker.readers.chains.folder import Folder, bare, first_lines, side_text
from covertrack.tracker.readers.chains.output import ChainSource, Claim, OtherFormatError, Output, read_columns
from covertrack.tracker.readers.chains.rows import text_parts

_WITH_BIRTHS = ("dead-birth.txt", "phys_live-birth.txt")
_WITHOUT_BIRTHS = ("ev.dat", "phys_live.points")
_EQUAL_WEIGHTS = "post_equal_weights.dat"
_ENDINGS = (*_WITH_BIRTHS, *_WITHOUT_BIRTHS, _EQUAL_WEIGHTS, ".txt")
_FILE = re.compile(f"(.*?)({'|'.join(map(re.escape, _ENDINGS))})", re.IGNORECASE)
_ITS_NUMBER_FORMAT = re.compile(r"0\.\d{18}(E[-+]\d\d|[-+]\d{3})\s")


def claim(path: Path, folder: Folder) -> Claim:
    if match := _FILE.fullmatch(bare(path).name):
        root = match[1]
        pairs = [folder.present(root, *endings) for endings in (_WITH_BIRTHS, _WITHOUT_BIRTHS)]
        points = next((pair for pair in pairs if len(pair) == 2), [])
        files = folder.present(root, ".txt") + points or folder.present(root, _EQUAL_WEIGHTS)
        if files and (
            folder.present(root, "stats.dat", "ev.dat", _EQUAL_WEIGHTS)
            # Its points end with the number of their mode; PolyChord's files of the same name do not.
            or any(line.split()[-1].isdigit() for file in points for line in first_lines(file, 1))
            or any(map(_ITS_NUMBER_FORMAT.match, first_lines(path, 1)))
        ):
            return Claim(folder.path / root, files)
    raise OtherFormatError("there is no stats.dat, ev.dat or dead-birth.txt file with its prefix")


def _listed_names(path: Path) -> list[str]:
    """The names that PyMultiNest's users keep in params.json."""
    try:
        return [str(name) for name in json.loads(side_text(path) or "[]")]
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{path} is not a JSON list of names ({error}). Mend it, or remove it.") from error


def _from_points(source: ChainSource, files: Sequence[Path], names: Sequence[str] | None) -> Output:
    parts = nested.dead_and_live(files, live_lacks=1)
    has_births = bare(files[0]).name.endswith(_WITH_BIRTHS)
    count = parts[0].layout.width - 3 - has_births
    output = nested.named_output(source, parts, range(count), names)
    return nested.weigh_points(source.root, output, count, count + 1 if has_births else None)


def load(source: ChainSource, names: Sequence[str] | None) -> Output:
    first = source.files[0]
    prefix = "/" if source.root == first.parent else ""
    names = _listed_names(source.beside(f"{prefix}params.json")) or names
    stated = nested.stated_evidence(source.beside(f"{prefix}stats.dat"), nested.MULTINEST_EVIDENCE)
    if bare(first).name.endswith(_EQUAL_WEIGHTS):
        parts = text_parts([first], [])
        count = parts[0].layout.width - 1
        output = nested.named_output(source, parts, range(count), names)
        return replace(output, log_likelihood={count: 1.0}, evidence=stated)
    if len(source.files) == 1:
        return replace(nested.posterior_file(source, first, names), evidence=stated)
    points = _from_points(source, source.files[-2:], names)
    if len(source.files) == 2:
        return points if points.unfinished else replace(points, evidence=stated or points.evidence)
    # The posterior file weighs separate modes rightly, but lags behind the points until the run ends.
    posterior = nested.posterior_file(source, first, names)
    best = max(read_columns(part, list(points.log_likelihood)).max(initial=-1e300) for part in points.parts)
    best_written = -0.5 * read_columns(posterior.parts[0], [1]).min(initial=1e300)
    if best > best_written + 1e-6 * (1 + abs(best)):
        return replace(points, unfinished=True)
    return replace(posterior, evidence=stated or points.evidence, unfinished=points.unfinished)
