"""The normal forms of sums and products, with the rules and the proposals switched off."""

import itertools

import numpy as np
import pytest

import algsimp
from algsimp import Spec
from algsimp.ir.interpret import interpret
from algsimp.options import Options
from algsimp.read.text.reader import read_text
from algsimp.rewrite.cost import numpy_cost, total_cost
from algsimp.rewrite.passes.search import search

STEPS = "steps,-sympy_proposals"
INPUTS = {**dict.fromkeys("abcxyz", (12, 20)), "s": (), "col": (12, 1), "row": (20,)}


def check_values(result, low=0.5):
    generator = np.random.default_rng(0)
    arrays = {
        name: generator.uniform(low, 2, spec.shape).astype(spec.dtype)
        for name, spec in result.original.inputs.items()
    }
    for have, want in zip(interpret(result.program, arrays), interpret(result.original, arrays), strict=True):
        np.testing.assert_allclose(have, want, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize(
    ("text", "goal"),
    [
        ("-a/12 + 4*b/3 - 2.5*c + 4*x/3 - y/12", "(4/3)*(b + x) - (1/12)*(a + y) - 2.5*c"),
        ("(a*(0.3*x + 0.7*y), 5*b*(0.9*x + 2.1*y))", "t = 0.3*x + 0.7*y\n(a*t, 15*b*t)"),
        ("-(-(exp(a)*exp(b))*exp(c))", "exp(a)*exp(b)*exp(c)"),
        ("exp(x) + exp(-x)*y + exp(x)*z*0.5", "t = exp(x)\nt*(1 + 0.5*z) + y/t"),
        ("sqrt(s*col/row)", "sqrt(abs(s*col))*(1/sqrt(abs(row)))"),
        ("q = x*x + y*y\n3*a/q**8 + 5*a/q**7", "q = x*x + y*y\nu = q*q\na*(3/q + 5)/((u*u)*(u*q))"),
        ("s/sqrt(1 - (x/4)**2/s**2 + 0*y)", "s/sqrt(1 - (x/4)**2/s**2)"),
        ("1/sqrt(1 - a**2/(9*s**2))", "t = 9*s**2\nsqrt(t)/sqrt(t - a**2) * s"),
    ],
)
def test_reaches_the_goal(text, goal):
    result = algsimp.simplify(text, INPUTS, rules=STEPS)
    assert result.cost_after <= total_cost(read_text(goal, INPUTS).outputs, numpy_cost), str(result)
    assert result.cost_after < result.cost_before
    check_values(result)


def test_an_expanded_determinant_comes_back_as_its_minors():
    def term(columns):
        sign = (-1) ** sum(a > b for a, b in itertools.combinations(columns, 2))
        return "+-"[sign < 0] + "*".join(f"m{row}{column}" for row, column in enumerate(columns))

    text = " ".join(map(term, itertools.permutations(range(4))))
    result = algsimp.simplify(text, {f"m{i}{j}": () for i in range(4) for j in range(4)}, rules=STEPS)
    assert result.cost_after == 6 * 3 + 4 * 5 + 7  # six minors of order 2, four of order 3, and the whole
    check_values(result)


def test_a_root_on_a_grid_states_its_radicand_and_calls_keep_its_nan():
    result = algsimp.simplify("sqrt(col*row)", {"col": (64, 1), "row": (64,)})
    assert "col*row >= 0" in result.conditions
    col, row = np.resize([-4.0, 9.0], (64, 1)), np.resize([-1.0, 4.0], 64)
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(result(col, row), np.sqrt(col * row))


def test_an_exponential_that_may_overflow_harmlessly_is_not_inverted():
    result = algsimp.simplify("(1/(1 + exp(x)), exp(-x))")
    assert interpret(result.program, {"x": np.array([720.0])})[1] == np.exp(-720.0)


@pytest.mark.parametrize(
    ("text", "arrays"),
    [
        ("s/sqrt(1 - x**2/s**2)", {"x": [3 - 2.0**-51, -1], "s": 3}),
        ("s/sqrt(x/s - 1) + sqrt(x/s - 1)", {"x": [49 + 2.0**-47, 98], "s": 49}),
        ("arctan(1/(x + 0)) + 0*s", {"x": [-0.0, 1], "s": 1}),
        ("arctan(1/(1 - x/s))", {"x": [-3, 1], "s": -3}),
    ],
)
def test_a_sum_near_a_pole_keeps_its_sign(text, arrays):
    arrays = {name: np.array(value, float) for name, value in arrays.items()}
    result = algsimp.simplify(text, arrays)
    [have], [want] = interpret(result.program, arrays), interpret(result.original, arrays)
    np.testing.assert_allclose(have, want, rtol=0.5)


def test_where_nothing_may_be_assumed_the_rest_is_still_collected():
    program = read_text("x/x + (2*y + 3*y)", dict.fromkeys("xy", Spec((9,), range=(-5, 5))))
    answer = search(program, Options(rules=STEPS, unconditional=True))
    assert not [condition for condition in answer.conditions if "x" in condition.split()]
    assert answer.cost_after == 9 * (4 + 1 + 1)


def test_nothing_cancels_where_fmin_gives_its_nan_a_meaning():
    result = algsimp.simplify("fmin(w, x/w*w)")
    assert interpret(result.program, {"w": np.zeros(1), "x": -np.ones(1)})[0] == 0


def test_log_sum_exp_cancels_against_a_log_softmax_and_otherwise_stays():
    assert str(algsimp.simplify("log(softmax(x)) + logsumexp(x)", {"x": (50,)})) == "x"
    result = algsimp.simplify("(log(softmax(x)), logsumexp(x))", {"x": (2,)})
    assert interpret(result.program, {"x": np.array([0.0, -50])})[1] == np.exp(-50)


def test_like_terms_merge_once_a_factor_is_out():
    assert algsimp.simplify("(x*x - y*y)*x - 2*x*y*y", INPUTS, rules=STEPS).cost_after == 5 * 12 * 20


def test_a_term_and_its_negative_share_one_division():
    result = algsimp.simplify("q = (x*x + y*y)**8\n(a*b/q, -a*b/q)", INPUTS, rules=STEPS)
    assert sum(node.op == "divide" for node in result.program.nodes()) == 1


@pytest.mark.parametrize(
    ("text", "goal"),
    [
        ("2*z*w*3 + z*w + 1j*z", "z*(7*w + 1j)"),
        ("z**3*w/z + w*z*z", "2*z*z*w"),
        ("sqrt(z*z)*sqrt(z*z)*2*3", "t = sqrt(z*z)\n6*t*t"),
        ("2*(z**4)**0.5*3", "6*(z**4)**0.5"),
    ],
)
def test_complex_sums_and_products_are_collected_but_no_root_is_taken_apart(text, goal):
    generator = np.random.default_rng(0)
    arrays = {name: generator.normal(size=50) + 1j * generator.normal(size=50) for name in "zw"}
    result = algsimp.simplify(text, arrays, rules=STEPS)
    assert result.cost_after <= total_cost(read_text(goal, arrays).outputs, numpy_cost), str(result)
    np.testing.assert_allclose(
        interpret(result.program, arrays), interpret(result.original, arrays), rtol=1e-13
    )


def test_a_complex_divisor_keeps_its_rounding():
    arrays = {"z": np.array([49 + 0j, 1j])}
    result = algsimp.simplify("1/(z*(1/49)*3 - 3)", arrays)
    np.testing.assert_array_equal(interpret(result.program, arrays), interpret(result.original, arrays))
