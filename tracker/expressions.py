"""Arithmetic on named parameters, for derived parameters and prior constraints. It never runs code."""

import ast
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from covertrack.tracker.errors import InputError, suggestion

_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
}
_FUNCTIONS = {name: getattr(np, name) for name in ("sqrt", "exp", "log", "log10", "sin", "cos", "tan", "abs")}
_LONGEST = 500


@dataclass(frozen=True)
class Expression:
    """Such as ``sigma8 * (omega_m / 0.3)^0.5``. An unusual name goes in quotes: ``'theta[0]'``."""

    text: str

    def __str__(self) -> str:
        return self.text

    @cached_property
    def _tree(self) -> ast.expr:
        if len(self.text) > _LONGEST:
            raise InputError(f"The expression '{self.text[:30]}...' is longer than {_LONGEST} characters.")
        try:
            return ast.parse(self.text.strip().replace("^", "**"), mode="eval").body
        except SyntaxError as error:
            raise InputError(f"The expression '{self.text}' cannot be read: {error.msg}.") from error

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The parameters that it uses."""
        nodes = list(ast.walk(self._tree))
        called = [node.func for node in nodes if isinstance(node, ast.Call)]
        found = (_name_of(node) for node in nodes if node not in called)
        return tuple(dict.fromkeys(name for name in found if name is not None))

    def check(self, known: Iterable[str]) -> None:
        """Refuse an expression that could not be evaluated with these parameters."""
        self(dict.fromkeys(known, 1.0))

    def __call__(self, values: Mapping[str, Any]) -> NDArray[Any]:
        with np.errstate(all="ignore"):
            return np.asarray(self._evaluate(self._tree, values))

    def _evaluate(self, node: ast.expr, values: Mapping[str, Any]) -> Any:
        def apply(operator: ast.AST, *operands: ast.expr) -> Any:
            return _OPERATORS[type(operator)](*(self._evaluate(operand, values) for operand in operands))

        if (name := _name_of(node)) is not None:
            if name not in values:
                raise InputError(f"'{self.text}' uses '{name}', which is no parameter. {suggestion(name, values)}")
            return values[name]
        match node:
            case ast.Constant(value=int() | float() as number):
                return float(number)
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return apply(operator, left, right)
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                return apply(sign, operand)
            case ast.BoolOp(connective, operands):
                return reduce(_OPERATORS[type(connective)], (self._evaluate(each, values) for each in operands))
            case ast.Compare(left, tests, others) if all(type(test) in _OPERATORS for test in tests):
                return reduce(np.logical_and, map(apply, tests, [left, *others], others))
            case ast.Call(ast.Name(function), [argument], []) if function in _FUNCTIONS:
                return _FUNCTIONS[function](self._evaluate(argument, values))
        raise InputError(
            f"'{ast.unparse(node)}' is not allowed in the expression '{self.text}'. "
            f"Use numbers, parameters, + - * / ^, comparisons and {', '.join(_FUNCTIONS)}."
        )


def _name_of(node: ast.AST) -> str | None:
    match node:
        case ast.Name(name) | ast.Constant(value=str() as name):
            return name
    return None
