"""How this package is compiled.

Numba's cache notices changes to a function's own file only, so no compiled function calls one in another file.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

_Function = TypeVar("_Function", bound=Callable[..., Any])


def compiled(function: _Function) -> _Function:
    """Sums may be reordered, so that they vectorise. NaN and infinity keep their meaning."""
    options: dict[str, Any] = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy", "no_cfunc_wrapper": True}
    return cast(_Function, numba.njit(cache=True, nogil=True, **options)(function))
