"""Those of Cobaya's external priors that only forbid a region, as constraints. Their text is read, and never run."""

import ast
from collections.abc import Collection, Mapping

from covertrack.tracker.errors import InputError
from covertrack.tracker.expressions import Expression

_OPPOSITES: dict[type[ast.AST], type[ast.cmpop]] = {ast.Lt: ast.GtE, ast.LtE: ast.Gt, ast.Gt: ast.LtE, ast.GtE: ast.Lt}
_MINUS_INFINITY = ("-np.inf", "-numpy.inf", "-float('inf')", "float('-inf')")


def constraint_of(text: str, sampled: Collection[str], values: Mapping[str, str | float]) -> str | None:
    """From ``lambda w, wa: 0 if w + wa < 0 else -np.inf``; None for any other kind of prior.

    ``values`` are the other input parameters: numbers, or the text of functions.
    """
    try:
        match _body(text):
            case ast.IfExp(test, ast.Constant(), otherwise) if ast.unparse(otherwise) in _MINUS_INFINITY:
                allowed = test
            case ast.IfExp(test, then, ast.Constant()) if ast.unparse(then) in _MINUS_INFINITY:
                allowed = _negated(test)
            case _:
                return None
        expression = Expression(ast.unparse(_InSampled(values).visit(allowed)))
        return expression.text if expression(dict.fromkeys(sampled, 1.0)).dtype == bool else None
    except (SyntaxError, ValueError, InputError):
        return None


def _body(text: str) -> ast.expr:
    function = ast.parse(text.strip(), mode="eval").body
    if not isinstance(function, ast.Lambda) or function.args.defaults or "^" in text:
        raise ValueError("not a plain lambda")
    return function.body


def _negated(test: ast.expr) -> ast.expr:
    match test:
        case ast.BoolOp(connective, operands):
            return ast.BoolOp(ast.Or() if isinstance(connective, ast.And) else ast.And(), list(map(_negated, operands)))
        case ast.Compare(left, [relation], [right]) if type(relation) in _OPPOSITES:
            return ast.Compare(left, [_OPPOSITES[type(relation)]()], [right])
    raise ValueError("no simple opposite")


class _InSampled(ast.NodeTransformer):
    def __init__(self, values: Mapping[str, str | float]) -> None:
        self._values = values

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if (value := self._values.get(node.id)) is None:
            return node
        replacement: ast.AST = self.visit(
            _body(value) if isinstance(value, str) else ast.parse(repr(value), mode="eval").body
        )
        return replacement

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        return ast.Name(node.attr) if ast.unparse(node.value) == "np" else node
