"""The operations on series and frames that mean what NumPy's mean on their data."""

from __future__ import annotations

import dataclasses
import itertools
import operator
import sys
from typing import TYPE_CHECKING

import numpy as np

from algsimp.ir.node import DType
from algsimp.lazy.libraries import operands
from algsimp.read.trace.foreign import Unwrapped
from algsimp.read.trace.operations import Args, Function

if TYPE_CHECKING:
    import pandas as pd

# pandas runs these ufuncs as its own operators.
_AS_OPERATORS: dict[Function, Function] = {
    np.add: operator.add, np.subtract: operator.sub, np.multiply: operator.mul, np.divide: operator.truediv,
    np.floor_divide: operator.floordiv, np.remainder: operator.mod, np.power: operator.pow,
    np.negative: operator.neg, np.positive: operator.pos, np.absolute: operator.abs,
    np.less: operator.lt, np.less_equal: operator.le, np.greater: operator.gt, np.greater_equal: operator.ge,
    np.equal: operator.eq, np.not_equal: operator.ne,
    np.bitwise_and: operator.and_, np.bitwise_or: operator.or_, np.bitwise_xor: operator.xor,
}  # fmt: skip
_PLAIN_NAMES = (str, int, type(None))


@dataclasses.dataclass(frozen=True, eq=False)
class Labels:
    """A series' index and name, or a frame's index and columns."""

    kind: type
    axes: tuple[pd.Index, ...]
    name: str | int | None = None
    is_timed = True

    def wrap(self, array: object) -> object:
        named = {"name": self.name} if len(self.axes) == 1 else {}
        return self.kind(array, *[axis.view() for axis in self.axes], **named, copy=False)


def owns(value: object) -> bool:
    """Whether it is a series or a frame, pending or not. A subclass may give its operators any meaning."""
    pandas = sys.modules.get("pandas")
    is_real = pandas is not None and type(value) in (pandas.Series, pandas.DataFrame)
    return is_real or isinstance(operands.wrapper_of(value), Labels)


def data_of(value: pd.Series | pd.DataFrame) -> object | None:
    """A pending value itself, or a real one's NumPy array. None if one array cannot stand for it."""
    if operands.is_pending(value):
        return value
    dtypes = set(value.dtypes) if value.ndim == 2 else {value.dtype}
    return value.to_numpy() if len(dtypes) == 1 and operands.is_real(dtypes.pop()) else None


def unwrap(function: Function, args: Args) -> Unwrapped | None:
    """The elementwise `function` on the operands' data, unless pandas would align them or change a rule."""
    labels = [_labels(x) for x in args if owns(x)]
    result = _joined(labels[0], labels[-1]) if len(labels) <= 2 else None
    if result is None or (isinstance(function, np.ufunc) and len({x and x.kind for x in labels}) > 1):
        return None
    shape = tuple(map(len, result.axes))
    if not all(owns(x) or _is_plain_operand(x, shape) for x in args):
        return None
    data = _promoted(function, args) or [data_of(x) if owns(x) else x for x in args]
    if any(x is None for x in data) or not _agrees(_AS_OPERATORS.get(function, function), data):
        return None
    return Unwrapped(function, data, {}, result)


def _promoted(function: Function, args: Args) -> list[object] | None:
    """The operands' data, if a frame has mixed dtypes and `function` takes each column to float64 first."""
    dtypes = [_dtypes(x) for x in args]
    if all(len(x) < 2 for x in dtypes) or not all(
        operands.is_real(x) and x.kind != "b" for own in dtypes for x in own if x is not None
    ):
        return None
    samples = [
        [x if dtype is None else np.ones(1, dtype) for dtype in own]
        for x, own in zip(args, dtypes, strict=True)
    ]
    if any(isinstance(x, np.generic) for x in args):  # pandas turns it into a Python number
        return None
    with np.errstate(all="ignore"):
        try:
            results = {operands.dtype_of(function(*given)) for given in itertools.product(*samples)}
        except (ArithmeticError, TypeError, ValueError):
            return None
    if results != {np.dtype(np.float64)}:
        return None
    return [
        np.asarray(x, np.float64) if len(own) > 1 else data_of(x) if owns(x) else x
        for x, own in zip(args, dtypes, strict=True)
    ]


def _dtypes(value: pd.Series | pd.DataFrame) -> set[DType | None]:
    """The dtypes of an operand's columns. A Python number gives `{None}`."""
    if operands.is_number(value):
        return {None}
    is_frame = not operands.is_pending(value) and owns(value) and value.ndim == 2
    return set(value.dtypes) if is_frame else {operands.dtype_of(value)}


def _labels(value: pd.Series | pd.DataFrame) -> Labels | None:
    """The object's axes and name. None if it has metadata that only pandas knows how to pass on."""
    if isinstance(wrapper := operands.wrapper_of(value), Labels):
        return wrapper
    name = value.name if value.ndim == 1 else None
    if value.attrs or not value.flags.allows_duplicate_labels or type(name) not in _PLAIN_NAMES:
        return None
    return Labels(type(value), tuple(value.axes), name)


def _joined(left: Labels | None, right: Labels | None) -> Labels | None:
    """The result's labels, if the operands need no aligning. A series runs along the columns of a frame."""
    if left is None or right is None:
        return None
    pairs = zip(left.axes[::-1], right.axes[::-1], strict=False)
    if not all(one is other or (one.dtype == other.dtype and one.identical(other)) for one, other in pairs):
        return None
    larger = max(left, right, key=lambda labels: len(labels.axes))
    return larger if left.name == right.name else dataclasses.replace(larger, name=None)


def _is_plain_operand(value: object, shape: tuple[int, ...]) -> bool:
    return operands.is_number(value) or (operands.is_numpy(value) and operands.shape_of(value) in ((), shape))


def _agrees(function: Function, data: Args) -> bool:
    """Whether pandas gives NumPy's values and dtype."""
    if isinstance(function, np.ufunc):
        return True
    kinds = {np.dtype(type(x)).kind if operands.is_number(x) else operands.dtype_of(x).kind for x in data}
    if function in operands.LOGIC:
        return kinds == {"b"}
    if not operands.scalars_keep_dtype(data):  # pandas turns NumPy's scalars into Python's
        return False
    if function in operands.ROUNDED_DIVISIONS:  # pandas gives infinities and NaN where an integer meets zero
        return operands.is_number(data[1]) and data[1] != 0 and "b" not in kinds
    if "b" in kinds:  # pandas refuses some arithmetic on booleans
        return function in operands.COMPARISONS or (function in (operator.add, operator.mul) and "f" in kinds)
    return function in operands.OPERATORS
