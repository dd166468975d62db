"""Cobaya: root.N.txt with the names in line 1, and root.updated.yaml."""

import glob
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from covertrack.tracker.errors import InputError
from covertrack.tracker.readers.chains.cobaya_priors import limits_of, mapping, number, recorded_prior
from covertrack.tracker.readers.chains.folder import NUMBERED, Folder, bare, first_lines, root_of, side_text
from covertrack.tracker.readers.chains.nested import evidence_from
from covertrack.tracker.readers.chains.output import (
    ChainSource,
    Claim,
    Order,
    OtherFormatError,
    Output,
    at_unit_temperature,
)
from covertrack.tracker.readers.chains.rows import check_header, text_parts
from covertrack.tracker.readers.chains.summed_evidence import post_processed_evidence
from covertrack.tracker.records.posterior import Evidence

_HEADER = re.compile(r"#\s*weight\s+minuslogpost\s", re.IGNORECASE)


def _header(path: Path) -> list[str]:
    return next((line[1:].split() for line in first_lines(path, 5) if _HEADER.match(line)), [])


def claim(path: Path, folder: Folder) -> Claim:
    match = NUMBERED.fullmatch(path.name)
    has_settings = match and folder.present(match["root"], ".updated.yaml")
    if bare(path).suffix.lower() == ".txt" and (_header(path) or (has_settings and not first_lines(path, 1))):
        # Early versions numbered their files root_N.txt.
        if match and (match["mark"] == "." or has_settings):
            return Claim(path.with_name(match["root"]), folder.numbered(match["root"], match["mark"], ".txt"))
        # With a folder for its output, Cobaya writes 1.txt and updated.yaml.
        if root_of(path).name.isdigit() and folder.present("updated.yaml", ""):
            return Claim(folder.path, folder.numbered("", "", ".txt"))
        return Claim(root_of(path), [path])
    raise OtherFormatError("its first line does not start '# weight minuslogpost'")


def _settings(path: Path) -> dict[str, Any]:
    """A YAML file as plain strings, lists and mappings. The base loader gives no tag any meaning."""
    try:
        return mapping(yaml.load(side_text(path), getattr(yaml, "CBaseLoader", yaml.BaseLoader)))
    except (yaml.YAMLError, RecursionError) as error:
        reason = " ".join(str(error).split())
        raise InputError(f"{path} is not valid YAML ({reason}). Restore the file, or remove it.") from error


def _order(settings: dict[str, Any], source: ChainSource) -> Order:
    name, options = next(iter(mapping(settings.get("sampler")).items()), ("mcmc", None))
    kind = str(mapping(options).get("sampler_type", name.rpartition(".")[2])).lower()
    if kind in ("uncorrelated", "evaluate", "minimize"):
        raise InputError(f"{source.root} is from Cobaya's {name} sampler, which draws no posterior samples.")
    if kind not in ("mcmc", "nested", "polychord"):
        raise InputError(
            f"{source.root} is from a sampler, {name}, that covertrack does not know. Under that name in its "
            ".updated.yaml, say 'sampler_type: mcmc' for a Markov chain or 'sampler_type: nested' for weighted points."
        )
    return Order.MARKOV if kind == "mcmc" else Order.NESTED


def _history(source: ChainSource, in_folder: bool) -> dict[str, Any]:
    """The settings, with the sampler and the post-processing, which a post-processed chain keeps only as its input."""
    settings = _settings(source.beside("/updated.yaml" if in_folder else ".updated.yaml"))
    original, mark, _ = source.root.name.partition(".post.")
    if "sampler" in settings or not (mark or source.root.name.startswith("post.")):
        return settings
    earlier = _settings(source.beside(".input.yaml")) or _settings(source.root.with_name(f"{original}.updated.yaml"))
    return {"sampler": earlier.get("sampler"), "post": earlier.get("post")} | settings


def _check_whole(source: ChainSource) -> None:
    folder = source.files[0].parent
    if folder.name.endswith("clusters") and any(folder.parent.glob(f"{glob.escape(folder.name[:-8])}polychord_raw")):
        raise InputError(f"{folder} holds the separate clusters of a PolyChord run. Name the run in the folder above.")


def _described(source: ChainSource) -> tuple[Output, dict[str, Any]]:
    """The output, with ln Z as Cobaya states it, and its settings."""
    notes: list[str] = []
    parts = text_parts(source.files, notes)
    header = check_header(parts, [_header(path) for path in source.files])
    in_folder = source.root == source.files[0].parent
    settings = _history(source, in_folder)
    parameters = {name: mapping(item) for name, item in mapping(settings.get("params")).items()}
    if not parameters:
        notes.append("There is no .updated.yaml, so prior limits, derived flags and temperature are unknown.")
    sampled = {name for name, item in parameters.items() if "prior" in item}
    stated = _settings(source.beside("/logZ" if in_folder else ".logZ"))
    output = Output(
        parts,
        header[2:],
        range(2, len(header)),
        Order.NESTED if stated else _order(settings, source),
        weight=[0],
        log_likelihood={header.index("chi2"): -0.5} if "chi2" in header else {},
        log_posterior={1: -1.0},
        burn_removed=bool(number(mapping(settings.get("post")).get("skip"))),
        bounds={name: limits_of(item) for name, item in parameters.items()},
        derived=[
            name
            for name in header[2:]
            if (name not in sampled if sampled else name.startswith(("chi2", "minuslogprior")))
        ],
        prior=recorded_prior(settings, header),
        evidence=evidence_from(stated.get("logZ"), stated.get("logZstd"), "Cobaya's .logZ file"),
        notes=notes,
    )
    return output, settings


def _inherited(output: Output, post: dict[str, Any], source: ChainSource) -> Evidence | None:
    """The ln Z of a post-processed nested run, if the original is beside it."""
    root = source.root.with_name(source.root.name.rpartition(".post.")[0] or source.root.name)
    original = ChainSource(root.name, source.format, root, (Path(f"{root}.1.txt"),))
    if (
        output.order is not Order.NESTED
        or not post
        or post.keys() & {"skip", "thin"}
        or not original.files[0].is_file()
    ):
        return None
    return post_processed_evidence(_described(original)[0], output, list(output.prior.tables))


def load(source: ChainSource, names: Sequence[str] | None) -> Output:
    _check_whole(source)
    output, settings = _described(source)
    prior = output.prior
    if prior.obstacle:
        notes = [f"{prior.obstacle}, so its ln Z is left out."] * bool(output.evidence)
        output = replace(output, evidence=None, notes=[*output.notes, *notes])
    elif evidence := output.evidence or _inherited(output, mapping(settings.get("post")), source):
        output = (
            replace(output, prior=replace(prior, uncut_evidence=evidence), evidence=None)
            if prior.cuts
            else replace(output, evidence=evidence)
        )
    # Cobaya cools a chain when it post-processes it.
    options = mapping(next(iter(mapping(settings.get("sampler")).values()), None))
    return at_unit_temperature(output, 1 if "post" in settings else number(options.get("temperature")))
