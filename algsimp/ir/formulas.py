"""Evaluates a record's `definition` or `expansion`, which writes the operator in terms of others."""

from __future__ import annotations

import ast
import functools
import math
from collections.abc import Callable, Container, Iterable, Sequence
from typing import TypeVar

from algsimp.ir import build
from algsimp.ir.build import Operand
from algsimp.ir.node import Node, transform
from algsimp.ir.operators import OPERATORS
from algsimp.ir.ops.record import OPERAND_NAMES

Value = TypeVar("Value")

_SYNTAX = {
    ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide", ast.Pow: "power",
    ast.Mod: "remainder", ast.USub: "negative", ast.BitAnd: "bitwise_and", ast.BitOr: "bitwise_or",
    ast.LtE: "less_equal", ast.GtE: "greater_equal", ast.FloorDiv: "floor_divide", ast.Invert: "invert",
    ast.Lt: "less", ast.Gt: "greater", ast.Eq: "equal", ast.NotEq: "not_equal",
}  # fmt: skip
_NAMES = {name: op.name for op in OPERATORS.values() for name in (op.name, *op.aliases)}


def _parts(syntax: ast.expr) -> tuple[str, list[ast.expr]]:
    """The operator and its operands; for a name or a number, its text and no operands."""
    match syntax:
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            return _SYNTAX[type(op)], [left, right]
        case ast.UnaryOp(op, operand):
            return _SYNTAX[type(op)], [operand]
        case ast.Call(ast.Name(name), args):
            return _NAMES[name], args
    return ast.unparse(syntax), []


@functools.cache
def _postfix(formula: str) -> list[tuple[str, int]]:
    steps, pending = [], [ast.parse(formula, mode="eval").body]
    while pending:
        name, operands = _parts(pending.pop())
        steps.append((name, len(operands)))
        pending += operands
    return steps[::-1]


def evaluate_formula(
    formula: str,
    operands: Sequence[Value],
    apply: Callable[[str, list[Value]], Value],
    number: Callable[[str], Value],
) -> Value:
    """`apply` takes an operator's name and operands. `number` takes digits, "pi" or "inf"."""
    named = dict(zip(OPERAND_NAMES, operands, strict=False))
    stack: list[Value] = []
    for name, count in _postfix(formula):
        if count:
            stack[-count:] = [apply(name, stack[-count:])]
        else:
            stack.append(named[name] if name in named else number(name))
    return stack.pop()


def expanded(node: Node) -> Node:
    """`node` by its record's `expansion`, over the same operands, which must be floats.

    A reduction in the formula keeps its axes, which are those of `node`.
    """

    def apply(op: str, operands: list[Operand]) -> Operand:
        if all(isinstance(operand, float) for operand in operands):
            return float(OPERATORS[op].evaluate(*operands))
        if OPERATORS[op].kind == "reduction":
            return build.reduce(op, build.cast(operands[0], node.dtype), node.attr("axis"), keepdims=True)
        return build.apply(op, *operands)

    args: Sequence[Operand] = node.args
    result = build.as_node(evaluate_formula(node.operator.expansion, args, apply, python_number))
    if node.attr("keepdims") is False:
        result = build.reduce("sum", result, node.attr("axis"))  # over extents of 1
    return build.cast(result, node.dtype)


def python_number(text: str) -> float:
    """A formula's number as a float."""
    return math.pi if text == "pi" else float(text)


def can_expand(node: Node) -> bool:
    """Whether `expanded` takes it."""
    kinds = "c" if node.operator.complex_only else "f"
    return bool(node.operator.expansion) and node.args[0].dtype.kind in kinds


def expand_missing(roots: Iterable[Node], available: Container[str]) -> tuple[Node, ...]:
    """The graph with each operator that is not `available` replaced by its expansion, where it has one."""

    def visit(node: Node, args: tuple[Node, ...]) -> Node:
        node = node.with_args(args)
        return expanded(node) if node.op not in available and can_expand(node) else node

    roots = tuple(roots)
    while (rewritten := transform(roots, visit)) != roots:  # an expansion may use another
        roots = rewritten
    return roots
