import inspect
import pickle
from fractions import Fraction

import numpy as np
import pytest
import sympy as sp
from scipy.optimize import curve_fit
from scipy.sparse import issparse
from sympy.matrices.expressions import DotProduct
from sympy.utilities.lambdify import implemented_function

import algsimp
from algsimp.calls import first_calls

x, y, t = sp.symbols("x y t")
u = sp.Function("u")(t)
XS = np.linspace(0.5, 2, 4)
A = sp.MatrixSymbol("A", 2, 2)


@pytest.fixture(autouse=True, params=[first_calls.CALLS_IN_NUMPY, 0], ids=["first", "compiled"])
def _calls_in_numpy(request, monkeypatch):
    monkeypatch.setattr(first_calls, "CALLS_IN_NUMPY", request.param)


class sigmoid(sp.Function):
    _imp_ = staticmethod(lambda x: x / (1 + abs(x)))


@pytest.mark.parametrize(
    ("args", "expr", "values"),
    [
        (x, sp.sin(x) / x, [XS]),
        ([x, y], x - y, [XS[:, None], XS]),
        ((y, x, t), x - y, [2.0, XS.astype("float32"), 0]),
        ("x, y", [x + y, (x * y, y**2)], [XS, 3.0]),
        ((t, [x, y]), [y, -x * t], [0.5, np.array([1.0, 2.0])]),
        ((t, [x, (y,)]), x * y + t, [0.5, [XS, [2.0]]]),
        ([sp.Matrix([x, y])], sp.Matrix([[x, y], [x * y, 1]]), [np.array([2.0, 3.0])]),
        ((x, y), sp.Array([x, y]), [XS, XS]),
        ((u, u.diff(t), t), u.diff(t) * t - u, [XS, 2.0, 3.0]),
        (x, sp.Piecewise((x**2, x < 1), (1 / x, True)), [XS]),
        (x, sp.Symbol("x", positive=True) ** 2, [XS]),
        (x, sp.Piecewise((1, x < 1), (0, True)), [XS]),
        (x, sp.sqrt(x), [XS * 1j]),
        (x, sp.exp(sp.I * x), [XS]),
        (x, sp.besselj(0, x) * 2 * x, [XS]),
        (x, x + 1, [np.ma.masked_less(XS, 1)]),
        (A, A * A, [np.ones((2, 2))]),
        (x, x**30, [10]),
        (x, "x + 1", [XS]),
        ((x, y), x * y / 3 + x**2, [np.array([200, 100], "uint8")] * 2),
        ((x, y), sp.Mod(x**15, 7) * y, [13, XS]),
        ((x, y), x**2 - y**2, [2**40 + 1, 2**40]),
        (x, x ** sp.Rational(1, 3), [-8.0]),
        ((x, y), DotProduct(sp.Matrix([x, y]), sp.Matrix([y, x])), [2.0, 3.0]),
        ((x, y), x * (1 - y) ** sp.Rational(1, 3), [XS, 9.0]),
        ((x, y, t), sp.Piecewise((y**t, x > 1), (x, True)), [XS, -8, 0.25]),
        (x, sp.sqrt(2) * x**2, [XS.astype("float32")]),
        (x, [sp.log(3) * x, x / sp.pi], [np.float32([3.3e38, 1])]),
        (x, x / 2, [Fraction(1, 3)]),
        (x, sigmoid(x), [XS]),
        (x, implemented_function("erf", np.cos)(x), [XS]),
    ],
    ids=str,
)
def test_it_gives_what_sympys_gives(args, expr, values):
    def check(have, want):
        if isinstance(want, list | tuple):
            assert type(have) is type(want)
            for pair in zip(have, want, strict=True):
                check(*pair)
        elif isinstance(want, np.ndarray):
            assert type(have) is type(want)
            np.testing.assert_allclose(have, want, rtol=1e-6, strict=True)
        else:
            assert have == pytest.approx(want)

    function = algsimp.lambdify(args, expr)
    for _ in range(2):
        check(function(*values), sp.lambdify(args, expr)(*values))


def test_a_root_turns_complex_after_real_ones():
    root = algsimp.lambdify((x, y), x * y ** sp.Rational(1, 3))
    for base in (8.0, 1.0, 27.0, 8.0, -8.0):
        np.testing.assert_allclose(root(XS, base), XS * base ** (1 / 3), strict=True)


def test_constants_broadcast():
    np.testing.assert_array_equal(algsimp.lambdify(x, x / x)(XS), np.ones(4))
    assert algsimp.lambdify(x, x / x)(XS).shape == (4,)
    jacobian = algsimp.lambdify((x, y), sp.Matrix([[y, 1], [0, x]]))(XS, 2.0)
    np.testing.assert_array_equal(jacobian[..., 3], [[2, 1], [0, 2]])


def test_an_assumption_that_is_broken_does_no_harm():
    p = sp.Symbol("p", positive=True)
    np.testing.assert_array_equal(algsimp.lambdify(p, sp.Abs(p - 1) + sp.Max(p, -3))(-XS), 1 + 0 * XS)


def test_other_modules_are_honoured():
    assert algsimp.lambdify(x, sp.sin(x), [{"sin": lambda _: 7}, "numpy"])(1.0) == 7
    assert type(algsimp.lambdify(x, sp.sin(x), "mpmath")(1)).__name__ == "mpf"


def test_keywords_signature_and_pickling():
    model = pickle.loads(pickle.dumps(algsimp.lambdify((t, x, y), x * sp.exp(y * t))))
    assert model(0.0, y=1.0, x=2.0) == 2
    np.testing.assert_allclose(curve_fit(model, XS, 3 * np.exp(-XS / 2))[0], [3, -0.5])


@pytest.mark.parametrize("values", [(1.0,), (1.0, 2.0), (1.0, [2.0]), (1.0, [2.0, 3.0], 4.0)])
def test_the_wrong_arguments(values):
    with pytest.raises(algsimp.AlgsimpError, match="expected a value for each"):
        algsimp.lambdify((t, [x, y]), x + y)(*values)


def test_a_missing_argument_is_a_type_error():
    with pytest.raises(TypeError):
        algsimp.lambdify((x, y), x + y)(1.0)


def test_sparse_matrices_and_sympys_numbers():
    assert issparse(algsimp.lambdify(x, sp.SparseMatrix([[x, 0], [0, 1]]))(2.0))
    assert algsimp.lambdify(x, x**2)(sp.Rational(1, 3)) == sp.Rational(1, 9)
    assert algsimp.lambdify(x, sp.exp(x))(sp.Integer(3)) == pytest.approx(np.exp(3))


def test_its_source_and_docstring_are_sympys():
    ours, sympys = algsimp.lambdify(x, x**2), sp.lambdify(x, x**2)
    assert (inspect.getsource(ours), ours.__doc__) == (inspect.getsource(sympys), sympys.__doc__)


def test_calls_on_scalars_run_no_python():
    slope = algsimp.lambdify((t, [x, y]), ([y, -sp.sin(x) * t], sp.Matrix([[x * y, 1]])))
    for state in ([0.5, 2.0], np.array([0.5, 2.0]), (0.5, 2)):
        rates, matrix = slope(3, state)
        np.testing.assert_allclose(rates, [2, -3 * np.sin(0.5)])
        np.testing.assert_array_equal(matrix, [[1.0, 1.0]], strict=True)
    assert inspect.isbuiltin(slope.func)
    assert slope(3.0, [XS, XS])[1].shape == (1, 2, 4)


def test_python_numbers_divide_as_in_sympys_function():
    reciprocal = algsimp.lambdify(x, 1 / x)
    assert (reciprocal(2.0), reciprocal(np.float64(0))) == (0.5, np.inf)
    with pytest.raises(ZeroDivisionError):
        reciprocal(0.0)


@pytest.mark.parametrize(
    ("expr", "value"),
    [
        (sp.Heaviside(x), np.array([np.nan, -1, 0, 2], "f4")),
        (y * sp.Heaviside(x - 2 * sp.Heaviside(x, 0), y), np.array([np.nan, -1, 0, 2, 1])),
        (sp.sinc(x), True),
        (x / 3 + sp.exp(x / 2) * y, True),
        (1 / x, np.array([0j, 2j])),
        (y + 1 / (x - 1) ** 2, np.array([1 + 0j, 2j])),
        (y / x, np.array([0j, 2j])),
    ],
)
def test_special_values_and_types_are_sympys(expr, value):
    with np.errstate(all="ignore"):
        have, want = (make((x, y), expr)(value, 0.25) for make in (algsimp.lambdify, sp.lambdify))
    for part in (np.real, np.imag):
        np.testing.assert_allclose(part(have), part(want), rtol=1e-14, strict=True)


def test_an_entry_of_scalars_is_a_scalar_beside_a_large_array():
    assert type(algsimp.lambdify((x, y), [x * y, y**2])(np.ones(70_001), 2.0)[1]) is np.float64


@pytest.mark.parametrize(
    ("expr", "large"),
    [
        ((x - y) * t, (10**17 + 1, 10**17)),
        ((x**2 - y) * t, (10**9 + 1, 10**18)),
        ((x**5 - y**5 + 3 * y) * t, (-30_001, -30_000)),
        ((2**x - 2**y - 2 ** (x - 1) + 1) * t, (60, 59)),
        ((x * y - x**2 - x + 1) * t, (10**9 + 7, 10**9 + 8)),
        (sp.Piecewise((t, x > y), (-t, True)), (2**53 + 1, 2**53)),
    ],
    ids=str,
)
@pytest.mark.parametrize("value", [1.5, XS], ids=["number", "array"])
def test_python_integers_beside_floats_keep_their_exact_sums(expr, large, value):
    ours, theirs = (make((x, y, t), expr) for make in (algsimp.lambdify, sp.lambdify))
    for integers in [(3, 2)] * 4 + [large]:
        np.testing.assert_allclose(ours(*integers, value), theirs(*integers, value), rtol=1e-14)


@pytest.mark.parametrize("value", [1.5, XS], ids=["number", "array"])
def test_a_matrix_computes_a_repeated_entry_once_and_a_list_gets_separate_arrays(value):
    matrix = sp.Matrix([[x * y, 0, 0], [0, x * y, 1]])
    function, zero = algsimp.lambdify((x, y), [x * y, matrix, x * y]), 0 * value
    wanted = np.array([[2 * value, zero, zero], [zero, 2 * value, zero + 1]])
    for _ in range(4):
        first, have, last = function(value, 2.0)
        np.testing.assert_array_equal(have, wanted, strict=True)
        assert not np.shares_memory(first, last)
    assert len(function._caller.latest.program.outputs) == 5
    result = algsimp.simplify([x * y, matrix, x * y])
    np.testing.assert_array_equal(result(value, 2.0)[1], wanted, strict=True)
    assert len(result._caller.latest.program.outputs) == 5
