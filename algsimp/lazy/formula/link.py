"""Turns a call that was traced as a formula into its script."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from algsimp.analysis.steps import pinned
from algsimp.calls.compiled import Compiled, compiled_for_shapes
from algsimp.ir.node import Node, make, walk
from algsimp.ir.program import Program
from algsimp.kernel.runtime.errstate import errors_are_trapped
from algsimp.lazy import plans
from algsimp.lazy.formula.attempt import Attempt, NotAFormula
from algsimp.lazy.formula.outside import MOST_VALUES, Known
from algsimp.lazy.formula.script import Line, Script
from algsimp.read.trace import kinds, operations, trees
from algsimp.read.trace.arrays import LazyArray, lazy_among, read_only
from algsimp.read.trace.operations import Args, Function, Keywords
from algsimp.read.trace.terms import Term, selected, symbolic_term
from algsimp.rewrite.cost import numpy_cost

_MOST_CHECKS_BEFORE_PLAIN = 12
"""The most checks in the script of a formula with nothing to fuse.

With more, its arguments alone send the call to the plain function.
"""
_CHOOSE_THEIR_ORDER = ("concatenate", "einsum", "transpose")
"""The operators whose result may not be in C order although every input is."""


@dataclass
class Formula:
    """What came of tracing a call as a formula."""

    script: Function | None = None
    """None if the call is not a formula."""
    compiled: Compiled | None = None
    """None if it has nothing to fuse. Its script then calls the function."""
    program: Program | None = None
    """What is compiled, at the extents of the traced call."""
    work: float = 0
    """For a store, what NumPy would do, in additions."""

    def is_only_products(self) -> bool:
        """Whether it is only matrix products, which are best done as they were written."""
        if self.program is None or self.compiled is None or (answer := self.compiled.answer) is None:
            return False
        nodes = plans.operations_in(self.program.outputs)
        are_products = all(x.op == "matmul" or x.operator.view for x in nodes if x.args)
        return are_products and answer.cost_after >= answer.cost_before

    def may_be_slower(self) -> bool:
        """Whether NumPy runs some of its steps, so that the plain call may be as good and quicker."""
        if self.program is None or self.compiled is None or self.compiled.is_stabilized:
            return False
        nodes = self.program.nodes()
        return any(
            x.operator.kind in ("contraction", "opaque") or x.op in ("concatenate", "elementwise_call")
            for x in nodes
        )


def trace_formula(attempt: Attempt, function: Function, args: Args, keywords: Keywords) -> Formula:
    """Traces a call, and builds a script that returns what the function does."""
    return _trace(attempt, function, args, keywords, _Linker.formula)


def trace_store(attempt: Attempt, function: Function, args: Args) -> Formula:
    """Traces a `Statement`'s function, and builds a script that does the store and returns True."""
    return _trace(attempt, function, args, {}, _Linker.store)


def _trace(
    attempt: Attempt,
    function: Function,
    args: Args,
    keywords: Keywords,
    link: Callable[[_Linker, object, Line], Formula],
) -> Formula:
    """Runs the function on stand-ins, so that it has no effect, and has `link` build the script."""
    script, outside = attempt.script, attempt.outside
    try:
        with np.errstate(all="ignore"):
            positional, named = script.arguments(args, keywords)
            stand_ins = [outside.admit(*pair, varies=True) for pair in zip(positional, args, strict=True)]
            by_name = {name: outside.admit(named[name], x, varies=True) for name, x in keywords.items()}
            result = attempt.tape.run(outside.admit(script.constant(function), function), stand_ins, by_name)
        if outside.has_changed():
            attempt.stop("it changes a container or a variable that is not its own")
        if not attempt.failure:
            return link(_Linker(attempt), result, script.forwarded(function, positional, named))
    except NotAFormula:
        pass
    except Exception as error:  # the plain call decides whether the caller sees it
        attempt.failure = attempt.failure or f"it raises {type(error).__name__}"
        attempt.is_on_error_path = True
    finally:
        outside.release()
    return Formula()


class _Linker:
    """Finishes a script: adds the program's call, and the lines that build the result."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt, self._script, self._outside = attempt, attempt.script, attempt.outside
        self._outputs: dict[int, tuple[str, Term]] = {}
        """For each buffer that the program makes, its register and its term."""
        self._after: list[str] = []
        """The lines that follow the program's call."""
        self._spelled: dict[int, str] = {}
        """The register for each part of the result, by its `id`."""
        self._reads: set[str] = set()
        """The registers from before the call that those lines read."""
        matrices = [x.array.term for x in self._arrays() if len(x.array.term.node.shape) > 1]
        self._has_several_matrices = len(matrices) > 1
        """If so, they may differ in order. A kernel follows most of them, where NumPy takes C order."""
        self._arranges = attempt.mixes_layouts or (
            self._has_several_matrices and not all(x.in_c_order for x in matrices)
        )
        """Whether the script checks the inputs' memory order, and gives the outputs NumPy's."""

    def formula(self, result: object, plain_call: Line) -> Formula:
        """Links a whole function. If it has nothing to fuse, its script ends with `plain_call`."""
        if any(trees.children(leaf) is not None for leaf in trees.leaves(result, MOST_VALUES)):
            self._attempt.stop("it returns too many values")
        for condition, outcome in self._attempt.assumptions:
            register = self._buffer(condition, condition)
            self._after.append(f"if {'not ' * outcome}{register}: break")
        returned = self._spell(result)
        nodes = walk(outputs := [term.node for _, term in self._outputs.values()])
        computed = set(nodes)
        for term in self._attempt.reductions:
            if term.node not in computed:
                self._attempt.exact_shapes |= term.inputs
        if not computed.issuperset(self._attempt.fallible):
            self._attempt.stop("it drops a result whose computation may raise")
        if self._attempt.calls_jitted and any(x.operator.rounds for x in pinned(nodes)):
            self._attempt.stop(
                "it may test another jitted function's result, which must keep its stable form"
            )
        if not plans.can_gain(outputs) and not self._attempt.assumptions:
            if len(self._script.lines) > _MOST_CHECKS_BEFORE_PLAIN:
                self._attempt.stop("it has nothing to fuse")
            for known in self._arrays():
                self._check_first(known, self._script.has_type(known.register, np.ndarray))
            return Formula(self._script.function(plain_call, is_repeatable=False))
        inputs = self._inputs(nodes)
        program = self._program(inputs)
        compiled = compiled_for_shapes(program, self._attempt.options)
        lines = [*self._call(compiled, inputs, nodes), *self._after, f"return {returned}"]
        reads = self._reads | {known.register for known in inputs}
        script = self._script.function(Line("\n".join(lines), reads), is_repeatable=True)
        return Formula(script, compiled, program)

    def store(self, result: object, plain_call: Line) -> Formula:
        """Links a statement that stores into an array.

        Its value is computed in mid-call, so in safe mode it has NumPy's own bits.
        """
        script, parts = self._script, list(trees.children(result) or ())
        if len(arrays := [x for x in lazy_among(parts) if x.mask is None and x.term.node.shape]) < len(parts):
            self._attempt.stop("it does not store an array in an array")
        _, target, value = arrays
        if not (target.memory and target.memory.is_input) or self._attempt.assumptions:
            self._attempt.stop("it does not store an array in a view")
        node, old = value.term.node, target.term.node
        if (node.shape, node.dtype) != (old.shape, old.dtype) or not plans.can_gain([node]):
            self._attempt.stop("it converts the value, or has nothing to fuse")
        view, is_safe = self._spell(target), self._attempt.options.mode == "safe"
        out = self._buffer(value, symbolic_term(make("keep", (node,)) if is_safe else node))
        program = self._program(inputs := self._inputs(nodes := walk([node])))
        compiled = compiled_for_shapes(program, self._attempt.options)
        registers = [known.register for known in inputs]
        tests = [
            f"not {script.constant(np.may_share_memory)}({view}, {x.register})"
            for x in inputs
            if type(x.value) is np.ndarray
        ]
        tests.append(f"{script.constant(compiled)}.into({', '.join([view, *registers])})")
        lines = [*self._after, f"if {' and '.join(tests)}: return True", *self._call(compiled, inputs, nodes)]
        lines += [f"if {out}.shape != {view}.shape: break", f"{view}[...] = {out}", "return True"]
        function = script.function(Line("\n".join(lines), {*self._reads, *registers}), is_repeatable=True)
        return Formula(function, compiled, program, sum(map(numpy_cost, nodes)))

    def _inputs(self, nodes: list[Node]) -> list[Known]:
        """The script's known values that `nodes` read."""
        read = set(nodes)
        return [known for node, known in self._outside.inputs.items() if node in read]

    def _arrays(self) -> list[Known]:
        """The script's known values that have axes."""
        return [known for node, known in self._outside.inputs.items() if node.shape]

    def _program(self, inputs: list[Known]) -> Program:
        """Inputs that are not parameters are named by position, so that equal formulas share a program."""
        taken = self._script.parameters.names
        spare = (name for k in itertools.count() if (name := f"v{k}") not in taken)
        names = {x.array.term.node: x.register if x.register in taken else next(spare) for x in inputs}
        return plans.program_of([term.node for _, term in self._outputs.values()], names, {})

    def _call(self, compiled: Compiled, inputs: list[Known], nodes: list[Node]) -> list[str]:
        """The lines that call the program. Its native entry checks the arrays that only it reads."""
        script, registers = self._script, [known.register for known in inputs]
        late = [f"not {script.constant(errors_are_trapped)}()"]
        has_fixed_shape = any(node.attr("shape") or node.attr("result_shape") for node in nodes)
        has_matrices = any(len(term.node.shape) > 1 for _, term in self._outputs.values())
        orders_outputs = self._arranges and has_matrices
        viewed = {register for line in script.lines for register in line.reads}
        for known in self._arrays():
            is_unread = known.register not in registers and known.register not in viewed
            is_exact = (
                has_fixed_shape or is_unread or bool(known.array.term.inputs & self._attempt.exact_shapes)
            )
            if orders_outputs and not is_exact and len(known.array.term.node.shape) > 1:
                self._check_first(known, f"{_array_test(script, known, is_exact)} and {_order_test(known)}")
            elif is_exact or known.register in viewed:
                self._check_first(known, _array_test(script, known, is_exact))
            else:
                late.append(_array_test(script, known, is_exact=False))
            if np.size(known.value):  # NumPy's warnings for an empty array depend on how it was written
                late.append(f"{known.register}.size")
        program, declined = script.constant(compiled), script.constant(NotImplemented)
        outputs = [register for register, _ in self._outputs.values()]
        out, call = script.register() if outputs[1:] else outputs[0], f"({', '.join(registers)})"
        return [
            f"{out} = {program}.fast",  # CPython reads an attribute quicker than it looks up a method
            f"if ({out} := {out}{call}) is {declined}:",
            f" if not ({' and '.join(late)}) or ({out} := {program}{call}) is {declined}: break",
            *[f"{', '.join(outputs)} = {out}"] * len(outputs[1:2]),
        ]

    def _check_first(self, known: Known, test: str) -> None:
        """Puts a test of an array before the first line that reads it."""
        lines = self._script.lines
        first = next((k for k, line in enumerate(lines) if known.register in line.reads), len(lines))
        lines.insert(first, Line(f"if not ({test}): break", [known.register]))

    def _spell(self, value: object) -> str:
        """An expression for part of the result. An object that is returned twice is built once."""
        if id(value) not in self._spelled:
            if not (text := self._build(value)).isidentifier():
                self._after.append(f"{(register := self._script.register())} = {text}")
                text = register
            self._spelled[id(value)] = text
        return self._spelled[id(value)]

    def _build(self, value: object) -> str:
        """An expression that builds part of the result anew at each call."""
        constant, kind = self._script.constant, type(value)
        if type(value) is LazyArray:
            return self._array(value)
        if (register := self._outside.register_of(value)) is not None:
            return register
        if (
            type(value) is np.ndarray
            and value.base is None
            and value.flags.writeable
            and kinds.is_data(value)
        ):
            return f"{constant(value)}.copy('K')"
        if kind is not np.ndarray and kinds.is_data(value):
            return constant(value)
        if (items := trees.children(value)) is None:
            self._attempt.stop(f"it returns a {kind.__name__}")
        keys = list(map(self._spell, value)) if type(value) is dict else ()
        return self._script.container(kind, list(map(self._spell, items)), keys)

    def _array(self, array: LazyArray) -> str:
        """An expression for a returned array: an input, an output of the program, or a view of either."""
        known, constant = self._outside.known.get(id(array)), self._script.constant
        if known and (array.term.is_weak or array.term.node.op == "input"):
            self._reads.add(known.register)
            return known.register
        if (mask := array.mask) is not None:
            parts = self._buffer(array, array.term, is_read=True), self._buffer(mask, mask, is_read=True)
            return f"{constant(selected)}({constant(array.term)}, {', '.join(parts)})"
        if array.detach() or array.memory is None:
            if (join := self._attempt.joins.get(array.term)) is not None:  # NumPy packs scalars quicker
                return self._script.call(operations.ARRAY, *join, self._spell)
            return self._buffer(array, array.term)
        if array.is_lone_diagonal():
            return f"{constant(read_only)}({self._buffer(array, array.term)})"
        owner = self._buffer(array.memory, array.memory.term, is_read=array.memory.is_input)
        for step in array.path:  # each is taken once, since a reshape may be a copy
            if id(step) not in self._spelled:
                self._spelled[id(step)] = register = self._script.register()
                view = self._script.call(
                    step.operation, (array, *step.args), step.keywords, functools.partial(_named, owner)
                )
                self._after.append(f"{register} = {view}")
            owner = self._spelled[id(step)]
        return owner

    def _buffer(self, key: object, term: Term, is_read: bool = False) -> str:
        """The register for a term's value, which becomes an output of the program.

        With `is_read`, an input gives its own register instead of being copied.
        """
        if is_read and term.node in self._outside.inputs:
            self._reads.add(register := self._outside.inputs[term.node].register)
            return register
        if id(key) not in self._outputs:
            self._outputs[id(key)] = register, _ = self._script.register(), term
            is_matrix = len(term.strides or ()) > 1
            if term.is_weak or (term.kind is np.ndarray and not term.node.shape):
                convert = term.kind if term.is_weak else np.array
                self._after.append(f"{register} = {self._script.constant(convert)}({register})")
            elif term.has_gaps or (is_matrix and self._arranges and self._has_other_orders(term)):
                self._after.append(f"{register} = {self._script.constant(term.arrange)}({register})")
            elif is_matrix and self._has_several_matrices and not self._arranges:
                self._after.append(f"if not {register}.flags.c_contiguous: break")
        return self._outputs[id(key)][0]

    def _has_other_orders(self, term: Term) -> bool:
        """Whether NumPy's matrix or the program's may not be in C order. A kernel follows all its inputs."""
        terms = [term, *[known.array.term for known in self._arrays()]]
        is_mixed = any(x.op in _CHOOSE_THEIR_ORDER for x in plans.operations_in([term.node]))
        return is_mixed or not all(x.in_c_order for x in terms)


def _order_test(known: Known) -> str:
    """The test that an array's axes lie in the order that they had when it was traced."""
    flags = np.asarray(known.value).flags
    if flags.c_contiguous or flags.f_contiguous:
        return f"{known.register}.flags.{'c' if flags.c_contiguous else 'f'}_contiguous"
    return f"{known.register}.strides == {known.array.term.strides}"


def _array_test(script: Script, known: Known, is_exact: bool) -> str:
    """The test that a register holds an array of the traced dtype and rank, or with `is_exact` shape."""
    name, array = known.register, np.asarray(known.value)
    tests = [script.has_type(name, np.ndarray), f"{name}.dtype == {script.constant(array.dtype)}"]
    tests.append(f"{name}.shape == {array.shape}" if is_exact else f"{name}.ndim == {array.ndim}")
    if is_exact and array.ndim > 1:
        tests.append(f"{name}.strides == {array.strides}")
    return " and ".join(tests)


def _named(register: str, array: LazyArray) -> str:
    return register
