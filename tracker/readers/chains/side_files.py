"""The files beside a run's samples that change how they are read."""

from covertrack.tracker.digests import digest
from covertrack.tracker.errors import InputError
from covertrack.tracker.readers.chains import log_param, montepython
from covertrack.tracker.readers.chains.folder import side_text
from covertrack.tracker.readers.chains.output import ChainSource

_COLUMNS = (".paramnames", ".ranges")
# What follows the root in the name of each file that the format's `load` reads.
_ENDINGS = {
    "Cobaya": (".updated.yaml", "/updated.yaml", ".input.yaml", ".logZ", "/logZ"),
    "GetDist": (*_COLUMNS, ".properties.ini"),
    "MontePython": ("/log.param",),
    "MultiNest": (*_COLUMNS, "params.json", "/params.json", "stats.dat", "/stats.dat"),
    "PolyChord": (*_COLUMNS, ".stats"),
    "UltraNest": ("/info/results.json",),
}


def side_digest(source: ChainSource) -> str:
    """A fingerprint of a run's side files, whatever its root. Empty if one cannot be read, as the run then cannot."""
    paths = [source.beside(ending) for ending in _ENDINGS.get(source.format, ())]
    if source.format == "MontePython":
        paths.append(montepython.names_file(source))
    try:
        if settings := log_param.above(source.root):
            paths.append(settings)
        return digest([side_text(path) for path in paths])
    except InputError:
        return ""
