"""The formats, in the order in which a file is offered to them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from covertrack.tracker.errors import InputError
from covertrack.tracker.readers.chains import (
    arviz,
    bilby,
    cobaya,
    cosmosis,
    emcee,
    getdist,
    log_param,
    montepython,
    multinest,
    plain,
    polychord,
    stan,
    ultranest,
)
from covertrack.tracker.readers.chains.folder import Folder
from covertrack.tracker.readers.chains.output import ChainSource, Claim, OtherFormatError, Output


class ChainFormat(Protocol):
    """What each format's module provides."""

    def claim(self, path: Path, folder: Folder) -> Claim:
        """The run that a file belongs to, or else OtherFormatError with the reason."""

    def load(self, source: ChainSource, names: Sequence[str] | None) -> Output:
        """Describe a run's columns. `names` serve where its files have none."""


PLAIN, UNKNOWN = "plain", "unknown"
# Those that a file's own content marks come before those that are known by their side files.
FORMATS: dict[str, ChainFormat] = {
    "UltraNest": ultranest,
    "CosmoSIS": cosmosis,
    "Cobaya": cobaya,
    "Stan": stan,
    "bilby": bilby,
    "emcee": emcee,
    "ArviZ": arviz,
    "MontePython": montepython,
    "MultiNest": multinest,
    "PolyChord": polychord,
    "GetDist": getdist,
    PLAIN: plain,
}


def identify(path: Path, folder: Folder) -> ChainSource:
    """The run that a file belongs to, or an error that says why each format rejected it."""
    reasons = []
    for name, reader in FORMATS.items():
        try:
            claim = reader.claim(path, folder)
        except OtherFormatError as reason:
            reasons.append(f"  {name}: {reason}")
        else:
            return ChainSource(claim.root.name, name, claim.root, tuple(claim.files))
    if not path.stat().st_size:
        raise InputError(f"{path} is empty. Check that the sampler ran.")
    raise InputError("\n".join([f"{path} is not a chain in a known format.", *reasons]))


def load(source: ChainSource, names: Sequence[str] | None) -> Output:
    """Describe a run's columns. A file of no known format raises its reasons here."""
    if source.format == UNKNOWN:
        if source.files[0].is_dir():
            raise InputError(f"{source.root} holds no chain. Check that the sampler ran.")
        source = identify(source.files[0], Folder(source.files[0].parent))
    if source.format == "GetDist" and getdist.is_plain_table(source, names):
        return plain.load(source, names)
    output = FORMATS[source.format].load(source, names)
    settings = log_param.above(source.root)
    return log_param.cooled(output, settings) if settings else output
