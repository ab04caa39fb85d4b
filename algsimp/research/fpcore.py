"""Reads FPCore, the format of FPBench and Herbie, as programs over arrays of one shape."""

from __future__ import annotations

import contextlib
import functools
import itertools
import keyword
import math
import re
from collections.abc import Callable, Generator, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from algsimp.ir import build, shapes
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import BOOL, DType, Node, constant, variable
from algsimp.ir.program import Program, Spec
from algsimp.read.text.reader import Reader
from algsimp.read.text.syntax import parse
from algsimp.rewrite.rulebook.fold import folded

Form = Any
"""An S-expression: a token, or a list of forms. A malformed one raises where it is taken apart."""
Scope = dict[str, Node]
Task = Generator[tuple[Form, Scope, DType], Node, Node]
"""Yields each expression whose value it needs, so that nesting takes no recursion."""

_TOKEN = re.compile(r';[^\n]*|"(?:[^"\\]|\\.)*"|[()\[\]"]|[^\s()\[\]";]+', re.DOTALL)
_NUMBER = re.compile(r"(#[ei])?[-+]?\.?\d.*")
_MOST_STEPS = 500_000
"""Evaluation steps for one core, which stops a loop that never ends."""
_PRECISIONS = {
    "binary16": "float16",
    "binary32": "float32",
    "binary64": "float64",
    "real": "float64",
    "integer": "float64",
}
_CONSTANTS = {
    "E": math.e, "LOG2E": math.log2(math.e), "LOG10E": math.log10(math.e), "LN2": math.log(2),
    "LN10": math.log(10), "PI": math.pi, "PI_2": math.pi / 2, "PI_4": math.pi / 4, "M_1_PI": 1 / math.pi,
    "M_2_PI": 2 / math.pi, "M_2_SQRTPI": 2 / math.sqrt(math.pi), "SQRT2": math.sqrt(2),
    "SQRT1_2": math.sqrt(0.5), "INFINITY": math.inf, "NAN": math.nan,
}  # fmt: skip
_SAME_NAME = """exp exp2 expm1 log log2 log10 log1p sqrt cbrt hypot sin cos tan sinh cosh tanh erf erfc
    ceil floor trunc fmod fmax fmin copysign isfinite isinf isnan signbit"""
_FUNCTIONS = {
    **{name: name for name in _SAME_NAME.split()},
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    "fabs": "absolute", "pow": "power", "nearbyint": "rint", "rint": "rint", "not": "invert",
}  # fmt: skip
_FOLDS = {
    "+": "add",
    "-": "subtract",
    "*": "multiply",
    "/": "divide",
    "and": "bitwise_and",
    "or": "bitwise_or",
}
_COMPARISONS = {
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
    "==": "equal",
    "!=": "not_equal",
}
"""Each may take more than two operands."""
_COMPENSATED_SUM = """
x_high = x*splitter - (x*splitter - x); x_low = x - x_high
y_high = y*splitter - (y*splitter - y); y_low = y - y_high
product = x*y; total = product + z; z_part = total - product
error = x_high*y_high - product + x_high*y_low + x_low*y_high + x_low*y_low
error = error + ((product - (total - z_part)) + (z - z_part))
keep(where(isfinite(error), total + error, total))
"""


def read_fpcore(text: str, filename: str) -> Iterator[tuple[str, Program | str]]:
    """Each core's name, and its program or the reason that it has none."""
    functions: dict[str, list[Form]] = {}
    for line, form in _forms(text, filename):
        if form[:1] != ["FPCore"] or len(form) < 3:
            raise AlgsimpError(f"{filename}:{line}: expected (FPCore (arguments) properties body)")
        core, name = form[1:], f"{Path(filename).stem}:{line}"
        if isinstance(core[0], str):
            name = core.pop(0)
            functions[name] = core
        try:
            name = str(_properties(core[1:-1]).get(":name", name)).strip('"')
            yield name, _Reader(functions).program(core)
        except AlgsimpError as error:
            yield name, f"{filename}:{line}: {error}"
        except (ArithmeticError, IndexError, TypeError, ValueError):
            yield name, f"{filename}:{line}: the FPCore is malformed"


def _forms(text: str, filename: str) -> Iterator[tuple[int, list[Form]]]:
    """Each top-level S-expression as nested lists of tokens, with its first line."""
    stack: list[list[Form]] = []
    line = start = 1
    position = 0
    for found in _TOKEN.finditer(text):
        line, position, token = line + text.count("\n", position, found.start()), found.start(), found[0]
        if token in ("(", "["):
            start = start if stack else line
            stack.append([])
        elif token.startswith(";"):
            continue
        elif not stack or token == '"':
            raise AlgsimpError(f"{filename}:{line}: unexpected {token}")
        elif token not in (")", "]"):
            stack[-1].append(token)
        elif len(stack) > 1:
            stack[-2].append(stack.pop())
        else:
            yield start, stack.pop()
    if stack:
        raise AlgsimpError(f"{filename}:{start}: this parenthesis is never closed")


def _properties(items: list[Form]) -> dict[str, Form]:
    if len(items) % 2 or not all(str(key).startswith(":") for key in items[::2]):
        raise ValueError
    return dict(zip(items[::2], items[1::2], strict=True))


def _precision(properties: dict[str, Form], outer: DType) -> DType:
    if properties.get(":round", "nearestEven") != "nearestEven":
        raise AlgsimpError(f"the rounding mode {properties[':round']} is not supported")
    if (name := properties.get(":precision")) and str(name) not in _PRECISIONS:
        raise AlgsimpError(f"the precision {name} is not supported")
    return np.dtype(_PRECISIONS[name]) if name else outer


def _number(token: str) -> float:
    token = re.sub("^#[ei]", "", token)  # Racket's marks for exact and inexact, which Herbie's files carry
    if "x" in token.lower():
        return float.fromhex(token)
    return float(Fraction(token)) if "/" in token else float(token)


def _apply(op: str, *operands: build.Operand) -> Node:
    return folded(build.apply(op, *operands))


def _round(x: Node) -> Node:
    """C's `round`: halves go away from zero."""
    whole = _apply("trunc", x)
    is_far = _apply("greater_equal", _apply("absolute", _apply("subtract", x, whole)), 0.5)
    return _apply("where", is_far, _apply("add", whole, _apply("sign", x)), whole)


def _fused_multiply_add(x: Node, y: Node, z: Node) -> Node:
    """`x*y + z` with the rounding errors of the product (Dekker) and of the sum (Knuth) added back."""
    dtype = build.common_dtype((x, y, z))
    splitter = 2.0 ** ((np.finfo(dtype).nmant + 2) // 2) + 1
    values = {"x": x, "y": y, "z": z, "splitter": splitter}
    return Reader({}, values).run(parse(_COMPENSATED_SUM))[0][0]  # type: ignore[no-any-return]


_COMPOSITES: dict[str, Callable[..., Node]] = {
    "cast": lambda x: x,
    "fma": _fused_multiply_add,
    "fdim": lambda x, y: _apply("maximum", _apply("subtract", x, y), 0),
    "round": _round,
}


class _Reader:
    """Evaluates one core into the IR. `functions` holds the named cores that it may call."""

    def __init__(self, functions: dict[str, list[Form]]) -> None:
        self._functions, self._steps = functions, 0

    def program(self, core: list[Form]) -> Program:
        arguments, *items, body = core
        properties = _properties(items)
        dtype = _precision(properties, np.dtype(float))
        scope: Scope = {}
        for argument in arguments:
            if isinstance(argument, list) and (argument[0] != "!" or len(argument) % 2):
                raise AlgsimpError("tensor arguments are not supported")
            *annotation, symbol = argument if isinstance(argument, list) else [argument]
            name = re.sub(r"\W", "_", symbol)
            while not _is_free(name, scope):
                name += "_"
            scope[symbol] = variable(name, _precision(_properties(annotation[1:]), dtype), shapes.UNKNOWN)
        ranges = self._ranges(properties.get(":pre"), scope, dtype)
        inputs = {node.name: Spec(None, node.dtype, ranges.get(node)) for node in scope.values()}
        is_array = isinstance(body, list) and body[0] == "array"
        outputs = [self._value(part, scope, dtype) for part in (body[1:] if is_array else [body])]
        return Program(inputs, tuple(outputs), is_array)

    def _ranges(self, precondition: Form, scope: Scope, dtype: DType) -> dict[Node, tuple[float, float]]:
        """The ranges from those terms of a precondition that compare an argument with a number."""
        ranges: dict[Node, tuple[float, float]] = {}
        tests: list[Node] = []
        with contextlib.suppress(AlgsimpError):
            tests += [self._value(precondition, scope, dtype)] if precondition else []
        for test in tests:  # grows as it goes
            if test.op == "bitwise_and":
                tests += test.args
            elif test.op.startswith(("less", "greater")):
                small, large = test.args if test.op.startswith("less") else test.args[::-1]
                for node, bound, side in ((large, small, 1), (small, large, -1)):
                    if node.op == "input" and bound.number is not None:
                        end = bound.number
                        if not test.op.endswith("equal"):
                            end = float(np.nextafter(bound.value, dtype.type(side * math.inf)))
                        low, high = ranges.get(node, (-math.inf, math.inf))
                        ranges[node] = (max(low, end), high) if side > 0 else (low, min(high, end))
        return ranges

    def _value(self, expression: Form, scope: Scope, dtype: DType) -> Node:
        """Evaluates an expression, with a stack of generators in place of recursion."""
        tasks = [self._task(expression, scope, dtype)]
        value: Any = None
        while tasks:
            self._steps += 1
            if self._steps > _MOST_STEPS:
                raise AlgsimpError("it is too long when unrolled")
            try:
                tasks.append(self._task(*tasks[-1].send(value)))
                value = None
            except StopIteration as stop:
                tasks.pop()
                value = stop.value
        assert isinstance(value, Node)
        return value

    def _task(self, expression: Form, scope: Scope, dtype: DType) -> Task:
        if isinstance(expression, str):
            return _atom(expression, scope, dtype)
        head, *rest = expression
        if head == "!":
            return (yield rest[-1], scope, _precision(_properties(rest[:-1]), dtype))
        if head == "digits":
            mantissa, exponent, base = map(int, rest)
            return build.cast(mantissa * float(base) ** exponent, dtype)
        if head in ("let", "let*"):
            bindings, body = rest
            return (yield body, (yield from _bound(head, bindings, 1, scope, dtype)), dtype)
        if head in ("while", "while*"):
            test, bindings, body = rest
            scope = yield from _bound(head, bindings, 1, scope, dtype)
            while continues := (yield test, scope, dtype).number:
                scope = yield from _bound(head, bindings, 2, scope, dtype)
            if continues is None:
                raise AlgsimpError("the length of a loop depends on the arguments")
            return (yield body, scope, dtype)
        if head == "if":
            test, first, second = rest
            choice = yield test, scope, dtype
            if choice.number is not None:
                return (yield first if choice.number else second, scope, dtype)
            return _apply("where", choice, (yield first, scope, dtype), (yield second, scope, dtype))
        if not any(
            head in table for table in (self._functions, _FUNCTIONS, _FOLDS, _COMPARISONS, _COMPOSITES)
        ):
            raise AlgsimpError(f"{head} is not supported")
        operands = []
        for part in rest:
            operands.append((yield part, scope, dtype))
        if head in self._functions:
            arguments, *items, body = self._functions[head]
            symbols = [argument if isinstance(argument, str) else argument[-1] for argument in arguments]
            return (
                yield body, dict(zip(symbols, operands, strict=True)), _precision(_properties(items), dtype)
            )
        return _operation(head, operands, dtype)


def _is_free(name: str, scope: Scope) -> bool:
    return not keyword.iskeyword(name) and all(node.name != name for node in scope.values())


def _bound(
    head: str, bindings: list[Form], column: int, scope: Scope, dtype: DType
) -> Generator[tuple[Form, Scope, DType], Node, Scope]:
    """The scope with the bindings of a `let` or a `while`, whose values are in `column`."""
    inner = dict(scope)
    for binding in bindings:
        inner[binding[0]] = yield binding[column], inner if head.endswith("*") else scope, dtype
    return inner


def _atom(token: str, scope: Scope, dtype: DType) -> Node:
    if token in scope:
        return scope[token]
    if token in ("TRUE", "FALSE"):
        return constant(token == "TRUE")
    if token not in _CONSTANTS and not _NUMBER.fullmatch(token):
        raise AlgsimpError(f"{token} is not defined")
    return build.cast(_CONSTANTS[token] if token in _CONSTANTS else _number(token), dtype)


def _operation(head: str, operands: list[Node], dtype: DType) -> Node:
    """Applies an operator to its operands unrounded, and rounds the result to the precision in force."""
    operands = [x if x.dtype == BOOL else build.cast(x, np.promote_types(x.dtype, dtype)) for x in operands]
    if head in _COMPARISONS:
        pairs = itertools.combinations(operands, 2) if head == "!=" else itertools.pairwise(operands)
        head, operands = "and", [_apply(_COMPARISONS[head], *pair) for pair in pairs]
    if head in ("-", "/") and len(operands) == 1:
        result = _apply("negative" if head == "-" else "reciprocal", *operands)
    elif head in _FOLDS:
        result = functools.reduce(functools.partial(_apply, _FOLDS[head]), operands)
    else:
        result = _COMPOSITES[head](*operands) if head in _COMPOSITES else _apply(_FUNCTIONS[head], *operands)
    return result if result.dtype == BOOL else build.cast(result, dtype)
