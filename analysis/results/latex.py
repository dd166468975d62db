"""Tables and symbols as LaTeX that needs no package."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import accumulate
from typing import Self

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
# What a label may hold to be set as mathematics. Any other command could do anything.
_COMMANDS = (
    f"{_GREEK} varphi varepsilon vartheta rm mathrm mathcal mathit mathbf ln log sum bar hat tilde ell odot star"
)
_MATHEMATICS = re.compile(
    rf"(\\({_COMMANDS.replace(' ', '|')})(?![A-Za-z])|\\[,;]|[A-Za-z0-9 _^{{}}()\[\]+\-*/.,'|=])++"
)
_LOOSE_SCRIPT = re.compile(r"[_^]\s*([_^}]|$)|_\s*\w\s*_|\^\s*\w\s*\^")


class Formula(str):
    """Text that has a form in LaTeX too, which a table sets as it stands."""

    latex: str

    @classmethod
    def of(cls, text: str, latex: str) -> Self:
        formula = cls(text)
        formula.latex = latex
        return formula


def symbol(name: str, label: str | None = None) -> str:
    """For mathematics mode: a label in dollar signs if it holds only harmless symbols, and else the text itself."""
    text = label or name
    inner = text[1:-1] if label and label[0] == label[-1] == "$" else ""
    depths = list(accumulate((each == "{") - (each == "}") for each in inner))
    if _MATHEMATICS.fullmatch(inner) and not _LOOSE_SCRIPT.search(inner) and min(depths) == depths[-1] == 0:
        return inner
    text = name if inner else text
    if re.fullmatch(r"[A-Za-z][A-Za-z0-9]*(_[A-Za-z0-9]+)*", text):
        return rf"\mathrm{{{escaped(text)}}}"
    return rf"\mbox{{{escaped(''.join(filter(str.isprintable, text)))}}}"


def escaped(words: str) -> str:
    """Text that LaTeX prints as it stands."""
    return re.sub(r"-(?=-)", "-{}", words.translate(_ESCAPES))


def _numbers(words: str) -> str:
    return _MINUS.sub("$-$", _EXPONENT.sub(r"$\\times10^{\1\2}$", escaped(words)))


def _cell(words: str, is_number: bool) -> str:
    if isinstance(words, Formula):
        return words.latex
    return _numbers(words) if is_number else escaped(words)


def tabular(header: Sequence[str], lines: Sequence[Sequence[str]], numeric: Sequence[bool]) -> str:
    """A ``tabular`` environment, with the ``numeric`` columns set as numbers and aligned to the right."""
    body = [[_cell(cell, is_number) for cell, is_number in zip(line, numeric, strict=True)] for line in lines]
    first, *rest = (" & ".join(cells) + r" \\" for cells in [list(map(escaped, header)), *body])
    columns = "".join("r" if each else "l" for each in numeric)
    parts = [rf"\begin{{tabular}}{{{columns}}}", r"\hline", first, r"\hline", *rest, r"\hline", r"\end{tabular}"]
    return "\n".join(parts) + "\n"
