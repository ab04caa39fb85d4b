"""`sympy.lambdify`, with fused kernels behind it."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import sympy

from algsimp.calls.caller import Caller
from algsimp.calls.compiled import is_plain
from algsimp.calls.first_calls import FirstCalls
from algsimp.calls.scalars import Block, Template, scalar_entry
from algsimp.compat.sympy_arithmetic import Arithmetic
from algsimp.ir import build
from algsimp.ir.errors import AlgsimpError, AlgsimpTypeError, reworded
from algsimp.ir.notation import fresh_names
from algsimp.ir.program import Program, Spec
from algsimp.lazy.jitted import Jitted
from algsimp.options import Options
from algsimp.pickling import Reduced, reduced
from algsimp.read.origin import Origin
from algsimp.read.sympy.graph import python_name
from algsimp.read.sympy.structure import SEQUENCES, entries
from algsimp.write.matrices import packed

Symbolic: TypeAlias = "sympy.Basic | str | Iterable[Symbolic]"
"""What `sympy.lambdify` takes as `args` or `expr`: SymPy objects, names or numbers, in nested sequences."""
Function = Callable[..., Any]
"""Takes and returns numbers or arrays of any library, in nested sequences."""

_NUMPY_MODULES, _OTHER_ARRAY_MODULES = {"numpy", "scipy"}, {"numexpr", "torch", "jax", "cupy"}
# Unpacking by assignment is what keeps a call on arrays under a microsecond. No text of the user's goes in.
_ENTRY = """
def entry(*args, **named):
    if named:
        args = this._bound(args, named)
    try:
        {pattern} = args
    except (TypeError, ValueError) as error:
        raise this._mismatch(args, error) from None
    if has_roots and this._arithmetic.takes_complex_root({values}):
        return this._by_sympys_code(args, [{values}])
    outputs = caller.latest.fast({values})
    if outputs is NotImplemented:
        return this._call(args, [{values}])
    return assemble(outputs)
"""


def lambdify(
    args: Symbolic,
    expr: Symbolic,
    modules: object = None,
    printer: object = None,
    use_imps: bool = True,
    dummify: bool = False,
    cse: bool | Callable[..., object] = False,
    docstring_limit: int | None = 1000,
    *,
    mode: str = "safe",
) -> Function:
    """A function that computes SymPy expressions, made and called as by `sympy.lambdify`.

    The entries of a matrix broadcast against each other, and a constant against the arguments. SymPy's own
    code takes over wherever a program might mean something else: for integer arithmetic, a user's own
    functions, sparse matrices, other `modules` or a `printer`.
    """
    options = Options(mode, cost="kernel")
    wanted = modules if isinstance(modules, list | tuple) else ["numpy" if modules is None else modules]
    names = [str(getattr(module, "__name__", module)) for module in wanted]
    if printer is None and set(names) <= _NUMPY_MODULES | _OTHER_ARRAY_MODULES:
        with contextlib.suppress(AlgsimpError):
            return Lambdified(args, expr, options, None if modules is None else names, docstring_limit, cse)
    function: Function = sympy.lambdify(args, expr, modules, printer, use_imps, dummify, cse, docstring_limit)
    return Jitted(function, options) if printer is None and set(names) <= _NUMPY_MODULES else function


class Lambdified(functools.partial[Any]):
    """The function that `lambdify` returns.

    It is a `partial`, since that reaches the entry function with no Python frame between.
    """

    __name__ = "lambdified"

    def __new__(cls, *args: object, **keywords: object) -> Lambdified:
        return super().__new__(cls, print)

    def __init__(
        self,
        args: Symbolic,
        expr: Symbolic,
        options: Options,
        modules: list[str] | None = None,
        docstring_limit: int | None = 1000,
        cse: bool | Callable[..., object] = False,
    ) -> None:
        self._args, self._expr, self._options = args, expr, options
        self._modules, self._docstring_limit, self._cse = modules, docstring_limit, cse
        self._parameters = _parameters(args)
        leaves: list[sympy.Basic] = []
        self._expressions: list[sympy.Basic] = []
        pattern = _pattern(self._parameters, leaves)
        self._layout = _layout(expr, self._expressions)
        self._assemble = _assembler(self._layout)
        self._origin, self._declared = _read(leaves, self._expressions)
        graph = self._origin.graph
        self._arithmetic = Arithmetic(
            self._expressions, graph.parts, list(map(graph.inputs.get, self._declared.inputs))
        )
        self._first_calls = FirstCalls(options)
        self._caller = self._new_caller()
        scope: dict[str, Any] = {"caller": self._caller, "assemble": self._assemble, "this": self}
        scope["has_roots"] = bool(self._arithmetic.roots)
        exec(_ENTRY.format(pattern=pattern, values=", ".join(f"v{k}" for k in range(len(leaves)))), scope)
        self._python_entry: Function = scope["entry"]
        self._enter_at(self._python_entry)

    def _new_caller(self) -> Caller:
        origin = self._origin
        return Caller(
            lambda *kinds: _with_broadcast_constants(origin.read_again(*kinds)),
            _with_broadcast_constants(self._declared),
            self._options,
            self._first_calls,
        )

    def _enter_at(self, entry: Function) -> None:
        """Makes `entry` the function that calls go to."""
        self.__setstate__((entry, (), {}, self.__dict__))  # type: ignore[attr-defined]

    def _call(self, args: Sequence[object], values: Sequence[object]) -> object:
        """Serves a kind of call that no kernel has been prepared for. `values` are the unpacked `args`."""
        if any(isinstance(value, sympy.Basic) for value in values):
            try:
                return self.__wrapped__(*args)
            except TypeError:  # NumPy's functions refuse SymPy's numbers
                values = [float(x) if isinstance(x, sympy.Basic) else x for x in values]
        if all(map(is_plain, values)) and self._arithmetic.differs_on(values):
            return self._by_sympys_code(args, values)
        try:
            if all(isinstance(value, float | int) for value in values):
                return self._on_scalars(args, values)
            return self._assemble(self._caller(*values))
        except AlgsimpError:  # a mask, a unit, or a dtype for which some function has no program
            return self.__wrapped__(*args)

    def _on_scalars(self, args: Sequence[object], values: Sequence[object]) -> object:
        """Serves a call on numbers alone.

        Once compiling pays, this installs a native entry function, which hands back what it cannot serve.
        """
        if self._first_calls.are_over and self.func is self._python_entry and self._native_entry:
            self._enter_at(self._native_entry)
            return self(*args)
        outputs = self._scalar_caller(*values)
        if np.isfinite(outputs).all() or not any(type(value) in (float, int) for value in values):
            return self._assemble(outputs)
        return self.__wrapped__(*args)  # Python's numbers may raise here, or give a complex root

    @functools.cached_property
    def _scalar_caller(self) -> Caller:
        """A separate caller for numbers.

        Their outputs must be checked, and the entry function runs the main caller's kernels with no check.
        """
        return self._new_caller()

    @functools.cached_property
    def _native_entry(self) -> Function | None:
        groups = [x if isinstance(x, list) else None for x in self._parameters]
        if any(isinstance(item, list) for group in groups for item in group or ()):
            return None
        inputs = {name: Spec((), float, spec.range) for name, spec in self._declared.inputs.items()}
        program = self._origin.read_again(inputs, {})
        if self._layout is None and program.outputs[0].dtype.kind != "f":
            return None  # it would come back as a float
        return scalar_entry(
            program,
            self._options,
            [None if group is None else len(group) for group in groups],
            self._layout,
            self._python_entry,
            takes_integers=not self._arithmetic.rounds_to_whole_numbers,
        )

    def _by_sympys_code(self, args: Sequence[object], values: Sequence[object]) -> object:
        """Computes each entry as SymPy's code does, and broadcasts as any other call does."""
        if not (sizes := [x.shape for x in values if isinstance(x, np.ndarray)]):
            return self.__wrapped__(*args)
        outputs = [np.asanyarray(output) for output in self._sympys_entries(*args)]
        with contextlib.suppress(ValueError):  # the arguments have no common shape
            common = np.broadcast_shapes(*sizes)
            pairs = zip(self._expressions, outputs, strict=True)
            outputs = [x if expression.free_symbols else np.full(common, x) for expression, x in pairs]
        return self._assemble([x if x.ndim else x[()] for x in outputs])

    @functools.cached_property
    def _sympys_entries(self) -> Function:
        return Jitted(self._by_sympy(self._expressions), self._options)

    @functools.cached_property
    def __wrapped__(self) -> Function:
        """SymPy's own function, whose source `inspect.getsource` then shows."""
        return self._by_sympy(self._expr)

    def _by_sympy(self, expr: Symbolic) -> Function:
        function: Function = sympy.lambdify(
            self._args, expr, self._modules, cse=self._cse, docstring_limit=self._docstring_limit
        )
        return function

    @property
    def __doc__(self) -> str | None:  # type: ignore[override]
        return self.__wrapped__.__doc__

    @functools.cached_property
    def __signature__(self) -> inspect.Signature:
        """One parameter for each argument, since SciPy's `curve_fit` counts them."""
        parameters: dict[str, inspect.Parameter] = {}
        for k, given in enumerate(self._parameters):
            name = python_name(given.name) if isinstance(given, sympy.Symbol) else f"_{k}"
            while name in parameters:
                name += "_"
            parameters[name] = inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD)
        return inspect.Signature(list(parameters.values()))

    def _bound(self, args: Sequence[object], named: dict[str, object]) -> tuple[object, ...]:
        try:
            return self.__signature__.bind(*args, **named).args
        except TypeError as error:
            raise AlgsimpTypeError(f"the function takes {self.__signature__}: {error}") from None

    def _mismatch(self, args: Sequence[object], error: Exception) -> AlgsimpError:
        message = f"expected a value for each of {self._parameters}"
        return reworded(error, message) if len(args) == len(self._parameters) else AlgsimpTypeError(message)

    def __repr__(self) -> str:
        return f"<lambdified{self.__signature__}>"

    def __reduce__(self) -> Reduced:
        return reduced(
            "Lambdified", args=self._args, expr=self._expr, options=self._options, modules=self._modules
        )


def _parameters(args: Symbolic) -> list[Symbolic]:
    """The `args` of `lambdify` as SymPy objects, in lists that nest as a call's arguments will."""
    if isinstance(args, str):
        return list(sympy.symbols(args, seq=True))
    if isinstance(args, set | frozenset):
        raise AlgsimpError("a set has no order")
    if not sympy.utilities.iterables.iterable(args):
        return [args]
    is_group = sympy.utilities.iterables.iterable
    return [sympy.Symbol(x) if isinstance(x, str) else _parameters(x) if is_group(x) else x for x in args]


def _pattern(parameter: Symbolic, leaves: list[sympy.Basic]) -> str:
    """Appends the leaves of `parameter`, and returns the assignment target that unpacks their values."""
    if isinstance(parameter, list):
        return f"[{', '.join(_pattern(item, leaves) for item in parameter)}]"
    leaves.append(parameter)
    return f"v{len(leaves) - 1}"


def _read(leaves: list[sympy.Basic], expressions: list[sympy.Basic]) -> tuple[Origin, Program]:
    """The expressions as a program that has one input for each argument, in order."""
    if any(x.is_Matrix for x in expressions):
        raise AlgsimpError("a matrix expression is no list of scalars")
    if any(not isinstance(x, sympy.Expr) or x.is_Matrix or isinstance(x, sympy.IndexedBase) for x in leaves):
        raise AlgsimpError("an argument is no scalar")
    if stand_ins := {x: sympy.Dummy() for x in leaves if not isinstance(x, sympy.Symbol)}:
        leaves, expressions = ([x.xreplace(stand_ins) for x in items] for items in (leaves, expressions))
    origin = Origin(expressions)
    if any(isinstance(part, sympy.Heaviside) for part in origin.graph.parts):
        origin = Origin([x.replace(sympy.Heaviside, _as_piecewise) for x in expressions])
    if any(map(_is_users_own, set(map(type, origin.graph.parts)))):
        raise AlgsimpError("only SymPy's code knows what a user's function means")
    declared = origin.read(dict.fromkeys(_input_names(leaves, origin.graph.inputs), Spec()))
    if len(declared.inputs) != len(leaves):
        raise AlgsimpError("the arguments do not match the symbols one to one")
    if any(node.attr("function", "").startswith(("sympy", "algsimp")) for node in declared.nodes()):
        raise AlgsimpError("SymPy's printer may know a quicker way to compute one of the functions")
    return origin, declared


def _as_piecewise(*args: sympy.Basic) -> sympy.Basic:
    """A `Heaviside` as SymPy prints it. Unlike NumPy's, it is a float64, and 1 at NaN."""
    return sympy.Heaviside(*args).rewrite(sympy.Piecewise, deep=False)


def _is_users_own(kind: type) -> bool:
    """Whether a class of expressions has an implementation attached, or is not SymPy's own."""
    is_sympys = issubclass(kind, sympy.Symbol) or (kind.__module__ or "sympy").startswith("sympy")
    return hasattr(kind, "_imp_") or not is_sympys


def _input_names(leaves: Sequence[sympy.Basic], named: Mapping[str, sympy.Basic]) -> list[str]:
    """The input that each argument feeds. As in SymPy, names match whatever the assumptions."""
    names = {symbol.name: name for name, symbol in named.items() if type(symbol) is sympy.Symbol}
    names |= {symbol: name for name, symbol in named.items()}
    spare = fresh_names("_unused", named)
    return [names.get(x) or (not x.is_Dummy and names.get(x.name)) or next(spare) for x in leaves]


def _layout(expr: Symbolic, expressions: list[sympy.Basic]) -> Template:
    """Appends the scalar expressions in `expr`, and returns how they nest in lists, tuples and matrices."""
    if isinstance(expr, SEQUENCES):
        parts = [_layout(item, expressions) for item in expr]
        return parts if isinstance(expr, list) else tuple(parts)
    if isinstance(expr, sympy.matrices.sparse.SparseRepMatrix | bool | sympy.logic.boolalg.BooleanAtom):
        raise AlgsimpError("SymPy gives this another type than an array")
    items, shape = entries(expr)
    expressions += items
    return None if shape is None else Block(shape)


def _assembler(layout: Template) -> Callable[[Sequence[object]], object]:
    """A function that gives the flat outputs of a program the structure that `layout` describes."""
    if layout is None:
        return operator.itemgetter(0)
    if isinstance(layout, list | tuple) and not any(part is not None for part in layout):
        return type(layout)

    def assembled(part: Template, outputs: Iterator[object]) -> object:
        if part is None:
            return next(outputs)
        if isinstance(part, Block):
            return packed(list(itertools.islice(outputs, math.prod(part.shape))), part.shape)
        items = [assembled(item, outputs) for item in part]
        return items if isinstance(part, list) else tuple(items)

    return lambda outputs: assembled(layout, iter(outputs))


def _with_broadcast_constants(program: Program) -> Program:
    """The program with its constant outputs broadcast against the inputs, if those have a common shape."""
    likes = {spec.shape: program.input_node(name) for name, spec in program.inputs.items()}.values()
    try:
        return program.with_outputs(
            node if node.op != "constant" else functools.reduce(build.broadcast_like, likes, node)
            for node in program.outputs
        )
    except AlgsimpError:
        return program
