"""The functions that programs may call, by name. Text and tracing share this vocabulary.

Each lowering takes NumPy's own parameter names, and gives NumPy's dtype and bits.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from algsimp.ir.build import Operand
from algsimp.ir.errors import AlgsimpError, AlgsimpTypeError, reworded
from algsimp.ir.operators import OPERATORS
from algsimp.read.numpy import elementwise, layout, library, linalg, opaque, products, reductions, scalars
from algsimp.read.numpy.operands import Lowering

DTYPES = scalars.DTYPES
_MODULE_NAMES = {"np": "numpy", "linalg": "numpy.linalg", "fft": "numpy.fft"} | {
    name: f"scipy.{name}" for name in ("special", "stats", "signal", "ndimage", "integrate")
}
_ALIASES = {
    **{alias: op.name for op in OPERATORS.values() for alias in op.aliases},
    **{op.path: op.name for op in OPERATORS.values() if op.special},
    **{f"linalg.{name}": name for name in ("matmul", "matrix_transpose", "outer", "tensordot", "vecdot")},
}

FUNCTIONS: dict[str, Lowering] = {name: getattr(layout, name) for name in layout.__all__}
"""The lowerings, by bare name; by dotted name where a submodule's function differs from its namesake."""
FUNCTIONS |= (
    elementwise.FUNCTIONS | reductions.FUNCTIONS | scalars.FUNCTIONS | linalg.FUNCTIONS | products.FUNCTIONS
)
FUNCTIONS |= dict.fromkeys(("asarray", "asanyarray"), layout.array)
FUNCTIONS |= {alias: FUNCTIONS[name] for alias, name in _ALIASES.items()}

ATTRIBUTES: dict[str, Callable[[Operand], object]] = {
    "T": layout.transpose,
    "mT": layout.matrix_transpose,
    "dtype": lambda x: layout.array(x).dtype,
    **{name: FUNCTIONS[name] for name in ("imag", "ndim", "real", "shape", "size")},
}
"""What computes each attribute of an array."""
METHODS = {
    "flatten": "ravel",
    **{name: name for name in FUNCTIONS if callable(getattr(np.ndarray, name, None))},
}
"""The function behind each array method."""


def call(name: str, args: Sequence[object], keywords: Mapping[str, object]) -> object:
    """What the function returns for these arguments. `name` is a key of `FUNCTIONS`, or what `find` gave."""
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


def call_method(name: str, x: object, args: Sequence[object], keywords: Mapping[str, object]) -> object:
    if name in ("reshape", "transpose") and len(args) > 1:
        args = (tuple(args),)
    return call(METHODS[name], (x, *args), keywords)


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
