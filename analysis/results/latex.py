"""Tables as LaTeX that needs no package."""

import re
import unicodedata
from collections.abc import Sequence

_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi psi "
    "omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)
_SYMBOLS = {
    unicodedata.lookup(f"GREEK {'SMALL' if name.islower() else 'CAPITAL'} LETTER {name.replace('mbda', 'mda')}"): name
    for name in _GREEK.split()
} | {"\N{PLUS-MINUS SIGN}": "pm", "\N{MULTIPLICATION SIGN}": "times", "≤": "leq", "≥": "geq", "≈": "approx"}
_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    # After a line break a bracket or a star would be read as its option. The others form ligatures.
    | {character: f"{{{character}}}" for character in "[]*`"}
    | {character: f"$\\{name}$" for character, name in _SYMBOLS.items()}
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
        "\N{MINUS SIGN}": "$-$",
    }
)
_EXPONENT = re.compile(r"(?<=\d)e\+?(-?)0*(\d+)")
_MINUS = re.compile(r"(?<![\w{])-(?=\d)")


def escaped(words: str) -> str:
    """Text that LaTeX prints as it stands."""
    return re.sub(r"-(?=-)", "-{}", words.translate(_ESCAPES))


def _numbers(words: str) -> str:
    return _MINUS.sub("$-$", _EXPONENT.sub(r"$\\times10^{\1\2}$", escaped(words)))


def tabular(header: Sequence[str], lines: Sequence[Sequence[str]], numeric: Sequence[bool]) -> str:
    """A ``tabular`` environment, with the ``numeric`` columns set as numbers and aligned to the right."""
    body = [
        [_numbers(cell) if is_number else escaped(cell) for cell, is_number in zip(line, numeric, strict=True)]
        for line in lines
    ]
    first, *rest = (" & ".join(cells) + r" \\" for cells in [list(map(escaped, header)), *body])
    columns = "".join("r" if each else "l" for each in numeric)
    parts = [rf"\begin{{tabular}}{{{columns}}}", r"\hline", first, r"\hline", *rest, r"\hline", r"\end{tabular}"]
    return "\n".join(parts) + "\n"
