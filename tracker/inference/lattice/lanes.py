"""A Numba type that holds one float32 for each of sixteen fits.

Kernels written with it read as scalar code and compile to vector instructions of whatever width the
processor has. No lane's result depends on another's.
"""

import math
import operator
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16
_COMPILED_MODULES = (
    "lanes",
    "levels",
    "interpolation",
    "peaks",
    "tails",
    "kernel",
    "nodes",
    "polynomials",
    "sharpening",
)

# Both exist only inside compiled code.
Lanes = Any
Mask = Any

_Function = TypeVar("_Function", bound=Callable[..., Any])
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)
_BITS = ir.VectorType(ir.IntType(1), LANES)
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
# Numba's extension interface is untyped.
_njit: Any = numba.njit
_declare: Any = cgutils.get_or_insert_function
_type_callable: Any = type_callable
_lower_builtin: Any = lower_builtin


def kernel(function: _Function) -> _Function:
    """Compile an entry point. Kernels allocate nothing, so they skip Numba's reference counting."""
    # Numba's cache notices changes to the function's own file only, but is filed under this name.
    sources = b"".join((Path(__file__).parent / f"{name}.py").read_bytes() for name in _COMPILED_MODULES)
    function.__qualname__ += f"_{zlib.crc32(sources):x}"
    return cast(_Function, _njit(cache=True, nogil=True, **_OPTIONS)(function))


def step(function: _Function) -> _Function:
    """Compile a function that only kernels call."""
    return cast(_Function, _njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def inline(function: _Function) -> _Function:
    """Compile a function for a kernel's inner loop."""
    return cast(_Function, _njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function))


class _Vector(types.Type):
    pass


_lanes, _mask = _Vector("lanes"), _Vector("mask")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        super().__init__(manager, kind, _FLOATS if kind == _lanes else _BITS)  # type: ignore[no-untyped-call]


def _widen(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if isinstance(kind, _Vector):
        return value
    single = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(_FLOATS(ir.Undefined), single, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTEGERS(None))


def _call(builder: Any, name: str, x: Any) -> Any:
    signature = ir.FunctionType(_FLOATS, [_FLOATS])
    return builder.call(_declare(builder.module, signature, f"{name}.v{LANES}f32"), [x])


def _define(function: Any, result: _Vector, emit: Callable[..., Any], arity: int = 2) -> None:
    """Teach a Python operator to take lanes, and numbers beside them."""

    def one(a: Any) -> Any:
        return result if isinstance(a, _Vector) else None

    def two(a: Any, b: Any) -> Any:
        return one(a) or one(b)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_widen(context, builder, value, kind) for value, kind in pairs))

    _type_callable(function)(lambda context: one if arity == 1 else two)
    mixed = [(_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector)]
    for kinds in [(_Vector,)] if arity == 1 else mixed:
        _lower_builtin(function, *kinds)(lower)


def _arithmetic(instruction: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, instruction)(a, b, flags=("contract",))


for _name in ("add", "sub", "mul", "truediv"):
    for _prefix in ("", "i"):
        _define(getattr(operator, _prefix + _name), _lanes, _arithmetic("f" + _name[-3:]))
_define(operator.lt, _mask, lambda builder, a, b: builder.fcmp_ordered("<", a, b))
_define(operator.gt, _mask, lambda builder, a, b: builder.fcmp_ordered(">", a, b))
_define(operator.and_, _mask, lambda builder, a, b: builder.and_(a, b))
_define(max, _lanes, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
_define(min, _lanes, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
_define(abs, _lanes, lambda builder, a: _call(builder, "llvm.fabs", a), arity=1)
_define(math.sqrt, _lanes, lambda builder, a: _call(builder, "llvm.sqrt", a), arity=1)


def _row(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    row = context.cast(builder, values[1], signature.args[1], types.intp)
    return builder.gep(builder.bitcast(data, _FLOATS.as_pointer()), [row], source_etype=_FLOATS)


def _builtin(function: Callable[..., Any]) -> Callable[..., Any]:
    return cast(Callable[..., Any], intrinsic(function))


@_builtin
def load(_: Any, array: Any, row: Any) -> Any:
    """One row of a contiguous float32 array of shape (n, LANES)."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_row(context, builder, signature, values), align=4, typ=_FLOATS)

    return _lanes(array, row), emit


@_builtin
def store(_: Any, array: Any, row: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _row(context, builder, signature, values), align=4)

    return types.void(array, row, _lanes), emit


@_builtin
def splat(_: Any, number: Any) -> Any:
    return _lanes(number), lambda context, builder, _, values: _widen(context, builder, values[0], number)


@_builtin
def where(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return builder.select(*(_widen(context, builder, value, kind) for value, kind in pairs))

    return _lanes(mask, chosen, otherwise), emit


@_builtin
def any_lane(_: Any, mask: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = ir.IntType(LANES)
        return builder.icmp_unsigned("!=", builder.bitcast(values[0], bits), bits(0))

    return types.boolean(_mask), emit


def _polynomial(builder: Any, x: Any, coefficients: list[float]) -> Any:
    total = _FLOATS(coefficients[0])
    for coefficient in coefficients[1:]:
        total = _arithmetic("fadd")(builder, _arithmetic("fmul")(builder, total, x), _FLOATS(coefficient))
    return total


@_builtin
def exp(_: Any, x: Any) -> Any:
    """To a relative 4e-6. Arguments below -60 count as -60, which keeps products clear of denormals."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        floor, rounder = _FLOATS(-60.0), _FLOATS(1.5 * 2**23)
        bounded = builder.select(builder.fcmp_ordered(">", values[0], floor), values[0], floor)
        power = builder.fmul(bounded, _FLOATS(1 / math.log(2)))
        shifted = builder.fadd(power, rounder)
        fraction = builder.fsub(power, builder.fsub(shifted, rounder))
        mantissa = _polynomial(builder, fraction, [0.00957010, 0.05591786, 0.24024745, 0.69312181, 0.99999926])
        exponent = builder.shl(builder.bitcast(shifted, _INTEGERS), _INTEGERS(23))
        return builder.bitcast(builder.add(builder.bitcast(mantissa, _INTEGERS), exponent), _FLOATS)

    return _lanes(_lanes), emit


@_builtin
def log(_: Any, x: Any) -> Any:
    """Of positive normal numbers, to float32 precision."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits, root_half = builder.bitcast(values[0], _INTEGERS), _INTEGERS(0x3F3504F3)
        exponent = builder.ashr(builder.sub(bits, root_half), _INTEGERS(23))
        mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, _INTEGERS(23))), _FLOATS)
        ratio = builder.fdiv(builder.fsub(mantissa, _FLOATS(1.0)), builder.fadd(mantissa, _FLOATS(1.0)))
        series = _polynomial(builder, builder.fmul(ratio, ratio), [2 / 7, 2 / 5, 2 / 3, 2.0])
        whole = builder.fmul(builder.sitofp(exponent, _FLOATS), _FLOATS(math.log(2)))
        return builder.fadd(whole, builder.fmul(series, ratio))

    return _lanes(_lanes), emit


@_builtin
def inverse_root(_: Any, x: Any) -> Any:
    """1 / sqrt(x) to a relative 2e-3, several times faster than dividing."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        halved = builder.lshr(builder.bitcast(values[0], _INTEGERS), _INTEGERS(1))
        guess = builder.bitcast(builder.sub(_INTEGERS(0x5F3759DF), halved), _FLOATS)
        square = builder.fmul(builder.fmul(values[0], guess), guess)
        return builder.fmul(guess, _polynomial(builder, square, [-0.5, 1.5]))

    return _lanes(_lanes), emit
