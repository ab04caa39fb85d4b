"""What compiled code assumes of CPython, NumPy and the C library, and a test that it holds."""

import contextvars
import ctypes
import functools
import os
import platform
import sys
import sysconfig
from ctypes import Structure, c_char, c_int, c_int64
from typing import Annotated, TypeVar

import numpy as np

from algsimp.kernel.runtime.records import WORD_BYTES, offset_of, record
from algsimp.kernel.runtime.subset import Word

T = TypeVar("T")
S = TypeVar("S", bound=Structure)

_Head = Annotated[bytes, c_char * object.__basicsize__]


@record
class Object(Structure):
    _count: Annotated[bytes, c_char * (object.__basicsize__ - WORD_BYTES)]
    type: int
    payload: int
    """The value of a float or a NumPy scalar, and the address of a ctypes object's memory."""


@record
class NDArray(Structure):
    _head: _Head
    data: int
    ndim: Annotated[int, c_int]
    shape: int
    strides: int
    _base: int
    dtype: int
    flags: Annotated[int, c_int]


@record
class Descr(Structure):
    """The start of a dtype."""

    _head: _Head
    _scalar: int
    _codes: Annotated[bytes, c_char * 2]
    byteorder: Annotated[bytes, c_char]


@record
class Method(Structure):
    """CPython's `PyMethodDef`."""

    _name: Annotated[bytes, ctypes.c_char_p]
    _function: int
    _convention: int
    _doc: int


@record
class Allocator(Structure):
    """NumPy's `PyDataMemAllocator`."""

    context: int
    malloc: int
    calloc: int
    realloc: int
    free: int


@record
class Handler(Structure):
    """NumPy's `PyDataMem_Handler`."""

    _name: Annotated[bytes, c_char * 127]
    _version: Annotated[int, ctypes.c_uint8]
    _allocator: Annotated[Allocator, Allocator]


@record
class ErrorState(Structure):
    """The start of NumPy's `npy_extobj`."""

    error_modes: Annotated[int, c_int]


C_CONTIGUOUS, F_CONTIGUOUS, WRITEABLE = 1, 2, 0x400
"""The bits of NumPy's `NPY_ARRAY_*` flags."""
SWAPPED = ord(">")
"""The `byteorder` of a dtype that is not native, on these little-endian machines."""
ZERO_DIVISION, OVERFLOW, UNDERFLOW = (2, 4, 8) if platform.machine() in ("aarch64", "arm64") else (4, 8, 16)
"""The floating-point status flags, as in <fenv.h>."""
TRAPPING = 0o6666
"""`error_modes` has an octal digit for each kind of error: 0 to ignore it, 1 to warn, and more to act."""
_NUMPY_ABI = 0x2000000
"""The ABI version of NumPy 2. Its C API is used only where the version is this one."""
_API_LENGTH = 307
"""How many entries of NumPy's C API table are read."""

python = ctypes.pythonapi
libc = python
"""On POSIX, `pythonapi` sees every symbol of the process."""


def keep_forever(value: T) -> T:
    """Never lets the value be freed, since workers and arrays may read it as the interpreter shuts down."""
    python.Py_IncRef(ctypes.py_object(value))
    return value


def capsule_pointer(capsule: int, name: bytes | None) -> int:
    """Raises ValueError if the object at that address is not a capsule of that name."""
    unwrap = ctypes.PYFUNCTYPE(c_int64, c_int64, ctypes.c_char_p)(("PyCapsule_GetPointer", python))
    return int(unwrap(capsule, name))


_numpy = sys.modules["numpy._core._multiarray_umath"]
_API = (
    (c_int64 * _API_LENGTH).from_address(capsule_pointer(id(_numpy._ARRAY_API), None))
    if _numpy._get_ndarray_c_version() == _NUMPY_ABI
    else [0] * _API_LENGTH
)
# The indexes are those of NumPy's `__multiarray_api.h`.
PyArray_Scalar: Word = _API[60]
PyArray_Return: Word = _API[76]
PyArray_NewFromDescr: Word = _API[94]
PyDataMem_SetHandler: Word = _API[304]
_ARRAY_TYPE, _DEFAULT_HANDLER = _API[2], _API[306]
NDARRAY, NOT_IMPLEMENTED = id(np.ndarray), id(NotImplemented)
HANDLER_NAME = keep_forever(b"mem_handler")

ERROR_STATE: contextvars.ContextVar[object] | None = getattr(_numpy, "_extobj_contextvar", None)
"""Holds a capsule with an `ErrorState`. Each `np.errstate` makes a new one."""
ERROR_STATE_VARIABLE = id(ERROR_STATE)
DEFAULT_ERROR_STATE = id(ERROR_STATE and contextvars.Context().run(ERROR_STATE.get))
"""It only warns."""
ERROR_STATE_NAME = keep_forever(ctypes.create_string_buffer(b"numpy.ufunc.extobj"))


def default_handler() -> Handler:
    """NumPy's own allocator."""
    return Handler.from_address(capsule_pointer(c_int64.from_address(_DEFAULT_HANDLER).value, HANDLER_NAME))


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


def _read(layout: type[S], value: object) -> S:
    """An object's memory as a record. Raises ValueError rather than read beyond the object."""
    if type(value).__basicsize__ < ctypes.sizeof(layout):
        raise ValueError
    return layout.from_address(id(value))


def _scalars_match() -> bool:
    offset = offset_of(Object, "payload")
    for number in (1.5, np.float64(1.5), np.float32(1.5), np.int16(3), np.True_, np.complex128(1 + 2j)):
        expected = np.asarray(number).tobytes()
        if type(number).__basicsize__ < offset + len(expected):
            return False
        if ctypes.string_at(id(number) + offset, len(expected)) != expected:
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
        sizes = (*words.from_address(fields.shape), *words.from_address(fields.strides))
        if sizes != array.shape + array.strides:
            return False
        order = C_CONTIGUOUS if array.flags.c_contiguous else F_CONTIGUOUS
        if fields.flags & (C_CONTIGUOUS | F_CONTIGUOUS | WRITEABLE) != order | WRITEABLE:
            return False
        if _read(Descr, array.dtype).byteorder != array.dtype.byteorder.encode():
            return False
    return True


def _numpy_state_matches() -> bool:
    if _ARRAY_TYPE != NDARRAY or ERROR_STATE is None or default_handler()._version != 1:
        return False
    with np.errstate(divide="ignore", over="warn", under="raise", invalid="print"):
        state = ErrorState.from_address(capsule_pointer(id(ERROR_STATE.get()), ERROR_STATE_NAME.value))
        return state.error_modes == 0o4210  # the four modes above, last first


def _flags_match() -> bool:
    """Some emulators keep no status flags."""
    for factor, flag in ((1e200, OVERFLOW), (1e-200, UNDERFLOW)):
        libc.feclearexcept(OVERFLOW | UNDERFLOW)
        if factor * factor == factor or libc.fetestexcept(OVERFLOW | UNDERFLOW) != flag:
            return False
    return True
