"""The functions of NumPy and SciPy that a program may call without a lowering: the pure ones."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Iterator

import numpy as np

_CONTINUOUS = """
    convolve correlate cov cross cumprod cumsum cumulative_prod cumulative_sum dstack ediff1d gradient median
    meshgrid nanmax nanmean nanmin nansum pad partition repeat roll sort tile trapezoid tril triu
"""
"""The functions that never jump, raise on values or return a view."""
_NUMPY_FUNCTIONS = f"""{_CONTINUOUS}
    allclose append arange argmax argmin argpartition argsort array_equal array_split average bartlett
    blackman block corrcoef delete diagflat digitize geomspace hamming hanning histogram hsplit
    i0 insert interp isclose iscomplex isin isreal kaiser linspace logspace nanargmax nanargmin
    nancumprod nancumsum nanmedian nanpercentile nanprod nanquantile nanstd nanvar percentile piecewise
    polyder polyfit polyint quantile resize rot90 searchsorted split take take_along_axis tri unwrap
    vander vdot vsplit
"""
"""NumPy's top level also holds functions that write files or their arguments, so these go by name."""

_GATHERS = ("numpy.take", "numpy.take_along_axis", "operator.getitem")
"""They only move floats, and their indices are integers, which no rewrite changes."""
_FACTORISATIONS = ("numpy.linalg.cholesky", "numpy.linalg.det", "numpy.linalg.slogdet")
"""Like `inv`, they are continuous wherever the matrix is not singular."""

_SUBMODULES = (
    "numpy.linalg", "scipy.special", "numpy.fft", "scipy.fft", "scipy.integrate", "scipy.linalg",
    "scipy.ndimage", "scipy.signal", "scipy.spatial.distance",
    *[f"numpy.polynomial.{kind}" for kind in ("chebyshev", "hermite", "laguerre", "legendre", "polynomial")],
)  # fmt: skip
"""Each function of these computes a value from its arguments, apart from `_SETTINGS`."""
_SETTINGS = ("set", "get", "register", "skip", "test")
"""How the names begin of the functions that change or read a module's state."""
BARE_MODULES = ("numpy", *_SUBMODULES[:2], "numpy.fft")
"""Where a name with no module is looked up, in order."""

_STATISTICS = ("entropy", "gmean", "hmean", "iqr", "kurtosis", "rankdata", "sem", "skew", "zscore")
"""Of `scipy.stats`, which also has functions that draw random numbers."""
_UFUNC_METHODS = ("accumulate", "outer", "reduce")
_DISTRIBUTION_METHODS = ("pdf", "logpdf", "pmf", "logpmf", "cdf", "logcdf", "sf", "logsf", "ppf", "isf")
_BROADCASTING = frozenset(
    [f"numpy.{name}" for name in ("i0", "isclose", "iscomplex", "isreal")]
    + [f"scipy.special.{name}" for name in ("comb", "factorial", "factorial2", "lambertw", "perm", "zeta")]
    + [f"scipy.special.{name}" for name in ("polygamma", "softplus", "spherical_jn", "spherical_yn")]
)
"""Elementwise functions that are not ufuncs."""


@functools.cache
def names_in(module: str) -> frozenset[str]:
    """The pure functions of a module. It is imported only if it is one of those that have any."""
    if module == "numpy":
        ufuncs = [name for name, value in vars(np).items() if isinstance(value, np.ufunc)]
        return frozenset([*ufuncs, *_NUMPY_FUNCTIONS.split()])
    if module == "operator":
        return frozenset(["getitem"])  # indexing by several arrays
    if module == "scipy.stats":
        return frozenset(_STATISTICS)
    if module.startswith("numpy.") and isinstance(vars(np).get(module.removeprefix("numpy.")), np.ufunc):
        return frozenset(_UFUNC_METHODS)
    if module == "sympy":
        sympy = importlib.import_module(module)
        classes = {name: x for name, x in vars(sympy).items() if isinstance(x, sympy.FunctionClass)}
        return frozenset(name for name, x in classes.items() if x.__module__.startswith("sympy.functions."))
    if _is_distribution(module):
        return frozenset(filter(functools.partial(hasattr, _distribution(module)), _DISTRIBUTION_METHODS))
    return frozenset(_public_functions(module) if module in _SUBMODULES else ())


def _public_functions(module: str) -> Iterator[str]:
    imported = importlib.import_module(module)
    for name in imported.__all__:
        value = vars(imported).get(name)
        if callable(value) and not isinstance(value, type) and not name.startswith(_SETTINGS):
            yield name


def _is_distribution(module: str) -> bool:
    return module.rpartition(".")[0] == "scipy.stats"


def _distribution(path: str) -> object:
    """The distribution of `scipy.stats` with this dotted name, or None."""
    stats = importlib.import_module("scipy.stats")
    found = vars(stats).get(path.rpartition(".")[2])
    return found if isinstance(found, stats.rv_continuous | stats.rv_discrete) else None


def is_pure(path: str) -> bool:
    """Whether the function with this dotted name only computes a value from its arguments."""
    module, _, name = path.rpartition(".")
    return name in names_in(module)


def path_of(function: object) -> str | None:
    """The dotted name of a function that is public in one of the modules, whether or not it is pure."""
    name = getattr(function, "__name__", "")
    for module in ("numpy", *_SUBMODULES):
        if module in sys.modules and vars(sys.modules[module]).get(name) is function:
            return f"{module}.{name}"
    return None


def is_elementwise(path: str, function: object) -> bool:
    if isinstance(function, np.ufunc):
        return function.signature is None
    return path in _BROADCASTING or _is_distribution(path.rpartition(".")[0])


def is_continuous(path: str) -> bool:
    """Whether a small change in its float operands makes only a small change in its result."""
    module, _, name = path.rpartition(".")
    is_listed = module == "numpy" and name in _CONTINUOUS.split()
    return is_listed or module == "numpy.fft" or path in (*_GATHERS, *_FACTORISATIONS)
