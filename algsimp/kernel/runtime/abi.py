"""What compiled code assumes of CPython, NumPy and the C library, and a test that it holds."""

from __future__ import annotations

import contextvars
import ctypes
import functools
import os
import platform
import sys
import sysconfig
from ctypes import c_char, c_int, c_int64
from typing import Any, TypeVar

import numpy as np

from algsimp.kernel.runtime.records import record

T = TypeVar("T")

# `payload` is the value of a float or NumPy scalar, and the memory of a ctypes object.
_HEAD = ("_head", c_char * object.__basicsize__)
Object = record("Object", ("_head", c_char * (object.__basicsize__ - 8)), "type", "payload")
NDArray = record(
    "NDArray", _HEAD, "data", ("ndim", c_int), "shape", "strides", "_base", "dtype", ("flags", c_int)
)
Descr = record("Descr", _HEAD, "_scalar", ("_codes", c_char * 2), ("byteorder", c_char))
Method = record("Method", ("_name", ctypes.c_char_p), "_function", "_convention", "_doc")
Allocator = record("Allocator", "context", "malloc", "calloc", "realloc", "free")
Handler = record("Handler", ("_name", c_char * 127), ("_version", ctypes.c_uint8), ("_allocator", Allocator))
ErrorState = record("ErrorState", ("error_modes", c_int))

C_CONTIGUOUS, F_CONTIGUOUS, WRITEABLE = 1, 2, 0x400
"""The bits of NumPy's `NPY_ARRAY_*` flags."""
SWAPPED = ord(">")
ZERO_DIVISION, OVERFLOW, UNDERFLOW = (2, 4, 8) if platform.machine() in ("aarch64", "arm64") else (4, 8, 16)
"""The floating-point status flags, as in <fenv.h>."""
TRAPPING = 0o6666
"""`error_modes` has an octal digit for each kind of error: 0 to ignore it, 1 to warn, and more to act."""
_NUMPY_ABI = 0x2000000
"""The ABI version of NumPy 2. Its C API is used only where the version is this one."""
_API_LENGTH = 307
"""How many entries of NumPy's C API table are read."""

python: Any = ctypes.pythonapi
libc: Any = python
"""On POSIX, `pythonapi` sees every symbol of the process."""


def keep_forever(value: T) -> T:
    """Never lets the value be freed, since workers and arrays may read it as the interpreter shuts down."""
    python.Py_IncRef(ctypes.py_object(value))
    return value


def capsule_pointer(capsule: int, name: bytes | None) -> int:
    """Raises ValueError if the object at that address is not a capsule of that name."""
    unwrap = ctypes.PYFUNCTYPE(c_int64, c_int64, ctypes.c_char_p)(("PyCapsule_GetPointer", python))
    return int(unwrap(capsule, name))


_numpy: Any = sys.modules["numpy._core._multiarray_umath"]
_API = (
    (c_int64 * _API_LENGTH).from_address(capsule_pointer(id(_numpy._ARRAY_API), None))
    if _numpy._get_ndarray_c_version() == _NUMPY_ABI
    else [0] * _API_LENGTH
)
PyArray_Scalar: Any = _API[60]
PyArray_Return: Any = _API[76]
PyArray_NewFromDescr: Any = _API[94]
PyDataMem_SetHandler: Any = _API[304]
NDARRAY, NOT_IMPLEMENTED = id(np.ndarray), id(NotImplemented)
HANDLER_NAME = keep_forever(b"mem_handler")

ERROR_STATE: contextvars.ContextVar[object] | None = getattr(_numpy, "_extobj_contextvar", None)
"""Holds a capsule with an `ErrorState`. Each `np.errstate` makes a new one."""
ERROR_STATE_VARIABLE = id(ERROR_STATE)
DEFAULT_ERROR_STATE = id(ERROR_STATE and contextvars.Context().run(ERROR_STATE.get))
"""It only warns."""
ERROR_STATE_NAME = keep_forever(ctypes.create_string_buffer(b"numpy.ufunc.extobj"))


def default_handler() -> int:
    """The address of NumPy's own `Handler`."""
    return capsule_pointer(c_int64.from_address(_API[306]).value, HANDLER_NAME)


@functools.cache
def is_supported() -> bool:
    """Whether compiled code can run in this process. If not, programs run in NumPy."""
    if not (
        os.name == "posix"
        and platform.machine() in ("x86_64", "amd64", "aarch64", "arm64")
        and sys.implementation.name == "cpython"
        and sys.maxsize > 2**32
        and not sysconfig.get_config_var("Py_GIL_DISABLED")
    ):
        return False
    try:
        return _scalars_match() and _arrays_match() and _numpy_state_matches() and _flags_match()
    except (ValueError, AttributeError):  # a capsule or a function has another name
        return False


def _read(layout: Any, value: object) -> Any:
    """An object's memory as a record. Raises ValueError rather than read beyond the object."""
    if type(value).__basicsize__ < ctypes.sizeof(layout):
        raise ValueError
    return layout.from_address(id(value))


def _scalars_match() -> bool:
    for number in (1.5, np.float64(1.5), np.float32(1.5), np.int16(3), np.True_, np.complex128(1 + 2j)):
        expected = np.asarray(number).tobytes()
        if type(number).__basicsize__ < Object.payload.offset + len(expected):
            return False
        if ctypes.string_at(id(number) + Object.payload.offset, len(expected)) != expected:
            return False
    word = c_int64()
    return (_read(Object, word).type, _read(Object, word).payload) == (id(c_int64), ctypes.addressof(word))


def _arrays_match() -> bool:
    """Pointers are followed only once the fields on both sides of them are found in place."""
    for array in (np.empty((2, 3)), np.empty((2, 3, 4), ">f4").T):
        fields = _read(NDArray, array)
        expected = array.ctypes.data, array.ndim, id(array.dtype), array.flags.num
        if (fields.data, fields.ndim, fields.dtype, fields.flags) != expected:
            return False
        words = c_int64 * array.ndim
        if (
            *words.from_address(fields.shape),
            *words.from_address(fields.strides),
        ) != array.shape + array.strides:
            return False
        order = C_CONTIGUOUS if array.flags.c_contiguous else F_CONTIGUOUS
        if fields.flags & (C_CONTIGUOUS | F_CONTIGUOUS | WRITEABLE) != order | WRITEABLE:
            return False
        if _read(Descr, array.dtype).byteorder != array.dtype.byteorder.encode():
            return False
    return True


def _numpy_state_matches() -> bool:
    if _API[2] != NDARRAY or ERROR_STATE is None or Handler.from_address(default_handler())._version != 1:
        return False
    with np.errstate(divide="ignore", over="warn", under="raise", invalid="print"):
        state = ErrorState.from_address(capsule_pointer(id(ERROR_STATE.get()), ERROR_STATE_NAME.value))
        return bool(state.error_modes == 0o4210)


def _flags_match() -> bool:
    """Some emulators keep no status flags."""
    for factor, flag in ((1e200, OVERFLOW), (1e-200, UNDERFLOW)):
        libc.feclearexcept(OVERFLOW | UNDERFLOW)
        if factor * factor == factor or libc.fetestexcept(OVERFLOW | UNDERFLOW) != flag:
            return False
    return True
