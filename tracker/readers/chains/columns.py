"""What a table's columns mean: by their names, or by their values where they have none."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import InputError
from covertrack.tracker.readers.chains.output import Output, Part, name_columns
from covertrack.tracker.readers.chains.rows import TextPart

# Names are compared in lower case, with only their letters and digits. `w` is left to dark energy.
_ROLES = {
    "weight": r"(sample|importance)?(weights?|wts?)|multiplicity",
    "log_weight": r"(log|ln)(w|wts?|weights?)",
    "log_likelihood": r"(minus|neg)?(log|ln)(l|like|likelihood)",
    "log_posterior": r"(minus|neg)?(log|ln)(p|prob|probability|post|posterior)|lp|post",
    "log_prior": r"(minus|neg)?(log|ln)prior",
    "chain": r"chain|walker",
    "birth": r"loglbirth",
    "bookkeeping": r"|unnamed0|index|draw|step|iter|iteration|nlive",
}
_FEWEST_ROWS_TO_JUDGE = 40
_MOST_COLUMNS_TO_JUDGE = 40


def role_of(name: str) -> str | None:
    """What a column of this name holds; None for a parameter."""
    bare = re.sub(r"[\W_]", "", name.lower())
    return next((role for role, pattern in _ROLES.items() if re.fullmatch(pattern, bare)), None)


def sign_of(name: str) -> float:
    return -1.0 if name.lower().startswith(("-", "minus", "neg")) else 1.0


def column_names(
    parts: Sequence[TextPart], columns: range, listed: Sequence[str], given: Sequence[str] | None
) -> tuple[str, ...]:
    """The names of parameters whose places the format fixes. A header may reorder those of a side file."""
    path = parts[0].layout.path
    named = name_columns(len(columns), listed or given, path)
    by_key = {name.lower(): name for name in named}
    found = set()
    for part in parts:
        header = [name.rstrip("*") for name in part.layout.names]
        keys = [name.lower() for name in header]
        weights = [
            place for place, name in enumerate(header) if role_of(name) == "weight" and keys[place] not in by_key
        ]
        own = keys[columns.start : columns.stop]
        if weights not in ([], [0]) or (weights and not columns.start):
            raise _contradiction(part, "its weights in another column")
        if weights and not (listed or given):
            found.add(tuple(header[columns.start : columns.stop]))
        elif own != list(by_key) and sorted(own) == sorted(by_key) and len(by_key) == len(named):
            found.add(tuple(by_key[key] for key in own))
        elif any(
            key in by_key and key != place for key, place in zip(keys, _places(named, columns, keys), strict=True)
        ):
            raise _contradiction(part, "its parameters in other columns")
        else:
            found.add(named)
    if len(found) > 1:
        raise InputError(f"{path} and the files read with it have different columns. Name one run.")
    return found.pop()


def _places(named: Sequence[str], columns: range, header: Sequence[str]) -> list[str | None]:
    """The parameter that the format has under each name of a header."""
    return [named[place - columns.start].lower() if place in columns else None for place in range(len(header))]


def _contradiction(part: TextPart, what: str) -> InputError:
    return InputError(
        f"{part.layout.path}: the header '{' '.join(part.layout.names)[:80]}' has {what} than the sampler's other "
        "files do. Remove the header if it is wrong, or move the file away from them."
    )


def opening(part: Part, width: int) -> Floats:
    """Some thousands of a table's first rows, in its first and last columns."""
    half, blocks = _MOST_COLUMNS_TO_JUDGE // 2, list[Floats]()
    columns = sorted({*range(min(half, width)), *range(max(width - half, 0), width)})
    for block in part(columns, []):
        blocks.append(block[np.isfinite(block).all(axis=1)])
        if sum(map(len, blocks)) > 20_000:
            break
    return np.concatenate([np.empty((0, len(columns))), *blocks])


def follows_density(table: Floats) -> bool | None:
    """Whether the second column rises or falls with the distance from the middle of those after it.

    A log density does. None where the table cannot tell.
    """
    if len(table) < _FEWEST_ROWS_TO_JUDGE or table.shape[1] < 3 or not np.ptp(table[:, 1]):
        return None
    values = table[:, 2:][:, np.ptp(table[:, 2:], axis=0) > 0]
    if not values.size:
        return False
    scaled = (values - values.mean(axis=0)) / np.ptp(values, axis=0)
    white = np.linalg.svd(scaled, full_matrices=False)[0][:, : np.linalg.matrix_rank(scaled)]
    # Derived columns blur the whole distance, so that along each main axis is tried too.
    features = np.argsort(np.argsort([table[:, 1], (white**2).sum(axis=1), *white[:, :3].T ** 2]))
    return bool(np.abs(np.atleast_2d(np.corrcoef(features))[0, 1:]).max() > 0.3 + 1.5 / np.sqrt(len(table)))


def _hidden_role(table: Floats) -> str | None:
    """A sign that some column is no parameter, so that the rows are no equally weighted samples."""
    if len(table) < _FEWEST_ROWS_TO_JUDGE or table.shape[1] < 2:
        return None
    for place, column in enumerate(table.T):
        steps = np.diff(column)
        low, high = np.quantile(column, [0.1, 0.99])
        is_fraction = column.min() >= 0 and (column % 1).any()
        if is_fraction and (low < 1e-5 * high or (np.ptp(column) and abs(column.sum() - 1) < 1e-4)):
            return "one column looks like weights"
        if place == 0 and column.min() > 0 and np.ptp(column) and follows_density(table):
            return "its first two columns look like weights and a log density"
        if (
            (column % 1).any()
            and steps.any()
            and min((steps > 0).mean(), (steps < 0).mean()) < 0.02 * steps.astype(bool).mean()
        ):
            return "its rows are in the order of one column, as those of a grid or a nested run are"
    return None


def check_unnamed(output: Output, path: Path) -> None:
    """Refuse to take every column for a parameter where the values speak against it."""
    if sign := _hidden_role(opening(output.parts[0], len(output.columns))):
        raise InputError(
            f"{path} does not name its columns, and {sign}. "
            "Name each one, in a header or as in --names weight,minuslogpost,a,b."
        )
