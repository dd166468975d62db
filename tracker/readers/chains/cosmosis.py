"""CosmoSIS: `section--name` columns, then the sampler's own, with settings in comments above and below."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from covertrack.tracker.errors import InputError
from covertrack.tracker.readers.chains.cosmosis_header import (
    NAMES,
    Footer,
    Header,
    count_in,
    priors_of,
    read_footer,
    read_header,
)
from covertrack.tracker.readers.chains.cosmosis_parent import order_from_rows, parent_of
from covertrack.tracker.readers.chains.folder import NUMBERED, Folder, alike, first_lines, root_of
from covertrack.tracker.readers.chains.nested import evidence_from
from covertrack.tracker.readers.chains.output import (
    ChainSource,
    Claim,
    Order,
    OtherFormatError,
    Output,
    Terms,
    read_columns,
)
from covertrack.tracker.readers.chains.rows import check_header, text_parts
from covertrack.tracker.readers.chains.summed_evidence import (
    even_evidence,
    log_weights_of,
    mean_evidence,
    reweighted_evidence,
)
from covertrack.tracker.records.posterior import Evidence, RecordedPrior

_WEIGHTS = ("weight", "old_weight")
_LOG_WEIGHTS = ("log_weight", "old_log_weight")
_SAMPLER_COLUMNS = (*_WEIGHTS, *_LOG_WEIGHTS, "prior", "like", "post", "old_like", "old_post", "component", "distance")
_ONE_FILE_A_PROCESS = {"metropolis", "cobaya", "pymc", "nuts"}
_ENSEMBLES = {"emcee", "zeus", "kombine"}
_ORDERS = {
    **dict.fromkeys((*_ONE_FILE_A_PROCESS, *_ENSEMBLES), Order.MARKOV),
    **dict.fromkeys(("multinest", "polychord", "nautilus", "dynesty", "ultranest"), Order.NESTED),
    **dict.fromkeys(("latinhypercube", "apriori", "pmc", "poco", "pocomc", "abc"), Order.INDEPENDENT),
    **dict.fromkeys(("grid", "snake"), Order.GRID),
}
_EVENLY_SPREAD = {"grid", "snake", "latinhypercube"}
_COUNTED = {"multinest", "polychord", "nautilus", "dynesty", "pmc"}
# The line of the footer without which a sampler's rows so far are no posterior.
_LAST_WORDS = {"pmc": "nsample", "snake": "complete", "poco": "log_z", "pocomc": "log_z"}
_NO_POSTERIOR = {"cosmopower", "fisher", "gridmax", "list", "maxlike", "minuit", "pmaxlike", "star", "test"}
# Samplers that ran before the last one add their name to its root, and so does PolyChord's boosted copy.
STAGE = re.compile(rf"(?P<root>.+)(\.({'|'.join([*_ORDERS, *_NO_POSTERIOR])})(\.\d+)?|_boosted)")


def _run_signature(path: Path) -> object:
    """What the files of one parallel run share. A serial run, which wrote the name it was given, is alone."""
    try:
        header = read_header(path)
    except InputError:
        return path
    given = Path(header.ini.get("PARAMS", {}).get("output--filename", "")).name.removesuffix(".txt")
    return path if given == root_of(path).name else (header.columns, header.sampler, given)


def claim(path: Path, folder: Folder) -> Claim:
    if not any(NAMES.match(line) for line in first_lines(path, 5)):
        raise OtherFormatError("its first line does not start '#section--name'")
    match = NUMBERED.fullmatch(path.name)
    if match and match["mark"] == "_" and read_header(path).sampler in _ONE_FILE_A_PROCESS:
        key = (match["root"], "_", match["suffix"])
        files = folder.grouped(path, key, lambda: alike(folder.numbered(*key), _run_signature))
        if len(files) > 1:
            return Claim(path.with_name(match["root"]), files)
    return Claim(root_of(path), [path])


def has_posterior(path: Path) -> bool:
    return read_header(path).sampler not in _NO_POSTERIOR


def _densities(header: Header) -> tuple[Terms, Terms]:
    """ln L and ln posterior. Old versions wrote only `like`, which held the posterior."""
    like, post, prior = ({place: 1.0 for place in header.places(name)[-1:]} for name in ("like", "post", "prior"))
    if not post:
        return (like, {}) if _ORDERS.get(header.sampler) is Order.NESTED else ({}, like)
    if header.sampler != "importance":
        return like or (post | dict.fromkeys(prior, -1.0) if prior else {}), post
    # The parent's `like` and `prior` are carried over. Newer versions add their own prior after the weight.
    priors = header.places("prior")
    if not priors or priors[-1] < max(header.places("log_weight"), default=0):
        return {}, post
    if header.is_true("add_to_likelihood"):
        return post | dict.fromkeys(priors, -1.0) if len(priors) == 2 else {}, post
    return post | {priors[-1]: -1.0}, post


def _parameter_columns(header: Header) -> list[int]:
    """Importance sampling writes a derived parameter anew, and then its parent's value in lower case."""
    first = {name.lower(): index for index, name in reversed(list(enumerate(header.columns)))}
    return sorted(index for name, index in first.items() if name not in _SAMPLER_COLUMNS)


def _with_prior(output: Output, header: Header) -> Output:
    bounds, tables, tabulated = priors_of(header)
    if header.is_true("add_to_likelihood"):
        # Its `post` holds both pipelines' priors, and its header only the second's.
        carried = any(name.islower() for name in output.derived)
        prior = RecordedPrior(
            obstacle="Its parent's prior is not on record" if carried or not output.log_likelihood else ""
        )
        if any("uniform" not in table for table in tables.values()):
            note = "With add_to_likelihood, CosmoSIS multiplies by the priors file too. Check that none counts twice."
            output = replace(output, notes=[*output.notes, note])
    elif tabulated:
        prior = RecordedPrior(tables, obstacle=f"The tabulated prior of {tabulated[0]} is not normalised")
    elif header.places("post") and not header.places("prior", "like"):
        prior = RecordedPrior(tables, obstacle="It does not say whether its `post` holds a normalised prior")
    else:
        prior = RecordedPrior(tables, in_density=bool(header.places("post") and bounds))
    return replace(output, bounds=bounds, prior=prior)


def _planned_rows(header: Header) -> int | None:
    def count(key: str) -> int:
        return count_in(header.settings, key) or 0

    if header.sampler == "grid":
        return int(count("nsample_dimension") ** min(count("n_varied"), 64))
    return count("nsample") if header.sampler in ("latinhypercube", "apriori") else None


def _drawn_by(output: Output, header: Header, footer: Footer) -> Output:
    """With what the sampler that chose the points says of their order and number."""
    sampler, closing = header.sampler, footer.settings
    last_word = "log_z" if _ORDERS[sampler] is Order.NESTED else _LAST_WORDS.get(sampler)
    planned = None if closing.get("complete") == "1" else _planned_rows(header)
    if sampler == "grid" and not planned:
        last_word = "complete"
    is_tuned = header.is_true("save_during_tuning") and count_in(header.settings, "tuning_frequency")
    stopped = last_word and (last_word not in closing or closing.get("complete") == "0")
    return replace(
        output,
        order=_ORDERS[sampler],
        walkers=(sampler in _ENSEMBLES and count_in(header.settings, "walkers")) or 1,
        last_rows=count_in(closing, "nsample") if sampler in _COUNTED else None,
        planned_rows=planned,
        warm_up=[count_in(header.settings, "tuning_end") or 0] * len(output.parts) if is_tuned else (),
        unfinished=bool(footer.rows_follow or stopped),
        notes=[*output.notes, *[f"It lacks the line #{last_word} that ends a run."] * bool(stopped)],
    )


def _reweighted(output: Output, header: Header, footer: Footer, path: Path) -> Output:
    """Importance sampling keeps its parent's rows and columns of weights, but not the weights that it implied."""
    origin = parent_of(path) or path
    theirs = read_header(origin)
    if theirs.sampler != "importance":
        output = _known(output, theirs, origin)
    elif len(header.places(*_WEIGHTS, *_LOG_WEIGHTS)) > max(len(header.places("old_post")), 1):
        output = replace(output, order=Order.NESTED)
    else:
        output = replace(output, order=order_from_rows(output, header, path))
    own = dict.fromkeys(header.places("old_post", "old_like")[:1], 1.0)
    if theirs.sampler == "apriori":
        own |= dict.fromkeys(header.places("prior")[:1], -1.0)
    elif output.order is not Order.GRID and theirs.sampler not in _EVENLY_SPREAD:
        own = {}
    output = replace(output, log_weight={**output.log_weight, **own})
    if footer.settings.get("complete") == "1" or output.order is Order.MARKOV:
        return output
    if origin != path:
        (whole,) = text_parts([origin], [], [theirs.first_row])
        return replace(output, planned_rows=len(read_columns(whole, [0])))
    # Every version that writes its own prior also marks the end.
    return replace(output, unfinished=bool(output.log_likelihood))


def _stated(footer: Footer, sampler: str) -> Evidence | None:
    error = footer.settings.get("log_z_error", footer.settings.get("log_z_err"))
    return evidence_from(footer.settings.get("log_z"), error, f"#log_z from CosmoSIS's {sampler} sampler")


def _summed(output: Output, header: Header, path: Path) -> Evidence | None:
    """ln Z of points that fill the prior, or of a nested run after one reweighting."""
    parent = parent_of(path)
    sampler = read_header(parent).sampler if parent else header.sampler
    if sampler == "apriori":
        return mean_evidence(log_weights_of(output, output.log_weight))
    if output.order is Order.GRID or sampler in _EVENLY_SPREAD:
        points = read_columns(output.parts[0], output.columns[: len(output.names) - len(output.derived)])
        return even_evidence(points, log_weights_of(output, output.log_weight))
    if parent is None or not (stated := _stated(read_footer(parent, sampler in _COUNTED), sampler)):
        return None
    before = dict.fromkeys(header.places("old_log_weight"), 1.0)
    return reweighted_evidence(stated, log_weights_of(output, before), log_weights_of(output, output.log_weight))


def _known(output: Output, header: Header, path: Path) -> Output:
    """A sampler that is not known is never guessed at."""
    sampler = header.sampler
    if sampler in _NO_POSTERIOR:
        raise InputError(f"{path} is from CosmoSIS's {sampler} sampler, which draws no posterior samples.")
    if sampler in _ORDERS:
        return _drawn_by(output, header, read_footer(path, sampler in _COUNTED))
    if not sampler and header.places(*_WEIGHTS, *_LOG_WEIGHTS):
        return replace(output, order=Order.NESTED)
    found = f"is from a sampler, {sampler}, that covertrack does not know" if sampler else "does not name its sampler"
    raise InputError(
        f"{path} {found}, so the weight of its rows is unknown. Make its second line #sampler=metropolis if they are "
        "a Markov chain, or #sampler=grid if they fill the prior evenly."
    )


def load(source: ChainSource, names: Sequence[str] | None) -> Output:
    headers, notes = [read_header(path) for path in source.files], list[str]()
    header, sampler = headers[0], headers[0].sampler
    parts = text_parts(source.files, notes, [each.first_row for each in headers])
    check_header(parts, [each.columns for each in headers])
    path = parts[0].layout.path
    footer, columns = read_footer(path, sampler in _COUNTED), _parameter_columns(header)
    parameters, n_varied = [header.columns[index] for index in columns], count_in(header.settings, "n_varied")
    log_likelihood, log_posterior = _densities(header)
    if sampler in _EVENLY_SPREAD or sampler == "apriori":
        log_weight = (sampler == "apriori" and log_likelihood) or log_posterior
    else:
        log_weight = dict.fromkeys(header.places(*_LOG_WEIGHTS), 1.0)
    if (n_factors := len(header.places(*_WEIGHTS, *_LOG_WEIGHTS))) > 1:
        notes.append(f"The weight is the product of {n_factors} columns' factors.")
    output = Output(
        [replace(parts[0], stop=footer.stop), *parts[1:]],
        parameters,
        columns,
        Order.UNKNOWN,
        header.places(*_WEIGHTS),
        log_weight,
        log_likelihood,
        log_posterior,
        derived=parameters[n_varied:] if n_varied else [name for name in parameters if name.isupper()],
        evidence=_stated(footer, sampler),
        notes=notes,
    )
    output = _reweighted(output, header, footer, path) if sampler == "importance" else _known(output, header, path)
    output = _with_prior(output, header)
    can_sum = output.prior.in_density and output.order is not Order.MARKOV and not output.unfinished
    return replace(output, evidence=_summed(output, header, path)) if can_sum and not output.evidence else output
