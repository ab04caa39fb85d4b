"""Samples each trait that a record claims."""

import itertools

import mpmath
import numpy as np
import pytest
import sympy

from algsimp import Spec
from algsimp.ir import build
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.formulas import expanded
from algsimp.ir.interpret import interpret
from algsimp.ir.node import variable
from algsimp.ir.operators import ELEMENTWISE, OPERATORS
from algsimp.ir.ops.record import OPERAND_NAMES, REALS
from algsimp.ir.program import Program
from algsimp.write.sympy.expressions import to_sympy

MODERATE = [0.001, 0.125, 0.3, 0.5, 0.75, 1, 1.5, 2, 3.25, 7]
MAGNITUDES = [0, 1e-300, 1e-20, *MODERATE, 40, 800, 1e20, 1e300]
FINITE = sorted({sign * x for x in MAGNITUDES for sign in (1.0, -1.0)})
TINY = np.finfo(float).tiny

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def node_of(op, dtype="float64"):
    return build.apply(
        op.name, *[variable(name, np.dtype(dtype), ("N",)) for name in OPERAND_NAMES[: op.arity]]
    )


def takes(op, dtype="float64"):
    try:
        return all(arg.op == "input" for arg in node_of(op, dtype).args)
    except AlgsimpError:
        return False


def claiming(test):
    chosen = [op for op in ELEMENTWISE if takes(op) and test(op)]
    assert chosen
    return pytest.mark.parametrize("op", chosen, ids=lambda op: op.name)


def grid(op, values=FINITE):
    return [
        np.array(column, float) for column in zip(*itertools.product(values, repeat=op.arity), strict=True)
    ]


def is_defined(op, args):
    inside = (op.domain[0] <= args[0]) & (args[0] <= op.domain[1]) & ~np.isin(args[0], op.poles)
    return inside if op.divisor is None else inside & (args[op.divisor] != 0)


def run(node, args):
    arrays = dict(zip(OPERAND_NAMES, args, strict=False))
    return interpret(Program({name: Spec(("N",), x.dtype) for name, x in arrays.items()}, (node,)), arrays)[0]


@claiming(lambda op: op.commutative)
def test_commutative(op):
    x, y = grid(op)
    np.testing.assert_array_equal(op.evaluate(x, y), op.evaluate(y, x))


@claiming(lambda op: op.linear_in)
def test_linear_in(op):
    args = grid(op, MODERATE)
    for k in op.linear_in:
        moved = [op.evaluate(*args[:k], x, *args[k + 1 :]) for x in (args[k], 5.0, 3 * args[k] + 5.0)]
        np.testing.assert_allclose(moved[2], 3 * moved[0] + moved[1], rtol=1e-14)


@claiming(lambda op: op.parity)
def test_parity(op):
    (x,) = grid(op)
    np.testing.assert_allclose(op.evaluate(-x), op.parity * op.evaluate(x), rtol=1e-15)


@claiming(lambda op: op.slope)
def test_slope(op):
    (x,) = grid(op)
    values = op.slope * op.evaluate(x[(op.domain[0] <= x) & (x <= op.domain[1])])
    assert (values[:-1] <= values[1:]).all()


@claiming(lambda op: op.smooth and op.arity == 1)
def test_smooth_functions_have_no_kink(op):
    x, step = np.array([-1.25, -1, -0.5, 0, 0.5, 1, 2]), 1e-6
    left, middle, right = (op.evaluate(x + k * step) for k in (-1, 0, 1))
    bend = (left + right - 2 * middle)[np.isfinite(left + middle + right)]
    assert bend.size and (abs(bend) < 1e-3 * step).all()


@claiming(lambda op: op.continuous and op.arity == 1 and op.name != "keep" and takes(op, "complex128"))
def test_continuous_functions_have_no_cut_on_an_axis(op):
    along = np.array([-3, -0.5, 0.5, 3])
    for direction in (1, 1j):
        above, below = (op.evaluate(direction * (along + side * 1e-12j)) for side in (1, -1))
        np.testing.assert_allclose(above, below, atol=1e-9)


@claiming(lambda op: op.selects)
def test_selects(op):
    args = grid(op, MODERATE)
    assert np.any([op.evaluate(*args) == args[k] for k in op.selects], axis=0).all()


@claiming(lambda op: op.domain != REALS or op.poles or op.divisor is not None)
def test_it_is_not_finite_where_it_is_not_defined(op):
    args = grid(op)
    outside = op.evaluate(*args)[~is_defined(op, args)]
    assert outside.size and not np.isfinite(outside).any()
    assert np.isinf([op.evaluate(np.float64(pole)) for pole in op.poles]).all()


@claiming(lambda op: not op.singular)
def test_it_is_a_number_wherever_it_is_defined(op):
    args = grid(op)
    values = op.evaluate(*args)[is_defined(op, args)]
    assert not np.isnan(values).any()
    assert op.overflows or np.isfinite(values).all()


@claiming(lambda op: op.image != REALS)
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_image(op, dtype):
    values = op.evaluate(*[x.astype(dtype) for x in grid(op, [*FINITE, 1 / np.e, np.inf, -np.inf])]).astype(
        float
    )
    assert not ((values < op.image[0]) | (values > op.image[1])).any()


@claiming(lambda op: op.zeros is not None)
def test_zeros(op):
    x = np.array([0, *MODERATE, *np.negative(MODERATE)], float)
    assert x[op.evaluate(x) == 0].tolist() == list(op.zeros)


@claiming(lambda op: op.keeps_zero)
def test_keeps_zero(op):
    assert op.evaluate(*[np.float64(0)] * op.arity) == 0


@claiming(lambda op: op.keeps_nan)
def test_keeps_nan(op):
    args = grid(op, [0, 1, -2.5, np.inf, -np.inf, np.nan])
    assert np.isnan(op.evaluate(*args)[np.isnan(args).any(0)]).all()


@claiming(lambda op: op.exact)
def test_exact_results_are_the_same_in_a_wider_dtype(op):
    args = [x.astype(np.float32) for x in grid(op, [0, -0.1, -7.3, 1e10, *MODERATE])]
    np.testing.assert_array_equal(op.evaluate(*args), op.evaluate(*[x.astype(float) for x in args]))


@claiming(lambda op: not op.underflows and op.returns != "bool")
def test_what_does_not_underflow_stays_normal(op):
    args = grid(op, [x for x in FINITE if x])
    narrow = [np.clip(abs(x), 1e-35, 1e35).astype(np.float32).astype(float) * np.sign(x) for x in args]
    values = abs(op.evaluate(*narrow))  # float64 shows what float32 could not hold
    assert not ((values > 0) & (values < np.finfo(np.float32).tiny)).any()


@claiming(lambda op: op.definition or op.sympy)
def test_definition(op):
    (expression,) = to_sympy([node_of(op)])
    args = grid(op, [0.625, -2.5, -0.75, 0.25, 1.5][: 6 - op.arity])
    for *point, want in zip(*args, op.evaluate(*args), strict=True):
        if np.isfinite(want):
            have = expression.xreplace(
                dict(zip(sympy.symbols(OPERAND_NAMES), map(sympy.Rational, point), strict=False))
            )
            assert float(bool(have) if op.returns == "bool" else have) == pytest.approx(
                float(want), rel=1e-13, abs=1e-15
            )


@claiming(lambda op: op.expansion)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_expansion(op, dtype):
    values = [x for x in FINITE if abs(x) != 800] + [0.499, 0.501, 0.999, np.inf, -np.inf, np.nan]
    args, node = [x.astype(dtype) for x in grid(op, values)], node_of(op, dtype)
    ulps = 50 if op.name == "ndtr" else 8  # at -7, one rounding of its operand is worth 49
    info = np.finfo(dtype)
    floor = 2 * info.eps if op.name == "logaddexp2" else info.tiny  # it crosses zero
    np.testing.assert_allclose(
        run(expanded(node), args), run(node, args), ulps * info.eps, floor, strict=True
    )


def test_the_expansion_of_logsumexp_keeps_a_small_result():
    node = build.reduce("logsumexp", variable("x", np.dtype(float), ("N",)))
    want = float(mpmath.log1p(mpmath.exp(-40)))
    assert run(expanded(node), [np.array([0.0, -40])]) == pytest.approx(want, rel=1e-15, abs=0)


@pytest.mark.parametrize("op", [op for op in OPERATORS.values() if op.combiner], ids=lambda op: op.name)
def test_combiner(op):
    x = np.array([2.0, -3, 5, 4])
    assert op.evaluate(x) * (x.size if op.name == "mean" else 1) == getattr(np, op.combiner).reduce(x)


def test_aliases_are_the_same_function():
    for op in filter(takes, ELEMENTWISE):
        for alias in op.aliases if not op.special else ():
            args = grid(op, MODERATE)
            np.testing.assert_array_equal(getattr(np, alias)(*args), op.evaluate(*args))


def test_aten_names_mean_the_same():
    torch = pytest.importorskip("torch")
    for op in [op for op in ELEMENTWISE if op.aten and takes(op)]:
        args = grid(op, [-2.5, -0.75, 0.25, 1.5])
        have = getattr(torch.ops.aten, op.aten[0])(*map(torch.tensor, args))
        np.testing.assert_allclose(have.numpy(), op.evaluate(*args), rtol=1e-12, err_msg=op.name)


def test_jax_names_are_primitives():
    primitives = pytest.importorskip("jax.extend.core.primitives")
    lax = pytest.importorskip("jax.lax")
    names = {getattr(x, "name", None) for module in (primitives, lax) for x in vars(module).values()}
    assert {op.jax for op in OPERATORS.values() if op.jax} <= names


@claiming(lambda op: op.breaks)
def test_it_is_finite_above_its_breaks(op):
    steps = np.meshgrid(*[[1e-9, 0.3, 7.0]] * op.arity)
    assert np.isfinite(op.evaluate(*[at + step for at, step in zip(op.breaks, steps, strict=True)])).all()
    assert not np.isfinite(op.evaluate(*[1.0] * (op.arity - 1), op.breaks[-1] - 1))
