"""`sympy.lambdify`, with fused kernels behind it."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import sympy

from algsimp.calls.arguments import is_plain
from algsimp.calls.caller import Caller
from algsimp.calls.redirecting import Redirecting
from algsimp.calls.scalars import scalar_entry
from algsimp.compat.sympy_arithmetic import Arithmetic
from algsimp.compat.sympy_nesting import Symbolic, assembler, in_matrices, layout_of, parameters_of, unpacking
from algsimp.compat.sympy_reader import read_expressions
from algsimp.ir import build
from algsimp.ir.errors import AlgsimpError, AlgsimpTypeError, reworded
from algsimp.ir.program import Program, Spec
from algsimp.lazy.jitted import Jitted
from algsimp.options import Options
from algsimp.pickling import Reduced, reduced
from algsimp.read.sympy.graph import python_name
from algsimp.write.matrices import Distinct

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
    if (has_roots{integer_tests}) and this._arithmetic.differs_on_numbers({values}):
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


class Lambdified(Redirecting):
    """The function that `lambdify` returns."""

    __name__ = "lambdified"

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
        self._parameters = parameters_of(args)
        leaves: list[sympy.Basic] = []
        entries: list[sympy.Basic] = []
        pattern = unpacking(self._parameters, leaves)
        self._layout = layout_of(expr, entries)
        self._distinct = Distinct(entries, in_matrices(self._layout))
        self._expressions = self._distinct.chosen(entries)
        self._assemble = self._distinct.before(assembler(self._layout))
        self._origin, self._declared = read_expressions(leaves, self._expressions)
        graph = self._origin.graph
        self._arithmetic = Arithmetic(
            self._expressions, graph.parts, list(map(graph.inputs.get, self._declared.inputs))
        )
        self._caller = self._new_caller()
        scope: dict[str, Any] = {"caller": self._caller, "assemble": self._assemble, "this": self}
        scope["has_roots"] = bool(self._arithmetic.roots)
        names = [f"v{k}" for k in range(len(leaves))]
        tests = "".join(f" or type({name}) is int" for name in names)
        exec(_ENTRY.format(pattern=pattern, values=", ".join(names), integer_tests=tests), scope)
        self._python_entry: Function = scope["entry"]
        self._enter_at(self._python_entry)

    def _new_caller(self) -> Caller:
        origin = self._origin
        return Caller(
            lambda *kinds: _with_broadcast_constants(origin.read_again(*kinds)),
            _with_broadcast_constants(self._declared),
            self._options,
            defers=True,
        )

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
        is_due = not self._scalar_caller.latest.next_is_in_numpy
        if is_due and self.func is self._python_entry and self._native_entry:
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
            program.with_outputs(self._distinct.repeated(program.outputs)),
            self._options,
            [None if group is None else len(group) for group in groups],
            self._layout,
            self._python_entry,
            largest_integer=self._arithmetic.largest_integer,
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
