"""Text stays finite where NumPy is finite only because a value underflows or saturates."""

import numpy as np
import pytest
import scipy.special

import algsimp
from algsimp import Spec
from algsimp.ir.interpret import interpret
from algsimp.read.text.reader import read_text


@pytest.mark.parametrize(
    ("text", "dtype", "values"),
    [
        ("erf(log(exp(y)*z))", "float32", {"y": [-200], "z": [-3]}),
        ("maximum(log(exp(y)/z), w)", "float64", {"y": [-800], "z": [-3], "w": [0.5]}),
        ("exp(log(z/exp(y)) + w)", "float64", {"y": [800], "z": [-3], "w": [0.5]}),
        ("logsumexp(log(exp(y)*y))", "float64", {"y": [-800, 2]}),
        ("log(sum(exp(log(exp(y)*z))))", "float32", {"y": [-200, 2], "z": [-1, 3]}),
        ("sqrt(logit(sigmoid(x)))", "float64", {"x": [-1e-20]}),
        ("exp(sin(x))**4", "complex128", {"x": [-1 + 900j]}),
        ("1/log(1/(x/(x + 1e-9)))", "float64", {"x": [-1e-9]}),
        ("(log(x)**49)**0.001", "float16", {"x": [0.9]}),
        ("xlog1py(sqrt(exp(w)), x)", "float64", {"w": [-900], "x": [-2]}),
        ("rel_entr(t + x - t, y)", "float64", {"t": [1e20], "x": [-1], "y": [2]}),
        ("xlogy(log(sigmoid(x)), z)", "float64", {"x": [50], "z": [-1]}),
        ("xlogy(cosh(x)**2 - sinh(x)**2, x)", "float64", {"x": [-40]}),
        ("softmax(log(exp(y)*z))", "float64", {"y": [-800, 2], "z": [-1, 3]}),
        ("sqrt(x*log2(exp2(y)))*sqrt(log2(exp2(y)))", "float64", {"x": [-1], "y": [1e-20]}),
        ("log(softmax(log(exp(y)*z)))[1]", "float64", {"y": [-800, 2], "z": [-1, 3]}),
        ("xlogy(log(sqrt(y)), x)", "float64", {"x": [-1], "y": [1 + 2**-52]}),
        ("log1p(-(reciprocal(x)*x)) + x*y + x*z", "float64", {"x": [49], "y": [1], "z": [2]}),
        ("exp(z/(z*x))", "complex128", {"z": [-1 - 1j], "x": [0]}),
        ("xlogy(exp(x)**-0.5, y)", "float64", {"x": [900], "y": [0]}),
        ("(y + 1)/log((y + 1)**49)", "float64", {"y": [-1 - 1e-15]}),
        ("arctan(x**(-1/3)/x/(x - y)**(-2/3))", "float64", {"x": [-0.0], "y": [-1]}),
        ("tanh(y*x**-0.3/x)", "float64", {"x": [-0.0], "y": [2]}),
        ("entr(exp(x) - 1)", "float64", {"x": [-1e-20]}),
    ],
)
def test_the_text_gives_numpys_finite_value(text, dtype, values):
    arrays = {name: np.array(value, dtype) for name, value in values.items()}
    inputs = {name: Spec(x.shape, dtype) for name, x in arrays.items()}
    with np.errstate(all="ignore"):
        want = eval(text, vars(scipy.special) | vars(np) | {"sigmoid": scipy.special.expit} | arrays)
    assert np.isfinite(want).all()
    [have] = interpret(read_text(str(algsimp.simplify(text, inputs)), inputs), arrays)
    np.testing.assert_allclose(have, want, rtol=1e-6)


@pytest.mark.parametrize("text", ["exp2(n)**(n % 3*x)", "cosh(n)**(0*x)", "(1 + n % 3)**(exp(n)*x)"])
@np.errstate(all="ignore")
def test_a_power_stays_one_where_an_operand_overflows(text):
    arrays = {"n": np.array([900], np.uint16), "x": np.array([2.0])}
    [have] = interpret(algsimp.simplify(text, arrays).program, arrays)
    assert have == eval(text, vars(np), arrays) == 1


def test_a_logarithm_whose_pole_spoils_the_result_still_splits():
    assert str(algsimp.simplify("log(exp(y)*z)")) == "log(z) + y"
