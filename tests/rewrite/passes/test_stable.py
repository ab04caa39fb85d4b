"""The stable forms of clause 5, where NumPy overflows or loses every digit."""

import math

import numpy as np
import pytest
import scipy.special

import algsimp
from algsimp import Spec
from algsimp.ir.interpret import interpret
from algsimp.options import Options
from algsimp.read.text.reader import read_text
from algsimp.rewrite.passes.search import search

INF = math.inf
LOG_2 = math.log(2)


def answers(text, **values):
    """What the source and a call give."""
    arrays = {name: np.asarray(value, float) for name, value in values.items()}
    result = algsimp.simplify(text, arrays)
    scope = {}
    exec(result.source(), scope)
    with np.errstate(all="ignore"):
        return scope["simplified"](**arrays), result(**arrays)


@pytest.mark.parametrize(
    ("text", "values", "true"),
    [
        ("exp(z)/sum(exp(z))", {"z": [1000, 1000, -INF]}, [0.5, 0.5, 0]),
        ("exp(z)/sum(exp(z), axis=1)[:, None]", {"z": [[-900, -900], [900, 0]]}, [[0.5, 0.5], [1, 0]]),
        ("exp(z)/sum(exp(z), axis=0)", {"z": [[-900, 900], [-900, 0]]}, [[0.5, 1], [0.5, 0]]),
        ("exp(z)/sum(exp(z), axis=1)", {"z": [[900, 900], [900, -INF]]}, [[0.5, 1], [0.5, 0]]),
        ("w*exp(z)/sum(w*exp(z))", {"w": [0, 1, 3], "z": [900, -900, -900]}, [0, 0.25, 0.75]),
        ("exp(a)/(exp(a) + exp(b))", {"a": [900, -720], "b": [900, 0]}, [0.5, math.exp(-720)]),
        ("log(sum(w*exp(x)))", {"w": [0, 0.5, 0.5], "x": [700, -1000, -1000]}, -1000),
        ("log(sum(w*exp(x)))", {"w": [3, -1], "x": [1000, 1000]}, 1000 + LOG_2),
        ("log(sum(w*exp(x)))", {"w": [0, 1], "x": [5, -INF]}, -INF),
        ("log(mean(w*exp(-x*x)/s))", {"w": [1, 1], "x": [40, -40], "s": 2}, -1600 - LOG_2),
        ("log(p*exp(x) + (1 - p)*exp(y))", {"p": [0, 0.5], "x": [9, -900], "y": [-900, -900]}, -900),
        ("log(exp(x) - exp(y))", {"x": [900 + LOG_2, -INF], "y": [900, -INF]}, [900, -INF]),
        ("log(cosh(x))", {"x": [-1000, 0]}, [1000 - LOG_2, 0]),
        ("log(sinh(x))", {"x": [1000, 1e-30]}, [1000 - LOG_2, math.log(1e-30)]),
        ("log(gamma(x))", {"x": [300, -1.5]}, [math.lgamma(300), math.lgamma(-1.5)]),
        ("log(gamma(a)*gamma(b)/gamma(a + b))", {"a": [300], "b": [400]}, scipy.special.betaln(300, 400)),
        ("log(x*gamma(x))", {"x": [-0.5]}, math.lgamma(0.5)),
        ("sigmoid(x)/(1 - sigmoid(x))", {"x": [40]}, math.exp(40)),
        ("s = 1/(1 + exp(-x))\ns/(1 - s)", {"x": [40]}, math.exp(40)),
        ("1 - erf(x)", {"x": [10]}, math.erfc(10)),
        ("0.5*(1 + erf(x))", {"x": [-10]}, math.erfc(10) / 2),
        ("0.5 + 0.5*erf(x)", {"x": [-10]}, math.erfc(10) / 2),
        ("log(1 - ndtr(x))", {"x": [50]}, scipy.special.log_ndtr(-50)),
    ],
)
def test_gives_the_true_value(text, values, true):
    for answer in answers(text, **values):
        np.testing.assert_allclose(answer, true, rtol=1e-12)


def test_a_call_keeps_the_nan_of_a_negative_gamma():
    assert np.isnan(answers("log(gamma(x))", x=[-0.5])[1]).all()


def test_a_softmax_keeps_numpys_zeros_beside_an_infinity():
    for answer in answers("exp(1/d)/sum(exp(1/d))", d=[0, 1]):
        assert answer[1] == 0


@pytest.mark.parametrize("text", ["exp(x)/sum(exp(x))", "log(cosh(x))", "log(sum(x*exp(x)))"])
def test_ranges_that_show_accuracy_keep_the_plain_form(text):
    answer = str(algsimp.simplify(text, {"x": Spec((9,), range=(0.1, 0.5))}))
    assert not [word for word in ("max", "log1p") if word in answer]


def test_a_shift_is_added_once():
    answer = str(
        algsimp.simplify("z = -x/2\ne = exp(z - max(z, axis=1)[:, None])\nlog(sum(e, axis=1))", {"x": (3, 4)})
    )
    assert answer.count("max") == 1


@pytest.mark.parametrize("text", ["log(mean(exp(x)))", "log(sum(exp(x - max(x)))) + max(x)"])
def test_fast_mode_keeps_a_shift(text):
    x = np.full(64, -95, np.float32)
    result = algsimp.simplify(text, {"x": x}, mode="fast")
    np.testing.assert_allclose(result(x), -95 + math.log(64) * ("sum" in text), rtol=1e-6)


@pytest.mark.parametrize("text", ["exp(-1/log(1 + x))", "exp(-1/(exp(x) - 1))", "exp(log(log(1 + x)))"])
def test_a_pole_that_numpy_rounds_onto_and_recovers_from_stays_finite(text):
    x = np.array([-1e-20, 0.5])
    with np.errstate(all="ignore"):
        want = eval(text, {**vars(np), "x": x})
    for answer in answers(text, x=x):
        np.testing.assert_allclose(answer[np.isfinite(want)], want[np.isfinite(want)], rtol=1e-14)


@np.errstate(all="ignore")
def test_a_stable_form_hides_no_nan_where_no_guard_runs():
    answer = search(read_text("exp(x)/(exp(x) + exp(y))"), Options(unconditional=True))
    [values] = interpret(answer.program, {"x": np.array([np.inf, 1000.0]), "y": np.zeros(2)})
    np.testing.assert_array_equal(values, [np.nan, 1])


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1/(y + log(1 + exp(x)))", {"x": [1000], "y": [-1000]}),
        ("1/(y + 2*log(1 + exp(x)))**2", {"x": [1000], "y": [-2000]}),
        ("1/sqrt(y + log(exp(x) + exp(z)))", {"x": [900], "y": [-900], "z": [0]}),
        ("1/(log(1 + x) - y)", {"x": [1e-9], "y": [math.log1p(1e-9)]}),
        ("log(1 - exp(x) + 1e-30)", {"x": [1e-20]}),
        ("log(1 + y*log(1 + x))", {"x": [1e-17], "y": [-2e17]}),
        ("log(expm1(exp(x) - 1 + z))", {"x": [-1e-20], "z": [1e-20]}),
        ("exp(log(exp(y) - exp(x*x)))", {"x": [1e-10], "y": [0]}),
        ("1/(tan(arctan(x)) - 1)", {"x": [1]}),
        ("arctanh(y*(exp(x) - 1))", {"x": [1e-17], "y": [2e17]}),
    ],
)
def test_numpys_value_serves_where_a_stable_form_meets_a_pole(text, values):
    with np.errstate(all="ignore"):
        want = eval(text, vars(np) | {name: np.array(value, float) for name, value in values.items()})
    assert np.isfinite(want).all()
    for answer in answers(text, **values):
        np.testing.assert_allclose(answer, want, rtol=1e-14)


def test_numpys_value_serves_where_a_stable_exponent_meets_the_other():
    x = np.linspace(-30, -20, 50)
    want = np.abs(np.exp(x) - np.exp(np.log1p(np.expm1(x))))
    below = np.exp(x) > np.exp(np.log1p(np.expm1(x)))
    assert below.any()
    for answer in answers("log(exp(x) - exp(log1p(expm1(x))))", x=x):
        assert np.isfinite(answer[below]).all()
        np.testing.assert_allclose(answer[below], np.log(want[below]), rtol=1e-12)


def test_ranges_that_rule_the_pole_out_leave_no_fallback():
    assert "where" not in str(algsimp.simplify("1/(y + log(1 + exp(x)))", {"y": Spec(range=(1, 2))}))


@pytest.mark.parametrize("text", ["w/(1 + log(1 + n))", "sqrt(2 - log(1 + x/y))"])
def test_a_logarithm_that_a_literal_absorbs_needs_no_fallback(text):
    assert str(algsimp.simplify(text)) == text


def test_a_literal_absorbs_neither_a_scaled_logarithm_nor_an_overflow():
    assert answers("1/(1 + a*log(1 + x))", a=[1e20], x=[1e-20])[0] == 0.5
    assert answers("1/(1 - log(1 + exp(x)))", x=[1001])[0] == -1e-3


@pytest.mark.parametrize("reader", ["sign(t)", "keep(t)", "1.0*(t > 0)", "ceil(t)"])
@pytest.mark.parametrize("value", ["log(1 + y*log(1 + x))", "sqrt(y*log(1 + x))"])
def test_a_step_reads_the_written_value_of_an_output_with_a_fallback(value, reader):
    for stable, stepped in answers(f"t = {value}\n(t, {reader})", x=[1e-20], y=[1]):
        assert stable > 0
        assert stepped == 0


def test_the_logsumexp_of_nothing_is_minus_infinity():
    assert algsimp.simplify("logsumexp(x)", {"x": (0,)})(np.zeros(0)) == -INF


def test_a_fallback_touches_only_the_value_that_it_was_made_for():
    assert "where" not in str(algsimp.simplify("log(exp(x)), sqrt(x)"))
    for rounded, plain in answers("sqrt(log(exp(x))), sqrt(x)", x=[-1e-20]):
        assert rounded == 0
        assert np.isnan(plain)


def test_a_softplus_that_its_author_guarded_stays_plain():
    assert "abs" not in str(algsimp.simplify("where(x > 20, x, log(1 + exp(x))/2)"))
    for text in ("where(x > 900, x, log(1 + exp(x)))", "where(x < 20, x, log(1 + exp(x)))"):
        assert answers(text, x=[800])[0] == 800
    assert answers("s = log(1 + exp(x))\nwhere(x > 20, x, s) + s", x=[800])[0] == 1600


def test_a_choice_between_logarithms_keeps_their_stable_forms():
    for answer in answers("where(m > 0, log(1 + x), log(1 - x))", m=[1], x=[1e-20]):
        assert answer == 1e-20


def test_a_plain_form_stays_where_its_error_cancels_another():
    for answer in answers("t = exp(x)\n(t - 1)*y - (t - 0.999)*z", x=[3e-9], y=[1], z=[1]):
        np.testing.assert_allclose(answer, 0.999 - 1, rtol=2e-15)


@pytest.mark.parametrize(
    "text", ["t = erf(x)\ngammaln(t + 1) - gammaln(t)", "t = erf(-x)\ngammaln(1 - t) - gammaln(-t)"]
)
def test_a_plain_form_stays_where_its_error_cancels_beside_a_pole(text):
    value, reader = text.removeprefix("t = ").splitlines()
    t = eval(value, vars(scipy.special), {"x": -5.5})
    for answer in answers(text, x=[-5.5]):
        np.testing.assert_allclose(answer, eval(reader, vars(scipy.special), {"t": t}), atol=1e-12)


def test_a_shared_exponential_gets_its_stable_form_where_no_error_cancels():
    assert answers("t = exp(x)\n(t - 1)/(t + y)", x=[1e-20], y=[1])[0] == 5e-21


def test_a_stable_form_that_the_search_exposes_shares_its_exponential():
    inputs = {"r": Spec((999,), range=(0.001, 0.01)), "n": Spec((999,), range=(60, 360))}
    answer = str(algsimp.simplify("r*(1 + r)**n/((1 + r)**n - 1)", inputs))
    assert "expm1(" in answer
    assert "exp(" not in answer


def test_a_whole_output_may_stay_plain_where_no_guard_runs():
    program = read_text("arctan2(log(cosh(w)), z), log(1 + z)")
    values = interpret(search(program, Options(unconditional=True)).program, {"w": [0.0], "z": [1e-20]})
    np.testing.assert_array_equal(values, [[0], [1e-20]])
