"""Gives a subclass of `functools.partial` the quick calls that it inherits only from Python 3.12 on."""

from __future__ import annotations

import ctypes
import functools
import sys
from typing import TypeVar

_Partial = TypeVar("_Partial", bound=type[functools.partial[object]])

_HAVE_VECTORCALL = 1 << 11
"""CPython's `Py_TPFLAGS_HAVE_VECTORCALL`."""
_FLAGS_AT = 21 * ctypes.sizeof(ctypes.c_void_p)
"""Where CPython 3.11 keeps `tp_flags` in a type."""


def with_vectorcall(kind: _Partial) -> _Partial:
    """Turns on vectorcall for a subclass of `partial`, which Python does itself only from 3.12.

    The class must never define `__call__`. This saves a tenth of a small formula's call.
    """
    if sys.version_info < (3, 12):
        flags = ctypes.c_ulong.from_address(id(kind) + _FLAGS_AT)
        if flags.value == kind.__flags__:  # a debugging build lays types out differently
            flags.value |= _HAVE_VECTORCALL
    return kind
