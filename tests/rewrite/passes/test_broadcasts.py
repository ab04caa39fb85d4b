"""Reciprocals of divisors that may be huge, and sums of outer products as matrix products."""

import numpy as np
import pytest

import algsimp
from algsimp import Spec
from algsimp.ir.interpret import interpret
from algsimp.ir.node import walk

GRID = {**dict.fromkeys("abcd", (64, 1)), "t": (100,), "u": (1, 100)}
CUBIC = "a + b*t + c*t**2 + d*t**3"


def count(result, op, shape):
    return sum(node.op == op and node.shape == shape for node in walk(result.program.outputs))


def draw(result):
    generator = np.random.default_rng(0)
    inputs = result.original.inputs.items()
    return {name: generator.uniform(0.5, 2, spec.shape).astype(spec.dtype) for name, spec in inputs}


@np.errstate(all="ignore")
def check_values(result, arrays, rtol=1e-12):
    scope = {}
    exec(result.source(), scope)
    [want] = interpret(result.original, arrays)
    for have in (scope["simplified"](**arrays), result(**arrays)):
        assert have.dtype == want.dtype
        np.testing.assert_allclose(have, want, rtol=rtol)


@pytest.mark.parametrize("text", [CUBIC, "a*sin(t) + b*u + c*exp(u) + 2", "exp(-(a*t + b*u + c*t*u))"])
@pytest.mark.parametrize(("dtype", "rtol"), [("float64", 1e-12), ("float32", 1e-4)])
def test_a_sum_of_outer_products_is_one_matrix_product(text, dtype, rtol):
    result = algsimp.simplify(text, {name: Spec(shape, dtype) for name, shape in GRID.items()})
    assert count(result, "matmul", (64, 100)) == 1
    assert not count(result, "add", (64, 100))
    check_values(result, draw(result), rtol)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (CUBIC, {"cost": "kernel"}),
        (CUBIC, {"cost": "size"}),
        (CUBIC, {"mode": "exact"}),
        (CUBIC, {"rules": "default,-order_contractions"}),
        (f"floor({CUBIC})", {}),
        (f"1/({CUBIC})", {}),
        ("a*t + b*u - c*sin(t)", {}),
    ],
)
def test_no_matrix_product_is_made_for_kernels_or_of_what_is_protected(text, options):
    result = algsimp.simplify(text, GRID, **options)
    assert count(result, "matmul", (64, 100)) == 0


def test_a_factor_stays_outside_the_matrix_product_if_it_could_overflow_inside():
    result = algsimp.simplify("exp(a)*(b*sin(t) + c*u + d*t)", GRID)
    assert count(result, "matmul", (64, 100)) == count(result, "multiply", (64, 100)) == 1


@np.errstate(all="ignore")
def test_a_call_of_a_matrix_product_has_numpys_infinities():
    result = algsimp.simplify(CUBIC, GRID)
    arrays = draw(result)
    arrays["t"][:3], arrays["d"][0] = [np.inf, 1e200, np.nan], 0
    np.testing.assert_allclose(result(**arrays), interpret(result.original, arrays)[0], rtol=1e-12)


def test_a_broadcast_divisor_that_is_never_tiny_is_inverted():
    result = algsimp.simplify("x/(1 - b**n)", {"x": (1000,), "b": (), "n": ()})
    assert count(result, "divide", (1000,)) == 0
    check_values(result, {"x": np.full(1000, 1e300), "b": np.array(2.0), "n": np.array(1023.9)})


def test_a_shared_divisor_that_is_never_tiny_is_inverted():
    result = algsimp.simplify("t = 1 + exp(x)\nsin(y/t) + sin(z/t)", dict.fromkeys("xyz", (1000,)))
    assert count(result, "divide", (1000,)) == 1
    check_values(result, draw(result))


@pytest.mark.parametrize("text", ["x/(exp(b) + exp(n))", "floor(x/(1 - b**n))"])
def test_a_divisor_stays_if_it_may_be_tiny_or_feeds_a_step(text):
    assert count(algsimp.simplify(text, {"x": (1000,), "b": (), "n": ()}), "divide", (1000,)) == 1


def test_a_sum_under_a_pole_is_not_multiplied_out_by_a_factor():
    result = algsimp.simplify("log(d*(a*t + b*u + c*sin(t)))", GRID)
    assert count(result, "matmul", (64, 100)) == 0


@pytest.mark.parametrize(("dtype", "power"), [("float32", 3), ("float64", 7)])
@np.errstate(all="ignore")
def test_a_divisor_that_cancels_to_a_subnormal_is_not_inverted(dtype, power):
    inputs = {"x": Spec((1000,), dtype), "a": Spec((), dtype), "b": Spec((), dtype)}
    result = algsimp.simplify(f"x/(a - b)**{power}", inputs)
    small = np.array(1e-6 if dtype == "float32" else 1e-30, dtype)
    gap = np.spacing(small) * (1 if dtype == "float32" else 30)
    check_values(result, {"x": np.full(1000, small), "a": small + gap, "b": small}, 1e-3)
