"""PolyChord: root.txt, or else the dead and live points with their birth contours."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from covertrack.tracker.readers.chains import nested
from covertrack.tracker.readers.chains.folder import Folder, bare, first_lines, side_text
from covertrack.tracker.readers.chains.output import ChainSource, Claim, OtherFormatError, Output

_POINTS = ("_dead-birth.txt", "_phys_live-birth.txt")
_FILE = re.compile(r"(.+?)(_dead-birth|_phys_live-birth|_equal_weights)?\.txt", re.IGNORECASE)
_ITS_NUMBER_FORMAT = re.compile(r"0\.\d{15}E[-+]\d{3}\s")


def claim(path: Path, folder: Folder) -> Claim:
    if match := _FILE.fullmatch(bare(path).name):
        root = match[1]
        points = folder.present(root, *_POINTS) if folder.present(root, _POINTS[0]) else []
        files = folder.present(root, ".txt") + points or folder.present(root, "_equal_weights.txt")
        marked = match[2] or folder.present(root, ".stats", _POINTS[0])
        if files and (marked or any(map(_ITS_NUMBER_FORMAT.match, first_lines(path, 1)))):
            return Claim(path.with_name(root), files)
    raise OtherFormatError("there is no .stats or _dead-birth.txt file of its root")


def load(source: ChainSource, names: Sequence[str] | None) -> Output:
    stats = source.beside(".stats")
    stated = nested.stated_evidence(stats, nested.POLYCHORD_EVIDENCE)
    running = bool(re.search(r"nlive:\s*[1-9]", side_text(stats)))
    points = [path for path in source.files if bare(path).name.endswith(_POINTS)]
    has_posterior = source.files[0] not in points
    if has_posterior and (not points or (stated and not running)):
        return replace(nested.posterior_file(source, source.files[0], names), evidence=stated, unfinished=running)
    parts = nested.dead_and_live(points, live_lacks=0)
    count = parts[0].layout.width - 2
    output = nested.weigh_points(source.root, nested.named_output(source, parts, range(count), names), count, count + 1)
    if stated and not running:
        return replace(output, evidence=stated)
    return replace(output, unfinished=output.unfinished or running)
