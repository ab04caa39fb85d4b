"""Reads `define cube(x) = x*x*x`, a line of a rule file, into a function that program text can call."""

from __future__ import annotations

import contextlib
import functools
import itertools
import keyword
import re
from collections.abc import Iterable, Mapping

import numpy as np

from algsimp.ir import build, shapes
from algsimp.ir.build import Operand
from algsimp.ir.defined import DefinedOperator, inlined
from algsimp.ir.errors import AlgsimpError, AlgsimpTypeError, reworded
from algsimp.ir.interpret import compute, evaluate_nodes
from algsimp.ir.node import FLOAT64, Array, DType, Node, make, variable, walk
from algsimp.ir.operators import OPERATORS
from algsimp.ir.ops.record import REALS
from algsimp.ir.program import Program, Spec
from algsimp.read.numpy import functions
from algsimp.read.numpy.operands import UnknownExtentError, array
from algsimp.read.text.reader import Reader, read_text
from algsimp.read.text.syntax import Misread, parse

_NAME = r"[^\W\d]\w*"
_LINE = re.compile(
    rf"define\s+(?P<name>{_NAME})\s*\((?P<parameters>\s*{_NAME}\s*(,\s*{_NAME}\s*)*)\)\s*=(?P<body>.+)"
)
_TRIAL_SHAPES = ((3, 3), (3,), (), (3, 3, 3), (3, 3, 3, 3))
"""The operand shapes on which a body that needs ranks is tried. An extent of 3 also suits `cross`."""
_MOST_TRIALS = len(_TRIAL_SHAPES) ** 4
"""Enough to try every choice of shapes for four parameters, which takes a fraction of a second."""


class Definition:
    """A function that a rule file defines.

    A call becomes one node if the body is elementwise, and the operands and the value have one dtype. Any
    other call is replaced by the body, which means the same.
    """

    def __init__(
        self, name: str, parameters: tuple[str, ...], text: str, known: Mapping[str, Definition]
    ) -> None:
        self.name, self._parameters, self._known = name, parameters, known
        program = _trial_reading(text, parameters, known)
        if unbound := [name for name in program.inputs if name not in parameters]:
            raise AlgsimpError(f"the variable {unbound[0]} is unbound: it is not a parameter of {name}")
        if program.returns_tuple:
            raise AlgsimpError(f"the body of {name} is one expression")
        earlier = dict.fromkeys(line for definition in known.values() for line in definition.lines)
        self.lines: tuple[str, ...] = (*earlier, f"define {name}({', '.join(parameters)}) = {text}")
        self._steps = parse(text)
        self._typed_bodies: dict[DType, Node] = {}
        order = walk(inlined(program.outputs))
        parts = [node.operator for node in order if node.args]
        is_elementwise = all(part.kind == "elementwise" for part in parts) and not any(
            node.shape for node in order if node.op == "constant"
        )
        has_ranks = any(shapes.has_rank(spec.shape) for spec in program.inputs.values())
        self._operator = None
        if is_elementwise and not has_ranks and sum(node.op == "input" for node in order) == len(parameters):
            self._operator = DefinedOperator(
                name,
                self._evaluate,
                arity=len(parameters),
                cost=sum(part.cost for part in parts),
                kernel_cost=sum(
                    part.cost if part.kernel_cost is None else part.kernel_cost for part in parts
                ),
                singular=any(p.singular or p.divisor is not None or p.domain != REALS for p in parts),
                step=any(part.step for part in parts),
                rounds=True,
                keeps_nan=all(part.keeps_nan for part in parts),
                body=self._body,
                lines=self.lines,
            )

    def __call__(self, /, *operands: Operand, **named: Operand) -> Operand:
        rest = self._parameters[len(operands) :]
        if named and set(named) != set(rest):
            raise AlgsimpTypeError(
                f"expected each operand of {self.name}({', '.join(self._parameters)}) once"
            )
        operands += tuple(named[name] for name in rest if named)
        if len(operands) != len(self._parameters):
            raise AlgsimpTypeError(f"{self.name} takes {len(self._parameters)} operands, not {len(operands)}")
        body = self._value(*operands)
        if self._operator is None or not (
            isinstance(body, Node) and any(isinstance(x, Node) for x in operands)
        ):
            return body
        if any(isinstance(x, Node) and x.dtype != body.dtype for x in operands):
            return body
        return make(self._operator, tuple(build.cast(x, body.dtype) for x in operands))

    def _value(self, *operands: Operand) -> Operand:
        """The body, applied to the operands.

        Python numbers may give a Python number, which promotes as one.
        """
        reader = Reader({}, dict(zip(self._parameters, operands, strict=True)))
        reader.defined = self._known
        try:
            value: Operand = reader.run(self._steps[:-1])
        except Misread as fault:
            raise reworded(fault.cause, f"in {self.name}: {fault.message}") from None
        return value

    def _body(self, *operands: Operand) -> Node:
        return array(self._value(*operands))

    def _evaluate(self, *values: Array) -> Array:
        """Computes the body on arrays. It also takes long doubles, for the accuracy check."""
        dtype = np.result_type(*values)
        dtype = FLOAT64 if dtype == np.longdouble else dtype
        variables = [variable(name, dtype, ()) for name in self._parameters]
        if dtype not in self._typed_bodies:
            self._typed_bodies[dtype] = self._body(*variables)

        def visit(node: Node, operands: list[Array]) -> Array:
            if node.operator.special:  # SciPy has no long double loops
                operands = [np.asarray(x, arg.dtype) for x, arg in zip(operands, node.args, strict=True)]
            return np.asarray(compute(node, operands)) if node.args else node.value

        body = self._typed_bodies[dtype]
        return evaluate_nodes([body], visit, dict(zip(variables, values, strict=True)), keep=True)[body]


def _trial_reading(text: str, parameters: tuple[str, ...], known: Mapping[str, Definition]) -> Program:
    """Reads the body on arrays of unknown shape or, if it needs ranks, on the first trial shapes that fit."""
    try:
        return read_text(text, dict.fromkeys(parameters, Spec()), defined=known)
    except UnknownExtentError:
        choices = itertools.product(_TRIAL_SHAPES, repeat=len(parameters))
        for chosen in itertools.islice(choices, _MOST_TRIALS):
            with contextlib.suppress(AlgsimpError):
                return read_text(text, dict(zip(parameters, chosen, strict=True)), defined=known)
        # Its fault is then not the lack of shapes, and this names it.
        return read_text(text, dict.fromkeys(parameters, _TRIAL_SHAPES[0]), defined=known)


def read_definitions(lines: Iterable[str]) -> dict[str, Definition]:
    """The functions that `define` lines give, by name.

    Each line may use the earlier ones. Equal lines give the same operator.
    """
    known: dict[str, Definition] = {}
    for line in lines:
        if not (parts := _LINE.fullmatch(line)):
            raise AlgsimpError(f"expected 'define NAME(PARAMETERS) = EXPRESSION', not {line!r}")
        name, text = parts["name"], parts["body"].strip()
        parameters = tuple(parameter.strip() for parameter in parts["parameters"].split(","))
        if name in OPERATORS or keyword.iskeyword(name) or functions.find(name):
            raise AlgsimpError(f"{name} is built in, and cannot be defined")
        if len(set(parameters)) < len(parameters):
            raise AlgsimpError(f"{name} names a parameter twice")
        used = tuple(
            known[word] for word in dict.fromkeys(re.findall(rf"({_NAME})\s*\(", text)) if word in known
        )
        definition = _definition(name, parameters, text, used)
        if known.setdefault(name, definition) is not definition:
            raise AlgsimpError(f"{name} is already defined differently")
    return known


def last_operator(lines: Iterable[str]) -> DefinedOperator | None:
    """The operator that the last of the lines defines. This is how a pickle finds it again."""
    return list(read_definitions(lines).values())[-1]._operator


@functools.cache
def _definition(
    name: str, parameters: tuple[str, ...], text: str, used: tuple[Definition, ...]
) -> Definition:
    return Definition(name, parameters, text, {definition.name: definition for definition in used})
