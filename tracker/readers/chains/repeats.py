"""Outputs that repeat a run, and must not count as another mock."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from covertrack.tracker.errors import InputError
from covertrack.tracker.readers.chains import cosmosis
from covertrack.tracker.readers.chains.cosmosis_parent import parent_of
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

    places = [(source.files[0], *source.files[0].parents[:3]) for source in sources]
    inner = set(filter(is_inner, {path for paths in places for path in paths}))
    return _last_stages([source for source, paths in zip(sources, places, strict=True) if inner.isdisjoint(paths)])


def _last_stages(sources: Sequence[ChainSource]) -> list[ChainSource]:
    """Of the samplers that CosmoSIS ran in turn, the last that drew a posterior."""
    stages = defaultdict(set)
    for source in sources:
        if source.format == "CosmoSIS":
            named = cosmosis.STAGE.fullmatch(str(source.root))
            stages[named["root"] if named else str(source.root)].add(source)
    dropped = set[ChainSource]()
    for root, group in stages.items():
        if len(group) > 1 and any(str(each.root) == root for each in group):
            ranks = {each: (cosmosis.has_posterior(each.files[0]), str(each.root) == root, each.root) for each in group}
            dropped |= group - {max(group, key=ranks.__getitem__)}
    return [source for source in sources if source not in dropped]


def check_not_post_processed(sources: Sequence[ChainSource]) -> None:
    """Refuse a run beside its reweighted copy: they are two posteriors of one mock."""
    known = {str(path) for source in sources for path in (source.root, *source.files)}
    for source in sources:
        named = _POST_PROCESSED.fullmatch(str(source.root))
        original = named and named["root"]
        if source.format == "CosmoSIS":
            with suppress(InputError):
                original = str(parent_of(source.files[0]))
        if original in known:
            raise InputError(
                f"{source.root} is {original} after post-processing, so one mock would count twice. "
                "Name one kind only, with a pattern such as '*.post.*.txt' or 'mock_*[0-9].updated.yaml'."
            )
