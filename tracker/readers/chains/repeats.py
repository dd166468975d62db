"""Outputs that repeat a run, and must not count as another mock."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from covertrack.tracker.errors import InputError
from covertrack.tracker.readers.chains import cosmosis
from covertrack.tracker.readers.chains.log_param import NESTED_FOLDERS
from covertrack.tracker.readers.chains.montepython import MODE_FOLDER
from covertrack.tracker.readers.chains.output import ChainSource

_INNER_FOLDER = re.compile(rf"clusters|.*polychord_raw|{'|'.join(NESTED_FOLDERS)}")
_BILBYS_SAMPLERS = re.compile(r"(pm|ultra|emcee|zeus|kombine|ptemcee|cpnest|dnest4)_(?P<label>.+)|(?P<own>.+)_nessai")
# Cobaya's root.post.NAME, and CosmoMC's root_post_NAME.
_POST_PROCESSED = re.compile(r"(?P<root>.+)(\.post\.[^/]*|_post(_[^/]*)?)")


def without_parts(sources: Sequence[ChainSource], runs: Sequence[ChainSource]) -> list[ChainSource]:
    """Drop what belongs to one of the `runs`: its clusters, its modes, its raw files and its earlier stages."""
    roots, homes = {run.root for run in runs}, {run.files[0].parent for run in runs}

    def is_inner(folder: Path) -> bool:
        if MODE_FOLDER.fullmatch(folder.name):
            return any(folder.with_name(name) in homes for name in NESTED_FOLDERS)
        if folder.parent not in homes:
            return False
        if sampler := _BILBYS_SAMPLERS.fullmatch(folder.name):
            return folder.with_name(f"{sampler['label'] or sampler['own']}_result") in roots
        if folder.name.endswith("_clusters") and folder.name != "_clusters":
            return folder.with_name(folder.name.removesuffix("_clusters")) in roots
        return bool(_INNER_FOLDER.fullmatch(folder.name))

    def is_part(source: ChainSource) -> bool:
        stage = cosmosis.STAGE.fullmatch(str(source.root)) if source.format == "CosmoSIS" else None
        first = source.files[0]
        return bool(stage and Path(stage["root"]) in roots) or any(map(inner.__getitem__, [first, *first.parents[:3]]))

    inner = {path: is_inner(path) for path in {each for s in sources for each in (s.files[0], *s.files[0].parents[:3])}}
    return [source for source in sources if not is_part(source)]


def check_not_post_processed(sources: Sequence[ChainSource]) -> None:
    """Refuse a run beside its reweighted copy: they are two posteriors of one mock."""
    known = {str(path) for source in sources for path in (source.root, *source.files)}
    for source in sources:
        named = _POST_PROCESSED.fullmatch(str(source.root))
        original = named and named["root"]
        if source.format == "CosmoSIS":
            with suppress(InputError):
                original = str(cosmosis.parent_of(source.files[0]))
        if original in known:
            raise InputError(
                f"{source.root} is {original} after post-processing, so one mock would count twice. "
                "Name one kind only, with a pattern such as '*.post.*.txt' or 'mock_*[0-9].updated.yaml'."
            )
