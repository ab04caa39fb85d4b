"""Callable objects that pass each call to a function of their choice, with no Python frame between."""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Callable
from typing import Any, Self, TypeVar

_Partial = TypeVar("_Partial", bound=type[functools.partial[object]])

_HAVE_VECTORCALL = 1 << 11
"""CPython's `Py_TPFLAGS_HAVE_VECTORCALL`."""
_FLAGS_AT = 21 * ctypes.sizeof(ctypes.c_void_p)
"""Where CPython 3.11 keeps `tp_flags` in a type."""


class Redirecting(functools.partial[Any]):
    """Passes its calls to the function last given to `_enter_at`. A `__call__` would be slower."""

    def __new__(cls, *args: object, **keywords: object) -> Self:
        return super().__new__(cls, print)  # a partial must start with some function

    def _enter_at(self, function: Callable[..., object]) -> None:
        """Makes `function` the one that calls go to."""
        functools.partial.__setstate__(self, (function, (), {}, self.__dict__))  # type: ignore[attr-defined]


def with_vectorcall(kind: _Partial) -> _Partial:
    """Turns on vectorcall for a subclass of `partial`, which Python does itself only from 3.12.

    The class must never define `__call__`. This saves a tenth of a small formula's call.
    """
    if sys.version_info < (3, 12):
        flags = ctypes.c_ulong.from_address(id(kind) + _FLAGS_AT)
        if flags.value == kind.__flags__:  # a debugging build lays types out differently
            flags.value |= _HAVE_VECTORCALL
    return kind
