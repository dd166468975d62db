"""Those of Cobaya's external priors that only forbid a region, as constraints. Their text is read, and never run."""

import ast
import re
from collections.abc import Collection, Mapping

from covertrack.tracker.errors import InputError
from covertrack.tracker.expressions import Expression

_LOG_ZERO = re.compile(r"-(\w+\.)?inf|-float\('inf'\)|float\('-inf'\)|-1e\+\d{2,}")
_LONGEST = 2000


def lambda_in(text: str) -> ast.Lambda | None:
    try:
        tree = ast.parse(text.strip()[:_LONGEST], mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    return tree if isinstance(tree, ast.Lambda) else None


def constraint_of(text: str, sampled: Collection[str], values: Mapping[str, str | float]) -> str | None:
    """From ``lambda w, wa: 0 if w + wa < 0 else -np.inf``; None for any other kind of prior.

    ``values`` are the other input parameters: numbers, or the text of functions.
    """
    # In Python, ^ is no power.
    match None if (function := lambda_in(text)) is None or "^" in text else function.body:
        case ast.IfExp(test, ast.Constant(0), otherwise) if _LOG_ZERO.fullmatch(ast.unparse(otherwise)):
            allowed = test
        case ast.IfExp(test, then, ast.Constant(0)) if _LOG_ZERO.fullmatch(ast.unparse(then)):
            # Expressions have no `not`.
            allowed = ast.Compare(test, [ast.Lt()], [ast.Constant(1)])
        case ast.Call(ast.Attribute(attr="log"), [test]):
            allowed = test
        case _:
            return None
    try:
        expression = Expression(ast.unparse(_InSampled(values).visit(allowed)))
        return expression.text if expression(dict.fromkeys(sampled, 1.0)).dtype == bool else None
    except InputError:
        return None


class _InSampled(ast.NodeTransformer):
    def __init__(self, values: Mapping[str, str | float]) -> None:
        self._values = values

    def visit_Name(self, node: ast.Name) -> ast.AST:
        value = self._values.get(node.id, "")
        function = lambda_in(value if isinstance(value, str) else f"lambda: {value!r}")
        replacement: ast.AST = self.visit(function.body) if function else node
        return replacement

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        return ast.Name(node.attr) if ast.unparse(node.value) in ("np", "numpy", "math") else node
