"""The clauses of the safe contract, on inputs where a tempting rewrite goes wrong."""

import math

import numpy as np
import pytest
import scipy.special

import algsimp
from algsimp import Spec
from algsimp.analysis.facts import FactTable
from algsimp.analysis.sums import PROTECTED
from algsimp.contract.protect import mark_differences
from algsimp.ir.interpret import interpret
from algsimp.ir.node import walk
from algsimp.read.text.reader import read_text

F16, F32 = np.float16, np.float32


def answers(text, **values):
    """What the text, the source and a call give, with shapes and dtypes declared."""
    arrays = {name: np.asarray(value) for name, value in values.items()}
    result = algsimp.simplify(text, arrays)
    scope = {}
    exec(result.source(), scope)
    with np.errstate(all="ignore"):
        from_text = interpret(read_text(str(result), arrays), arrays)
        return [
            np.squeeze(from_text),
            np.squeeze(scope["simplified"](**arrays)),
            np.squeeze(result(**arrays)),
        ]


def as_numpy_has_it(text, **values):
    arrays = {name: np.asarray(value) for name, value in values.items()}
    return np.squeeze(interpret(read_text(text, arrays), arrays))


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("(t - start)*rate + b", {"t": [1.6e9 + 0.25, 1.6e9 + 3], "start": 1.6e9, "rate": 0.3, "b": 0.7}),
        ("(x - a) + (x - b)", {"x": [1e9 + 0.1] * 2, "a": 1e9, "b": 1e9 + 0.3}),
        ("(1 - w)*a + w*b", {"w": [1.0, 1.0], "a": [1e20, 3e18], "b": [1e-3, 2.0]}),
        ("a*b - c*d", {"a": [0.1, 0.7], "b": [0.3, 1.9], "c": [0.3, 1.9], "d": [0.1, 0.7]}),
        ("(x - 1)**2 + 1e-30", {"x": [1 + 2.0**-40, 1.0]}),
        ("(x + 1) + 1e-9", {"x": F32([-1, -1])}),
        ("1 - p + 1e-9*p", {"p": F32([1, 0.5])}),
        ("x + y + eps", {"x": F32([1, 1]), "y": F32(-1), "eps": F32(1e-9)}),
        ("sqrt(1 + x/49)", {"x": [-49.0, 147.0]}),
        ("arccos(x/49)", {"x": [49.0, -49.0]}),
        ("1/(1 + x*(1/49))", {"x": [-49.0, 49.0]}),
        ("sqrt(1 - exp(x))", {"x": [1e-20, -3.0]}),
        ("arctan2(x - y, -1.0) + (y - x)", {"x": [2.0, 3.0], "y": [2.0, 3.0]}),
        ("exp(-1/(x - y)) + (y - x)", {"x": [2.0, 3.0], "y": [2.0, 1.0]}),
        ("x/49 >= 1", {"x": [49.0, 48.0]}),
        ("(x + 12582912) - 12582912", {"x": F32([2.4, -7.6])}),
        ("keep(x + 3) - 3", {"x": [1e-20, 1.0]}),
        ("s = a + b\nv = s - a\n(s, (a - (s - v)) + (b - v))", {"a": [1.0, 1e17], "b": [1e-18, 3.0]}),
        ("u = 1 + x\nlog(u) * x / (u - 1)", {"x": [3e-16, 1e-10]}),
        ("log(a) + log(b) + log(c)", {"a": [1e-200] * 2, "b": [1e-200] * 2, "c": [2.0, 3.0]}),
        ("exp(a) * tiny * exp(b)", {"a": [400.0] * 2, "tiny": 1e-29, "b": [350.0] * 2}),
        ("w*z - w*y", {"w": F16([0.001] * 2), "z": F16([-4e4] * 2), "y": F16([4e4] * 2)}),
        ("(x + y) + z", {"x": F16(6e4), "y": F16([-6e4] * 2), "z": F16(6e4)}),
    ],
)
def test_the_answer_is_numpys(text, values):
    wanted = as_numpy_has_it(text, **values)
    tolerance = 8 * np.finfo(wanted.dtype).eps if wanted.dtype.kind == "f" else 0
    for answer in answers(text, **values):
        np.testing.assert_allclose(answer, wanted, rtol=tolerance, atol=0)


@pytest.mark.parametrize(
    ("text", "x", "true"),
    [
        ("log(1 + x)", 1e-20, 1e-20),
        ("3 * log(x + 1)", 1e-20, 3e-20),
        ("log(1 - x)", 1e-20, -1e-20),
        ("log(x + 1 + x*x)", 1e-20, 1e-20),
        ("-1 + exp(x)", 1e-20, 1e-20),
        ("x + exp(x) - 1", 1e-20, 2e-20),
        ("1 + x*x - exp(x)", 1e-20, -1e-20),
        ("5*exp(x) - 5", 1e-20, 5e-20),
        ("sqrt(1 - exp(-x))", 1e-20, 1e-10),
        ("log(exp(x) + 1)", 900.0, 900.0),
        ("log(1/(1 + exp(-x)))", -900.0, -900.0),
        ("log(1/(1 + exp(-x)))", 50.0, -math.exp(-50)),
        ("log(1 - sigmoid(x))", 900.0, -900.0),
        ("log(exp(x)/(1 + exp(x)))", 900.0, 0.0),
        ("log(1 - exp(x))", -1e-30, math.log(1e-30)),
        ("log(1 - exp(x))", -50.0, -math.exp(-50)),
        ("log(exp(x) + exp(2*x) + exp(x))", 900.0, 1800.0),
        ("log(0.25*exp(x) + 0.75*exp(x + 0*x))", 900.0, 900.0),
        ("log(sum(exp(x)))", 900.0, 900 + math.log(2)),
        ("log(mean(exp(x)))", -900.0, -900.0),
        ("log(exp(x)/sum(exp(x)))", 1e8, -math.log(2)),
    ],
)
def test_stable_forms_give_the_true_value(text, x, true):
    for answer in answers(text, x=[x, x]):
        np.testing.assert_allclose(answer, true, rtol=2e-15, atol=0)


def test_log_sum_exp_takes_minus_infinity_and_empty_axes_as_numpy_does():
    text = "log(sum(exp(x), axis=0))"
    for answer in answers(text, x=[[-np.inf, -np.inf], [-np.inf, 800.0]]):
        assert answer.tolist() == [-np.inf, 800]
    assert [answer.tolist() for answer in answers(text, x=np.ones((0, 2)))] == [[-np.inf] * 2] * 3
    assert algsimp.simplify(text, {"x": ("N", 2)})(np.ones((0, 2))).tolist() == [-np.inf] * 2


def test_ranges_that_show_accuracy_keep_the_plain_form():
    assert str(algsimp.simplify("log(1 + x)", {"x": Spec((9,), range=(1, 5))})) == "log(1 + x)"


@pytest.mark.parametrize(
    "text", ["x*0", "x*y/x", "sqrt(x)**2", "exp(log(x))", "log(1 - exp(x))", "x/y + 2/y"]
)
def test_calls_keep_nan_and_infinities(text):
    x, y = np.meshgrid(*[[np.nan, np.inf, -np.inf, 0.0, -1.0, 2.0, 1e-20]] * 2)
    wanted = as_numpy_has_it(text, x=x, y=y)
    np.testing.assert_allclose(answers(text, x=x, y=y)[2], wanted, rtol=1e-14)


@pytest.mark.parametrize(
    ("text", "condition"),
    [("x*y/x", "x != 0"), ("sqrt(x)**2", "x >= 0"), ("y + 0*log(x)", "isfinite(log(x))")],
)
def test_cancelling_states_its_condition(text, condition):
    assert condition in algsimp.simplify(text).conditions
    assert not algsimp.simplify(text, {"x": Spec(range=(1, 2))}).conditions


@pytest.mark.parametrize(
    "text", ["x/(x + log(1 - x))", "log(x*x - log(x + 1)**2)", "1/(exp(x) - 1 - x)", "(x - 0.1)**log(1 + x)"]
)
def test_a_stable_form_lands_no_difference_on_a_pole(text):
    x = np.array([3e-23, -2e-19, 0.25])
    for answer in answers(text, x=x):
        np.testing.assert_allclose(answer, as_numpy_has_it(text, x=x), rtol=1e-12)


def test_a_stable_form_stays_in_a_divisor_where_it_does_no_harm():
    for answer in answers("1/(y + log(1 + exp(x)))", x=[1000.0], y=[24.0]):
        assert answer == 1 / 1024


@pytest.mark.parametrize("function", [np.sin, np.tan])
def test_an_angle_survives_an_overflow(function):
    for answer in answers(f"{function.__name__}(arctan(exp(x)))", x=[1000.0]):
        assert answer == function(np.pi / 2)


def test_fast_mode_takes_empty_axes():
    result = algsimp.simplify("log(sum(exp(x), axis=0))", {"x": ("N", 2)}, mode="fast")
    assert result(np.ones((0, 2))).tolist() == [-np.inf] * 2


def test_a_call_has_numpys_infinity_where_the_true_value_is_not_finite():
    x = np.array([-0.0, -5e-324, 5e-324, 1e-20])
    assert algsimp.simplify("1/log(x + 1)")(x).tolist() == [np.inf, np.inf, np.inf, 1e20]


def test_exponents_that_round_to_a_whole_number_keep_their_domain():
    x = np.array([-2, 1], "float16")
    result = algsimp.simplify("(x**3)**(1/3)", {"x": Spec((2,), "float16", range=(-5, 5))})
    np.testing.assert_array_equal(result(x), [np.nan, 1])


def test_log_sum_exp_of_nothing_beside_a_named_extent():
    assert not algsimp.simplify("log(sum(exp(x)))", {"x": (0, "N")}).conditions


def test_merging_into_a_scaled_sum_does_not_overflow():
    for answer in answers("(x - 4)*0.5 + x", x=np.array([24004, 4], "float16")):
        assert answer.tolist() == [36000, 4]


def test_a_clamp_rescues_log1mexp_just_above_zero():
    for answer in answers("maximum(log(1 - exp(x)), -100)", x=[1e-20, 0, -1e-20]):
        np.testing.assert_allclose(answer, [-100, -100, math.log(1e-20)], rtol=1e-15)


def test_centring_on_a_negative_constant_keeps_its_cancellation():
    x = np.array([-0.5 + 2.0**-40, 1])
    result = algsimp.simplify("(x - mean)*pi + y", {"x": x, "y": ()}, constants={"mean": -0.5})
    np.testing.assert_allclose(result(x, 0.0), (x + 0.5) * np.pi, rtol=1e-15)
    assert str(algsimp.simplify("log(x - (-1))")) == "log1p(x)"


def test_a_vertical_slope_keeps_its_sine():
    for answer in answers("sin(arctan(y/x))", x=[0.0], y=[2.0]):
        assert answer == 1


@pytest.mark.parametrize(
    ("text", "protected"),
    [
        ("a*b - c*d + a*c", 1),
        ("a*b - c*d + a*c - b*d", 2),
        ("a*b*c - c*d*d + a*c*d - b*d*a", 0),
        ("a*b - c*d + a*c - b*d + a*d", 0),
        ("1 - a + a*b - c*d + a*c - b*d + a*d", 1),
        ("a*b + a*c + a*d + b*c + b*d + (c*d - a*a)", 1),
        ("f = a*b - c*d\n(f + a*c + a*d + b*c, f)", 1),
        ("a - b + c - d + a*b - 1", 3),
    ],
)
def test_only_a_long_flat_sum_of_products_is_open(text, protected):
    program = read_text(text)
    marked = mark_differences(program.outputs, FactTable(program.inputs))
    assert sum(node.attrs == PROTECTED for node in walk(marked)) == protected


def test_the_domain_of_an_input_rules_out_an_edge():
    inputs = {"x": (99,), "s": (), "n": ()}
    alone, beside_its_log = (
        algsimp.simplify(f"log1p((x/s)**2/n) + {term}", inputs) for term in ("n", "log(n)")
    )
    assert beside_its_log.cost_after < alone.cost_after


@pytest.mark.parametrize(
    "function", ["entr({})", "gammaln({})", "xlogy(y, {})", "rel_entr(y, {})", "logaddexp(y, -{})"]
)
def test_a_divisor_with_zeros_away_from_the_origin_keeps_its_rounding(function):
    text, inputs = function.format("x/49"), {"x": algsimp.Spec(range=(1, 200))}
    assert "x/49" not in str(algsimp.simplify(text, inputs))
    assert "x/49" in str(algsimp.simplify(f"1/{text}", inputs))


@pytest.mark.parametrize("text", ["sqrt(-(z - exp(x)*exp(y)))", "log(-(z - 1/x/y))", "(-(z - x/3*y))**0.3"])
@np.errstate(all="ignore")
def test_a_difference_at_an_edge_keeps_its_operands_when_it_is_turned_round(text):
    x, y = np.random.default_rng(0).uniform(0.5, 2, (2, 500))
    product = eval(text[text.index("z - ") + 4 : text.rindex("))")], vars(np), {"x": x, "y": y})
    values = {"x": x, "y": y, "z": np.nextafter(product, 0)}
    [have] = interpret(algsimp.simplify(text, values).program, values)
    np.testing.assert_allclose(have, eval(text, vars(np), values), rtol=1e-14)


@pytest.mark.parametrize(
    "text", ["xlogy(y, z - exp(x))", "xlog1py(y, -exp(x)/z)", "rel_entr(y, z - exp(x))", "1/(-(z - 0.1/x))"]
)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@np.errstate(all="ignore")
def test_a_call_and_the_program_stay_on_numpys_side_of_an_edge(text, dtype):
    x, y = np.random.default_rng(0).uniform(0.2, 3, (2, 5000)).astype(dtype)
    values = {"x": x, "y": y, "z": np.nextafter(np.exp(x) if "exp" in text else 0.1 / x, np.inf)}
    assert np.isfinite(eval(text, vars(scipy.special) | vars(np), values)).all()
    result = algsimp.simplify(text, values)
    assert np.isfinite([result(**values), *interpret(result.program, values)]).all()


@pytest.mark.parametrize(
    ("value", "reader"),
    [
        ("w*x - w*w", "exp(0.5*log(1 - t/z))"),
        ("sin(x)**2 + cos(x)**2", "log(sqrt(log(t/z)))"),
        ("sin(x)**2 + cos(x)**2", "log((t - z)*w) - log(w)"),
        ("w**7/w**3", "exp(0.5*log(1 - t/z))"),
        ("w - (w - x)", "w/(t/z - 1)"),
        ("x/sqrt(x)", "log((z - t)*w) - log(w)"),
        ("(1 - x) + 1e-9", "log((z*x - t*x)*w) - log(w)"),
    ],
)
@np.errstate(all="ignore")
def test_a_value_that_a_rewrite_moves_to_an_edge_keeps_its_bits(value, reader):
    random = np.random.default_rng(0)
    values = dict(zip("xw", random.uniform(0.2, 3, (2, 2000)), strict=True))
    t = eval(value, vars(np), values)
    values["z"] = t * (1 + random.integers(-2, 3, t.shape) * 2.0**-53)
    is_finite = np.isfinite(eval(reader, vars(np), {**values, "t": t}))
    [have] = interpret(algsimp.simplify(f"t = {value}\n{reader}", values).program, values)
    assert is_finite.any() and np.isfinite(have[is_finite]).all()


@pytest.mark.parametrize(
    "text", ["exp(y/(x*(0*x)**2/y))", "exp(y/(y*(0*x)))", "tanh(y/(0*x)*y)", "exp(1/(0*x))"]
)
@pytest.mark.parametrize("mode", ["exact", "safe"])
@np.errstate(all="ignore")
def test_a_quotient_by_minus_zero_keeps_its_sign(text, mode):
    values = {"x": np.linspace(-3, 3, 64), "y": np.full(64, 2.0)}
    have = algsimp.simplify(text, values, mode=mode)(**values)
    np.testing.assert_array_equal(have, eval(text, vars(np), values))
