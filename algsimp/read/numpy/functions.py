"""NumPy's functions, lowered to table operators. Text and tracing share this vocabulary.

Each entry takes NumPy's own parameter names, and gives NumPy's dtype and bits.
"""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from algsimp.ir import build, composites, shapes
from algsimp.ir.build import Weak
from algsimp.ir.errors import AlgsimpError, AlgsimpTypeError, reworded
from algsimp.ir.node import BOOL, COMPLEX128, FLOAT64, INT64, DType, Node, checked_dtype
from algsimp.ir.operators import OPERATORS
from algsimp.read.numpy import layout, library, linalg, opaque, operands
from algsimp.read.numpy.operands import array, binary, operand

Function = Callable[..., Any]
_F = TypeVar("_F", bound=Function)

FUNCTIONS: dict[str, Function] = {name: getattr(layout, name) for name in layout.__all__}
"""The lowerings, by bare name; by dotted name where a submodule's function differs from its namesake."""
_MODULE_NAMES = {"np": "numpy", "linalg": "numpy.linalg", "fft": "numpy.fft"} | {
    name: f"scipy.{name}" for name in ("special", "stats", "signal", "ndimage", "integrate")
}


def call(name: str, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """`name` is a key of `FUNCTIONS`, or what `find` gave."""
    function = FUNCTIONS.get(name)
    try:
        return function(*args, **keywords) if function else opaque.call(name, args, keywords)
    except AlgsimpError:
        raise
    except (TypeError, ValueError, IndexError, OverflowError) as error:
        signature = inspect.signature(function or (lambda *args, **keywords: None))
        try:
            signature.bind(*args, **keywords)
        except TypeError as mismatch:
            parameters = ", ".join(signature.parameters)
            raise AlgsimpTypeError(f"{name}({parameters}): {mismatch}") from None
        raise reworded(error, f"{name} cannot take these arguments: {error}") from None


def find(written: str) -> str | None:
    """The name that `call` takes for a function, or None if it is unknown or not pure.

    `written` is a bare name ("jv") or has a module in front ("scipy.special.jv", "np.linalg.norm").
    """
    module, _, name = written.rpartition(".")
    head, dot, rest = module.partition(".")
    module = _MODULE_NAMES.get(head, head) + dot + rest
    if not module and name in FUNCTIONS:
        return name
    for candidate in [module] if module else library.BARE_MODULES:
        path = f"{candidate}.{name}"
        if (key := path.removeprefix("numpy.")) in FUNCTIONS:
            return _ALIASES.get(key, key)
        if name in FUNCTIONS and _is_lowered(candidate, name):
            return name
        if library.is_pure(path):
            return path
    return None


def name_of(function: object) -> str | None:
    """The name that `call` takes for one of NumPy's or SciPy's own functions; None for any other."""
    path = library.path_of(function)
    return path and find(path)


def _is_lowered(module: str, name: str) -> bool:
    """Whether the function of this name in `module` is the one that `FUNCTIONS` lowers."""
    # Where NumPy's top level has the name too, the two differ, as `trace` and `linalg.trace` do.
    return (
        module in ("numpy.linalg", "scipy.special")
        and name not in vars(np)
        and name in library.names_in(module)
    )


def known_names() -> set[str]:
    """Every function that may be written with no module."""
    return {name for name in FUNCTIONS if "." not in name}.union(*map(library.names_in, library.BARE_MODULES))


def _named(*names: str) -> Callable[[_F], _F]:
    def register(function: _F) -> _F:
        FUNCTIONS.update(dict.fromkeys(names, function))
        return function

    return register


def _apply(op: str, *values: Any) -> Node:
    return build.apply(op, *map(operand, values))


def _truth(x: Any) -> Node:
    return build.cast(operand(x), BOOL)


def _floating(x: Any) -> Node:
    """`x` in the dtype that NumPy's float-only ufuncs compute in."""
    return _apply("sqrt", x).args[0]


def _real_only(x: Any) -> Any:
    if array(x).dtype.kind == "c":
        raise AlgsimpTypeError("this function is not defined on complex numbers")
    return x


def _widest(*values: Any) -> DType:
    return COMPLEX128 if build.common_dtype(map(operand, values)).kind == "c" else FLOAT64


def _reduction(op: str) -> Function:
    def extreme(a: Any, axis: Any = None, *, keepdims: bool = False) -> Node:
        if isinstance(axis, Node | float):
            raise AlgsimpError(f"{op} reduces along an axis; for the elementwise one, write {op}imum(a, b)")
        return build.reduce(op, array(a), axis, keepdims)

    def total(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Node:
        if dtype is None:
            return build.reduce(op, array(a), axis, keepdims)
        dtype = checked_dtype(dtype)
        if op == "mean" and (dtype.kind in "biu" or dtype.itemsize < 4):
            raise AlgsimpError(f"mean with dtype={dtype} is not supported")
        return build.cast(build.reduce(op, build.cast(array(a), dtype), axis, keepdims), dtype)

    return extreme if op in ("max", "min") else total


def _typed_scalar(name: str) -> Function:
    return lambda x=0: layout.array(x, name)


for _op in OPERATORS.values():
    if _op.kind == "reduction":
        FUNCTIONS[_op.name] = _reduction(_op.name)
    elif _op.kind == "elementwise" and not _op.variadic:
        FUNCTIONS[_op.name] = functools.partial(_apply, _op.name)

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = {
    name: np.dtype(name)
    for name in (
        "bool",
        "bool_",
        "float16",
        "float32",
        "float64",
        "complex64",
        "complex128",
        "intp",
        *_INTEGERS,
    )
}
FUNCTIONS |= {name: _typed_scalar(name) for name in DTYPES}
FUNCTIONS |= {
    "astype": lambda x, dtype, *, copy=True: build.cast(array(x), checked_dtype(dtype)),
    "power": lambda x1, x2: operands.power(operand(x1), operand(x2)),
    "positive": operands.positive,
    "fabs": lambda x: _apply("absolute", _floating(_real_only(x))),
    "float_power": lambda x1, x2: _apply(
        "power", *[build.cast(operand(x), _widest(x1, x2)) for x in (x1, x2)]
    ),
    "divmod": lambda x1, x2: (_apply("floor_divide", x1, x2), _apply("remainder", x1, x2)),
    "logical_and": lambda x1, x2: _apply("bitwise_and", _truth(x1), _truth(x2)),
    "logical_or": lambda x1, x2: _apply("bitwise_or", _truth(x1), _truth(x2)),
    "logical_xor": lambda x1, x2: _apply("bitwise_xor", _truth(x1), _truth(x2)),
    "logical_not": lambda x: _apply("invert", _truth(x)),
    "isposinf": lambda x: _apply("equal", _real_only(x), math.inf),
    "isneginf": lambda x: _apply("equal", _real_only(x), -math.inf),
}


@_named("clip")
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Node:
    x, low, high = array(a), min if a_min is None else a_min, max if a_max is None else a_max
    if x.dtype.kind in "iu":
        low = None if type(low) is int and low <= np.iinfo(x.dtype).min else low
        high = None if type(high) is int and high >= np.iinfo(x.dtype).max else high
    if low is None:
        return operands.positive(x) if high is None else _apply("minimum", x, high)
    return _apply("maximum", x, low) if high is None else _apply("clip", x, low, high)


@_named("round", "around")
def _round(a: Any, decimals: int = 0) -> Any:
    x = array(a)
    if x.dtype.kind in "iu" and decimals >= 0:
        return x
    if x.dtype.kind == "c":
        return opaque.call("numpy.round", (x, decimals), {})
    if decimals == 0:
        return _apply("rint", x)
    if x.dtype == BOOL:
        raise AlgsimpError("booleans cannot be rounded to decimals")
    scale = math.prod([10.0] * min(abs(decimals), 309))  # NumPy's own product, which is not 10.0**decimals
    there, back = ("multiply", "divide") if decimals > 0 else ("divide", "multiply")
    rounded = _apply(back, _apply("rint", _apply(there, x, scale)), scale)
    return build.cast(_apply("keep", rounded), x.dtype)  # 57/100 is 0.57, and 0.01*57 is not


@_named("select")
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Node:
    conditions, choices = [array(c) for c in condlist], [operand(c) for c in (*choicelist, default)]
    if not conditions or len(conditions) != len(choices) - 1 or any(c.dtype != BOOL for c in conditions):
        raise AlgsimpError("select needs one boolean condition for each choice")
    dtype = build.common_dtype(choices)
    *branches, result = [build.cast(array(choice), dtype) for choice in choices]
    for condition, branch in reversed(list(zip(conditions, branches, strict=True))):
        result = _apply("where", condition, branch, result)
    return result


@_named("nan_to_num")
def _nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    result = x = array(x)
    if x.dtype.kind == "c":
        return opaque.call("numpy.nan_to_num", (x,), {"nan": nan, "posinf": posinf, "neginf": neginf})
    if x.dtype.kind != "f":
        return result
    largest = float(np.finfo(x.dtype).max)
    for test, value in (
        (_apply("isnan", x), nan),
        (_apply("equal", x, math.inf), largest if posinf is None else posinf),
        (_apply("equal", x, -math.inf), -largest if neginf is None else neginf),
    ):
        result = _apply("where", test, build.cast(operand(value), x.dtype), result)
    return result


@_named("count_nonzero")
def _count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Node:
    return build.reduce("sum", _truth(a), axis, keepdims)


@_named("any")
def _any(a: Any, axis: Any = None, *, keepdims: bool = False) -> Node:
    # Counting, unlike `max`, has a value over an empty axis.
    return _apply("not_equal", _count_nonzero(a, axis, keepdims=keepdims), 0)


@_named("all")
def _all(a: Any, axis: Any = None, *, keepdims: bool = False) -> Node:
    return _apply("equal", _count_nonzero(_apply("invert", _truth(a)), axis, keepdims=keepdims), 0)


@_named("ptp")
def _ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Node:
    return _apply("subtract", *[build.reduce(op, array(a), axis, keepdims) for op in ("max", "min")])


def _average(x: Node, axis: Any, keepdims: bool, ddof: Any = 0) -> Node:
    """As in `np.var`, which unlike `np.mean` sums float16 in float16."""
    if x.dtype.itemsize > 2 and type(ddof) is int and ddof == 0:
        return build.reduce("mean", x, axis, keepdims)
    axes = axis if isinstance(axis, tuple | list) else (axis,)
    sizes: list[Any] = [
        Weak(build.size(x, k if k is None else shapes.checked_axis(k, x.shape))) for k in axes
    ]
    count = functools.reduce(functools.partial(binary, "*"), sizes or [1])
    freedom = _apply("maximum", binary("-", count, ddof), 0)
    return build.cast(_apply("divide", build.reduce("sum", x, axis, keepdims), freedom), x.dtype)


@_named("var")
def _var(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Node:
    x = array(a)
    x = x if x.dtype.kind in "fc" else build.cast(x, FLOAT64)
    deviation = _apply(
        "subtract", x, _average(x, axis, keepdims=axis is not None or not shapes.has_rank(x.shape))
    )
    squares = [
        _apply("square", _apply(part, deviation)) for part in ("real", "imag")[: 1 + (x.dtype.kind == "c")]
    ]
    return _average(functools.reduce(functools.partial(_apply, "add"), squares), axis, keepdims, ddof)


@_named("std")
def _std(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Node:
    return _apply("sqrt", _var(a, axis, ddof=ddof, keepdims=keepdims))


@_named("diff")
def _diff(a: Any, n: int = 1, axis: int = -1) -> Node:
    if not 0 <= n <= 1000:
        raise AlgsimpError("diff's order must be from 0 to 1000")
    x = array(a)
    for _ in range(n):
        later, earlier = (layout.along(x, axis, part) for part in (slice(1, None), slice(None, -1)))
        x = _apply("not_equal" if x.dtype == BOOL else "subtract", later, earlier)
    return x


@_named("polyval")
def _polyval(p: Any, x: Any) -> Node:
    coefficients, total = array(p), layout.zeros_like(x)
    count = operands.extent(coefficients, 0)
    if not isinstance(count, int) or count > 10_000:
        raise operands.UnknownExtentError("polyval needs a known number of coefficients, 10,000 at most")
    for k in range(count):
        total = _apply("add", _apply("multiply", total, array(x)), build.getitem(coefficients, k))
    return total


@_named("sinc")
def _sinc(x: Any) -> Node:
    angle = _apply("multiply", math.pi, array(x))
    angle = _apply("where", angle, angle, np.finfo(angle.dtype).eps)
    return _apply("divide", _apply("sin", angle), angle)


@_named("logsumexp")
def _logsumexp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Node:
    return build.reduce("logsumexp", array(a), axis, keepdims)


@_named("softmax")
def _softmax(x: Any, axis: Any = None) -> Node:
    return composites.softmax(array(x), axis)


@_named("log_softmax")
def _log_softmax(x: Any, axis: Any = None) -> Node:
    return composites.log_softmax(array(x), axis)


@_named("float")
def _float(x: Any) -> float | Weak:
    return float(x) if isinstance(x, int | float | str) else Weak(build.cast(_single(x), FLOAT64))


@_named("int")
def _int(x: Any) -> int | Weak:
    return int(x) if isinstance(x, int | float) else Weak(build.cast(_single(x), INT64))


def _part(name: str, val: Any) -> Any:
    """`np.real` and `np.imag`, which leave a Python number one."""
    if type(val) in (int, float, complex):
        return getattr(val, name)
    return Weak(_apply(name, val)) if isinstance(val, Weak) else _apply(name, val)


FUNCTIONS |= {name: functools.partial(_part, name) for name in ("real", "imag")}


@_named("complex")
def _complex(real: Any = 0, imag: Any = 0) -> Any:
    if isinstance(real, int | float | complex) and isinstance(imag, int | float):
        return complex(real, imag)
    return binary("+", real, binary("*", 1j, imag))


def _single(x: Any) -> Node:
    if (node := array(x)).dtype.kind == "c":
        raise AlgsimpTypeError("a complex number does not convert to a real one: write real(z) or abs(z)")
    if node.shape:
        raise AlgsimpError("only a scalar converts to a Python number: for an array, write astype(x, dtype)")
    return node


FUNCTIONS |= linalg.FUNCTIONS
_ALIASES = {alias: op.name for op in OPERATORS.values() for alias in op.aliases}
_ALIASES |= {op.path: op.name for op in OPERATORS.values() if op.special}
_ALIASES |= {"asarray": "array", "asanyarray": "array"}
_ALIASES |= {
    f"linalg.{name}": name for name in ("matmul", "matrix_transpose", "outer", "tensordot", "vecdot")
}
FUNCTIONS |= {alias: FUNCTIONS[name] for alias, name in _ALIASES.items()}

ATTRIBUTES: dict[str, Callable[[Node], Any]] = {
    "T": build.transpose,
    "mT": layout.matrix_transpose,
    "dtype": lambda x: x.dtype,
    **{name: FUNCTIONS[name] for name in ("imag", "ndim", "real", "shape", "size")},
}
METHODS = {
    "flatten": "ravel",
    **{name: name for name in FUNCTIONS if callable(getattr(np.ndarray, name, None))},
}
"""The function behind each array method."""


def call_method(name: str, x: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    if name in ("reshape", "transpose") and len(args) > 1:
        args = (tuple(args),)
    return call(METHODS[name], (x, *args), keywords)
