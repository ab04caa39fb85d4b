"""The number types of Python and NumPy, called as functions."""

from __future__ import annotations

import numpy as np

from algsimp.ir import build
from algsimp.ir.build import Operand, Weak
from algsimp.ir.errors import AlgsimpError, AlgsimpTypeError
from algsimp.ir.node import FLOAT64, INT64, DType, Node
from algsimp.read.numpy import layout
from algsimp.read.numpy.operands import Lowering, array, binary

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_INEXACT = ["float16", "float32", "float64", "complex64", "complex128"]
DTYPES: dict[str, DType] = {name: np.dtype(name) for name in ("bool", "bool_", "intp", *_INEXACT, *_INTEGERS)}


def _typed_scalar(name: str) -> Lowering:
    return lambda x=0: layout.array(x, name)


def _float(x: object) -> float | Weak:
    return float(x) if isinstance(x, int | float | str) else Weak(build.cast(_single(x), FLOAT64))


def _int(x: object) -> int | Weak:
    return int(x) if isinstance(x, int | float) else Weak(build.cast(_single(x), INT64))


def _complex(real: object = 0, imag: object = 0) -> Operand:
    if isinstance(real, int | float | complex) and isinstance(imag, int | float):
        return complex(real, imag)
    total: Operand = binary("+", real, binary("*", 1j, imag))
    return total


def _single(x: object) -> Node:
    """The argument as a real scalar node. Raises for any other value."""
    if (node := array(x)).dtype.kind == "c":
        raise AlgsimpTypeError("a complex number does not convert to a real one: write real(z) or abs(z)")
    if node.shape:
        raise AlgsimpError("only a scalar converts to a Python number: for an array, write astype(x, dtype)")
    return node


FUNCTIONS: dict[str, Lowering] = {name: _typed_scalar(name) for name in DTYPES}
FUNCTIONS |= {"float": _float, "int": _int, "complex": _complex}
