"""The vector form of each elementwise operator."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Container, Sequence

import numpy as np

from algsimp.ir.formulas import evaluate_formula
from algsimp.ir.node import Node, make
from algsimp.ir.ops.record import Operator
from algsimp.kernel.codegen.lanes import Vec, where
from algsimp.kernel.codegen.maths import (
    division,
    error_function,
    exact,
    exponential,
    floats,
    gamma,
    logarithm,
    powers,
    trigonometric,
)
from algsimp.kernel.codegen.maths.casts import FLOAT16, FLOAT32, cast
from algsimp.kernel.runtime.target import Target

__all__ = ["apply", "cast", "has_form", "vector_form"]

Form = Callable[..., Vec]

_FORMS: dict[str, Form] = {
    "keep": lambda x: x,
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "absolute": exact.absolute,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "sqrt": floats.sqrt,
    "cbrt": powers.cbrt,
    "power": powers.power,
    "hypot": powers.hypot,
    "exp": exponential.exp,
    "exp2": exponential.exp2,
    "expm1": exponential.expm1,
    "sinh": exponential.sinh,
    "cosh": exponential.cosh,
    "tanh": exponential.tanh,
    "sigmoid": exponential.sigmoid,
    "log": logarithm.log,
    "log2": logarithm.log2,
    "log10": logarithm.log10,
    "log1p": logarithm.log1p,
    "logaddexp": logarithm.logaddexp,
    "logaddexp2": logarithm.logaddexp2,
    "arcsinh": logarithm.arcsinh,
    "arccosh": logarithm.arccosh,
    "arctanh": logarithm.arctanh,
    "sin": trigonometric.sin,
    "cos": trigonometric.cos,
    "tan": trigonometric.tan,
    "arcsin": trigonometric.arcsin,
    "arccos": trigonometric.arccos,
    "arctan": trigonometric.arctan,
    "arctan2": trigonometric.arctan2,
    "erf": error_function.erf,
    "erfc": error_function.erfc,
    "ndtr": error_function.ndtr,
    "log_ndtr": error_function.log_ndtr,
    "logit": logarithm.logit,
    "gamma": gamma.gamma,
    "gammaln": gamma.gammaln,
    "deg2rad": exact.rescaling(np.deg2rad),
    "rad2deg": exact.rescaling(np.rad2deg),
    "floor": exact.rounding("floor"),
    "ceil": exact.rounding("ceil"),
    "trunc": exact.rounding("trunc"),
    "rint": exact.rounding("rint"),
    "sign": exact.sign,
    "floor_divide": division.floor_divide,
    "remainder": division.remainder,
    "fmod": division.fmod,
    "copysign": floats.copysign,
    "heaviside": exact.heaviside,
    "nextafter": exact.nextafter,
    "ldexp": exact.ldexp,
    "less": exact.comparison(operator.lt),
    "less_equal": exact.comparison(operator.le),
    "greater": exact.comparison(operator.gt),
    "greater_equal": exact.comparison(operator.ge),
    "equal": exact.comparison(Vec.eq),
    "not_equal": exact.comparison(Vec.ne),
    "isnan": exact.float_test(floats.isnan, on_integers=False),
    "isinf": exact.float_test(floats.isinf, on_integers=False),
    "isfinite": exact.float_test(lambda x: abs(x) < math.inf, on_integers=True),
    "signbit": lambda x: x.signed < 0,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    "left_shift": exact.left_shift,
    "right_shift": exact.right_shift,
    "bitwise_count": exact.bitwise_count,
    "where": where,
    "maximum": exact.extreme("maximum", operator.gt),
    "minimum": exact.extreme("minimum", operator.lt),
    "fmax": exact.ignoring_nan(operator.gt),
    "fmin": exact.ignoring_nan(operator.lt),
    "clip": exact.clip,
}
_HALF_FORMS: dict[str, Form] = {
    **_FORMS,
    "maximum": exact.extreme("maximum", operator.gt, left_wins_ties=True),
    "minimum": exact.extreme("minimum", operator.lt, left_wins_ties=True),
}
_WHOLE_POWERS = (0, 1, 2, 3, 4)
"""The exponents that are products. A longer product would round more than `power` may."""


def has_form(node: Node, target: Target, exact: bool = False) -> bool:
    """Whether `vector_form` takes `node`; with `exact`, whether it also gives NumPy's own bits."""
    if node.op not in _FORMS and node.op != "astype":
        return not exact and node.dtype.char in "fd" and _has_expansion(node.operator)
    halves = node.dtype == FLOAT16 or node.args[0].dtype == FLOAT16
    if halves and (node.op == "nextafter" or not (target.arm or target.has("f16c"))):
        return False
    if node.op == "astype":
        # Out of range, what NumPy makes of this cast depends on an element's place in the array.
        return not (node.dtype == np.uint32 and node.args[0].dtype.kind == "f")
    if node.dtype.kind != "f":
        if node.op == "power":  # NumPy raises an error at a negative exponent
            exponent = node.args[1].number
            return node.dtype.kind == "u" if exponent is None else bool(exponent >= 0)
        return node.op != "reciprocal"
    return not exact or _has_numpy_bits(node)


def _has_expansion(record: Operator) -> bool:
    """Whether its record writes a function that may round in terms of operators that have forms."""

    def are_forms(op: str, operands: list[bool]) -> bool:
        return op in _FORMS and all(operands)

    is_curve = record.rounds and bool(record.expansion)
    return is_curve and evaluate_formula(record.expansion, [True] * record.arity, are_forms, lambda _: True)


def _expanded(node: Node, operands: Sequence[Vec]) -> Vec:
    def number(text: str) -> Vec:
        return operands[0].like(math.pi if text == "pi" else float(text))

    return evaluate_formula(node.operator.expansion, operands, lambda op, xs: apply(op, *xs), number)


def _has_numpy_bits(node: Node) -> bool:
    if node.op == "power":
        return node.attr("scalar") == "libm" or (node.args[1].number == 2 and _is_shortcut(node))
    # Which of 0.0 and -0.0 these return depends on the loop that NumPy happens to take.
    if node.op in ("fmax", "fmin"):
        return any(arg.number for arg in node.args)
    if node.op == "clip":
        return not any(bound.shape for bound in node.args[1:])
    return not node.operator.rounds


def _is_shortcut(power: Node) -> bool:
    """Whether NumPy looks at the exponent first, to square or take a root."""
    return not power.args[1].shape and power.dtype != FLOAT16 and not power.attr("scalar")


@functools.cache
def _half_power_is_root() -> bool:
    """Whether this NumPy computes `x**0.5` as `sqrt(x)`. The two differ at -inf and -0.0."""
    return bool(np.signbit(np.power(np.full(2, -0.0), 0.5)[0]))


def _power(node: Node, x: Vec, y: Vec) -> Vec:
    if x.dtype.kind != "f":
        return powers.unsigned_power(x, y) if y.number is None else powers.whole_power(x, int(y.number))
    if node.attr("scalar") == "libm":
        return floats.libm_where(x.signed.eq(x.signed), "pow", x, x, y)
    if y.number in _WHOLE_POWERS:
        return powers.whole_power(x, int(y.number))
    if y.number == -1:
        return 1 / x
    if y.number not in (None, 0.5) or not (_is_shortcut(node) and _half_power_is_root()):
        return powers.power(x, y)
    if y.number:
        return floats.sqrt(x)
    general = powers.power(x, y)
    return x.emitter.rarely(y.eq(0.5), general, lambda: where(y.eq(0.5), floats.sqrt(x), general))


def vector_form(node: Node, operands: Sequence[Vec], among: Container[Node] = ()) -> Vec:
    """`node`, from its operands' vectors. `among` is the loop's other nodes, with which it may share work."""
    operands = [
        x if arg.number is None else x.emitter.constant(arg.number, arg.dtype)
        for arg, x in zip(node.args, operands, strict=True)
    ]
    if node.op == "astype":
        return cast(operands[0], node.dtype)
    if node.op == "power":
        return _computed(functools.partial(_power, node), operands)
    if node.op in ("sin", "cos") and make("cos" if node.op == "sin" else "sin", node.args) in among:
        return _computed(functools.partial(_FORMS[node.op], paired=True), operands)
    if node.op == "clip" and node.dtype != FLOAT16 and any(bound.shape for bound in node.args[1:]):
        return exact.clip(operands[0], operands[1], operands[2], bounds_win_ties=True)
    return apply(node.op, *operands) if node.op in _FORMS else _expanded(node, operands)


def apply(op: str, *operands: Vec) -> Vec:
    """An operator by name, with NumPy's meaning."""
    return _computed((_HALF_FORMS if operands[0].dtype == FLOAT16 else _FORMS)[op], operands)


def _computed(form: Form, operands: Sequence[Vec]) -> Vec:
    """Applies a form to its operands. As in NumPy, float16 computes in float32 and then rounds."""
    if not any(x.dtype == FLOAT16 for x in operands):
        return form(*operands)
    result = form(*[cast(x, FLOAT32) if x.dtype == FLOAT16 else x for x in operands])
    return cast(result, FLOAT16) if result.dtype == FLOAT32 else result
