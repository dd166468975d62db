"""A table whose columns mean what their names say."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from covertrack.tracker.readers.chains.columns import role_of, sign_of
from covertrack.tracker.readers.chains.nested import weigh_points
from covertrack.tracker.readers.chains.output import Order, Output, Part, name_columns, read_columns

# The share of the weight by which two ways to weigh the same dead points may differ.
_LARGEST_DISAGREEMENT = 0.05


def by_names(part: Part, header: Sequence[str], path: Path, text_columns: Sequence[int] = ()) -> Output:
    roles = [None if index in text_columns else role_of(name) for index, name in enumerate(header)]

    def terms(role: str, sign: float = 1) -> dict[int, float]:
        return {index: sign * sign_of(header[index]) for index, found in enumerate(roles) if found == role}

    def first(role: str, sign: float = 1) -> dict[int, float]:
        return dict(list(terms(role, sign).items())[:1])

    columns = [index for index, role in enumerate(roles) if role is None and index not in text_columns]
    chain_column = next(iter(terms("chain")), None)
    order = Order.NESTED if terms("birth") else Order.UNKNOWN if chain_column is None else Order.MARKOV
    likelihood, posterior, prior = first("log_likelihood"), first("log_posterior"), first("log_prior")
    output = Output(
        [part],
        name_columns(len(columns), [header[index] for index in columns], path),
        columns,
        order,
        weight=list(first("weight")),
        # A table that has both gives the same weights twice.
        log_weight={} if terms("weight") else terms("log_weight"),
        log_likelihood=likelihood or (posterior | first("log_prior", -1) if posterior and prior else {}),
        log_posterior=posterior or (likelihood | prior if likelihood and prior else {}),
        chain_column=chain_column,
    )
    if order is not Order.NESTED or not likelihood:
        return output
    weighed = weigh_points(path, output, roles.index("log_likelihood"), roles.index("birth"))
    return _with_evidence_of(weighed, output) if output.weight or output.log_weight else weighed


def _with_evidence_of(weighed: Output, output: Output) -> Output:
    """A table's own weights stand. Its births give ln Z unless it was thinned, cut or reweighted."""
    assert weighed.rows is not None and weighed.row_weights is not None
    own = read_columns(output.parts[0], output.weight or list(output.log_weight))
    with np.errstate(all="ignore"):
        weights = own[:, 0] if output.weight else np.exp(own.sum(axis=1) - own.sum(axis=1).max())
        shared = np.minimum(weights[weighed.rows] / weights.sum(), weighed.row_weights).sum()
    if shared > 1 - _LARGEST_DISAGREEMENT:
        return replace(output, evidence=weighed.evidence, unfinished=weighed.unfinished)
    return replace(output, notes=["Its weights do not follow from its births, so it gives no ln Z."])
