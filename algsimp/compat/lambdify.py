"""`sympy.lambdify`, with fused kernels behind it."""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any

import sympy

from algsimp.calls.caller import Caller, UnsupportedArgumentError
from algsimp.ir import build
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.notation import fresh_names
from algsimp.ir.program import Program, Spec
from algsimp.lazy.jitted import Jitted
from algsimp.options import Options
from algsimp.pickling import Reduced, reduced
from algsimp.read.origin import Origin
from algsimp.read.sympy.reader import entries, named_symbols, python_name
from algsimp.write.matrices import packed

_NUMPY_MODULES, _OTHER_ARRAY_MODULES = {"numpy", "scipy"}, {"numexpr", "torch", "jax", "cupy"}
_SEQUENCES = (list, tuple, sympy.Tuple)
# Unpacking by assignment is what keeps a call on scalars under a microsecond. No text of the user's goes in.
_ENTRY = """
def entry(*args, **named):
    if named:
        args = this._bound(args, named)
    try:
        {pattern} = args
    except (TypeError, ValueError):
        raise AlgsimpError(f"expected a value for each of {{this._parameters}}") from None
    outputs = caller.latest.fast({values})
    if outputs is NotImplemented:
        try:
            outputs = caller({values})
        except UnsupportedArgumentError:
            return this._sympys(*args)
    return assemble(outputs)
"""


def lambdify(
    args: Any,
    expr: Any,
    modules: Any = None,
    printer: Any = None,
    use_imps: bool = True,
    dummify: bool = False,
    cse: Any = False,
    docstring_limit: int | None = 1000,
    *,
    mode: str = "safe",
) -> Callable[..., Any]:
    """A function that computes SymPy expressions, made and called as by `sympy.lambdify`.

    The entries of a matrix broadcast against each other, and a constant against the arguments. SymPy's own
    code takes over for what programs lack: complex numbers, rare functions, other `modules`, a `printer`.
    """
    options = Options(mode, cost="kernel")
    settings = (modules, printer, use_imps, dummify, cse, docstring_limit)
    wanted = modules if isinstance(modules, list | tuple) else ["numpy" if modules is None else modules]
    names = {str(getattr(module, "__name__", module)) for module in wanted}
    if printer is None and names <= _NUMPY_MODULES | _OTHER_ARRAY_MODULES:
        with contextlib.suppress(AlgsimpError):
            return Lambdified(args, expr, options)
    function: Callable[..., Any] = sympy.lambdify(args, expr, *settings)
    return Jitted(function, options) if printer is None and names <= _NUMPY_MODULES else function


class Lambdified(functools.partial[Any]):
    """A `partial`, since that reaches the generated entry with no Python frame between."""

    def __new__(cls, args: Any, expr: Any, options: Options) -> Lambdified:
        return super().__new__(cls, print)

    def __init__(self, args: Any, expr: Any, options: Options) -> None:
        self._given = args, expr, options
        self._parameters = _parameters(args)
        leaves: list[Any] = []
        expressions: list[Any] = []
        pattern, assemble = _pattern(self._parameters, leaves), _assembler(expr, expressions, whole=True)
        scope: dict[str, Any] = {error.__name__: error for error in (AlgsimpError, UnsupportedArgumentError)}
        scope |= {"caller": _caller(leaves, expressions, options), "assemble": assemble, "this": self}
        values = ", ".join(f"v{k}" for k in range(len(leaves)))
        exec(_ENTRY.format(pattern=pattern, values=values), scope)
        self.__doc__ = f"Created with algsimp.lambdify.\n\nSignature: {self.__signature__}"
        self.__name__ = "lambdified"
        self.__setstate__((scope["entry"], (), {}, self.__dict__))  # type: ignore[attr-defined]

    @functools.cached_property
    def __signature__(self) -> inspect.Signature:
        """SciPy's `curve_fit` counts the parameters."""
        parameters: dict[str, inspect.Parameter] = {}
        for k, given in enumerate(self._parameters):
            name = python_name(given.name) if isinstance(given, sympy.Symbol) else f"_{k}"
            while name in parameters:
                name += "_"
            parameters[name] = inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD)
        return inspect.Signature(list(parameters.values()))

    def _bound(self, args: Sequence[Any], named: dict[str, Any]) -> tuple[Any, ...]:
        try:
            return self.__signature__.bind(*args, **named).args
        except TypeError as error:
            raise AlgsimpError(f"the function takes {self.__signature__}: {error}") from None

    def __repr__(self) -> str:
        return f"<lambdified{self.__signature__}>"

    @functools.cached_property
    def _sympys(self) -> Any:
        return sympy.lambdify(*self._given[:2])

    def __reduce__(self) -> Reduced:
        args, expr, options = self._given
        return reduced("Lambdified", args=args, expr=expr, options=options)


def _parameters(args: Any) -> list[Any]:
    """SymPy objects, in lists that nest as the arguments will."""
    if isinstance(args, str):
        return list(sympy.symbols(args, seq=True))
    if isinstance(args, set | frozenset):
        raise AlgsimpError("a set has no order")
    if not sympy.utilities.iterables.iterable(args):
        return [args]
    is_group = sympy.utilities.iterables.iterable
    return [sympy.Symbol(x) if isinstance(x, str) else _parameters(x) if is_group(x) else x for x in args]


def _pattern(parameter: Any, leaves: list[Any]) -> str:
    """Appends the leaves of `parameter`, and returns the assignment target that unpacks their values."""
    if isinstance(parameter, list):
        return f"[{', '.join(_pattern(item, leaves) for item in parameter)}]"
    leaves.append(parameter)
    return f"v{len(leaves) - 1}"


def _caller(leaves: list[Any], expressions: list[Any], options: Options) -> Caller:
    if any(not isinstance(x, sympy.Expr) or x.is_Matrix or isinstance(x, sympy.IndexedBase) for x in leaves):
        raise AlgsimpError("an argument is no scalar")
    if stand_ins := {x: sympy.Dummy() for x in leaves if not isinstance(x, sympy.Symbol)}:
        leaves, expressions = ([x.xreplace(stand_ins) for x in items] for items in (leaves, expressions))
    origin = Origin(expressions)
    declared = origin.read(dict.fromkeys(_input_names(leaves, expressions), Spec()))
    if len(declared.inputs) != len(leaves):
        raise AlgsimpError("the arguments do not match the symbols one to one")
    return Caller(lambda *kinds: _spread(origin.read_again(*kinds)), _spread(declared), options)


def _input_names(leaves: Sequence[Any], expressions: list[Any]) -> list[str]:
    """The input that each argument feeds. As in SymPy, names match whatever the assumptions."""
    named = named_symbols(expressions)
    names = {symbol.name: name for name, symbol in named.items() if not symbol.is_Dummy}
    names |= {symbol: name for name, symbol in named.items()}
    spare = fresh_names("_unused", named)
    return [names.get(x) or (not x.is_Dummy and names.get(x.name)) or next(spare) for x in leaves]


def _assembler(expr: Any, expressions: list[Any], *, whole: bool = False) -> Callable[[Sequence[Any]], Any]:
    """Appends the scalar expressions in `expr`, and returns what gives their values its structure."""
    first = len(expressions)
    if isinstance(expr, _SEQUENCES):
        kind, parts = list if isinstance(expr, list) else tuple, [_assembler(x, expressions) for x in expr]
        if all(isinstance(part, operator.itemgetter) for part in parts):
            span = slice(first, len(expressions))
            return kind if whole else lambda outputs: kind(outputs[span])
        return lambda outputs: kind([part(outputs) for part in parts])
    items, shape = entries(expr)
    expressions += items
    if shape is None:
        return operator.itemgetter(first)
    return lambda outputs: packed(outputs[first : first + len(items)], shape)


def _spread(program: Program) -> Program:
    """The program with its constant outputs broadcast against the inputs, if those have a common shape."""
    likes = {spec.shape: program.input_node(name) for name, spec in program.inputs.items()}.values()
    try:
        return program.with_outputs(
            node if node.op != "constant" else functools.reduce(build.broadcast_like, likes, node)
            for node in program.outputs
        )
    except AlgsimpError:
        return program
