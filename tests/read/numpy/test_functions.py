"""The vocabulary gives NumPy's own dtypes, shapes and bits, through text and through tracing."""

import itertools
import warnings

import numpy as np
import pytest
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st

import algsimp
from algsimp import AlgsimpError
from algsimp.ir.interpret import interpret
from algsimp.read.numpy.functions import FUNCTIONS
from algsimp.read.numpy.operands import BINARY
from algsimp.read.text.reader import read_text
from algsimp.read.trace.reader import trace

NAMESPACE = {name: getattr(np, name) for name in np.__all__}
NAMESPACE |= {"erf": scipy.special.erf, "erfc": scipy.special.erfc, "sigmoid": scipy.special.expit}
NAMESPACE |= {"ndtr": scipy.special.ndtr, "norm": np.linalg.norm}
DTYPES = [np.dtype(code) for code in "?bBhHiIqQefd"]
LITERALS = ["True", "0", "2", "(-1)", "300", "2**63", "2**70", "0.5", "(-2.5)", "1e10", "nan", "float32(3)"]
UFUNCS = [name for name in FUNCTIONS if isinstance(NAMESPACE.get(name), np.ufunc) and name != "matmul"]


needs_recent_numpy = pytest.mark.skipif(
    np.lib.NumpyVersion(np.__version__) < "2.4.0",
    reason="NumPy 2.1 has bool**2.0 as int8, and float16 sinc(0) as NaN",
)


def sample(dtype, shape=(3, 4)):
    values = np.resize([0, 1, 2, 3, 7, 100, 1, 5, 0, 2, 9, 4], shape)
    if dtype.kind == "f":
        values = values * np.resize([-1.37, 0.61, 1.0], shape)
    return values.astype(dtype)


def agrees(text, must_read=False, **arrays):
    function = eval(f"lambda {', '.join(arrays)}: ({text})", dict(NAMESPACE))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            want = function(**arrays)
        except (TypeError, ValueError, OverflowError, AttributeError):
            assert not must_read or arrays["x"].dtype != np.float64
            return
        for program in (read_text(text, arrays), trace(function, arrays)):
            for have, one in zip(
                interpret(program, arrays), want if type(want) is tuple else [want], strict=True
            ):
                np.testing.assert_array_equal(have, np.asarray(one), strict=True, err_msg=text)


@pytest.mark.parametrize("name", [name for name in UFUNCS if NAMESPACE[name].nin == 1])
def test_unary_functions(name):
    for dtype in DTYPES:
        agrees(f"{name}(x)", x=sample(dtype))


_FORMS = [f"{name}({{}}, {{}})" for name in UFUNCS if NAMESPACE[name].nin == 2]
_FORMS += [f"{{}} {symbol} {{}}" for symbol in BINARY if symbol != "@"]
_FORMS += ["where(x > 1, {}, {})", "clip(x, {}, {})", "select([x > 1], [{}], {})"]


@settings(max_examples=1500, derandomize=True, deadline=None)
@given(
    st.sampled_from(_FORMS),
    st.sampled_from(["y", "y", "y[0, 1]"]) | st.sampled_from([f"({x})" for x in LITERALS]),
    st.booleans(),
    st.sampled_from(DTYPES),
    st.sampled_from(DTYPES),
)
def test_promotion(form, other, is_swapped, first, second):
    agrees(form.format(*["x", other][:: -1 if is_swapped else 1]), x=sample(first), y=sample(second)[::-1])


@needs_recent_numpy
def test_powers_as_the_operator_computes_them():
    for dtype, power in itertools.product(DTYPES, ["2", "2.0", "0.5", "-1", "-1.0", "3", "1", "0"]):
        for base in ("x", "(x[1, 1] + x[0, 1])", "(-abs(x)*0)"):
            agrees(f"{base}**{power}", x=sample(dtype))


@pytest.mark.parametrize(
    "text",
    """sum(x); x.sum(0); x.mean(axis=-1, keepdims=True); prod(x[:2, :2], (0, 1)); x.max(1); amin(x)
    sum(x, dtype=float32); x.sum(dtype=int16); x.var(); var(x, 1, ddof=1); std(x, axis=0, keepdims=True)
    ptp(x, 0); polyval([1.5, -2, 3], x); polyval(x[0], 2); norm(x, axis=0); norm(x[0]); ndtr(x / 3.1)
    x.any(); all(x, axis=1); any(x[:0], axis=0); count_nonzero(x, axis=0); round(x); round(x, 1); x.round(-1)
    clip(x, 1, None); x.clip(max=3); clip(x, -1000, 1000); nan_to_num(x / x, nan=2); isposinf(1 / x); fix(x)
    x @ x.T; dot(x, x[0]); x[0].dot(x[1]); dot(x, 2); outer(x, x[0]); diff(x); diff(x, 2, axis=0)
    x.astype(float32); astype(x, int32); x.astype(bool); x.astype('f2'); x.astype(float); +x; x.real; x.copy()
    x.reshape(2, -1); reshape(x, (12,)); x.ravel(); x.flatten(); x.transpose(1, 0); x.mT; swapaxes(x, 0, -1)
    moveaxis(x[None], 0, -1); expand_dims(x, -1); expand_dims(x, (0, 2)); squeeze(x[:1]); x[:1].squeeze(0)
    x[1:, ::-2]; x[..., None]; x[-1]; x[()]; x[:, newaxis, 1]; flip(x); flip(x, 1); broadcast_to(x[0], (2, 4))
    concatenate([x, x * 1.5], axis=1); concat((x, x), axis=None); stack([x, x], -1); hstack([x[0], x[1, 1]])
    vstack([x, x[0]]); column_stack([x[0], x[1]]); broadcast_arrays(x[0], x[:, :1]); atleast_1d(x[0, 0])
    zeros(3) + x[:, 0]; ones((3, 4), int8) * x; full((4,), 2) * x; full(4, 2.5, int32) + x; zeros_like(x)
    ones_like(x, float16); full_like(x, 2.7); array([1, 2, 3, 4]) * x; array([[0.1]], float32) * x
    array([x[0], x[1]]); array([[x[0, 0], 1], [2.5, x[1, 1]]]); asarray(x, float32); x * uint64(2**63 + 1)
    x / x.size + x.ndim * x.shape[1]; zeros(x.shape, x.dtype)
    """.replace("\n", ";").split(";")[:-1],
)
def test_the_rest_of_the_vocabulary(text):
    for dtype in map(np.dtype, "?bQefd"):
        agrees(text.strip(), must_read=True, x=sample(dtype))


@needs_recent_numpy
def test_sinc():
    for dtype in DTYPES:
        agrees("sinc(x)", must_read=True, x=sample(dtype))


@pytest.mark.parametrize("text", ["m - m", "-m", "n ** -1", "n + 300", "f << 1", "max(f[:0])", "sign(m)"])
def test_what_numpy_refuses_is_refused(text):
    arrays = {"m": np.ones(2, bool), "n": np.ones(2, "int8"), "f": np.ones(2)}
    with pytest.raises((TypeError, ValueError, OverflowError)):
        eval(text, NAMESPACE | arrays)
    with pytest.raises(AlgsimpError):
        read_text(text, arrays)


def test_round_gives_numpys_very_number():
    x = np.linspace(0, 1, 1001)
    np.testing.assert_array_equal(algsimp.simplify("round(x, 2)")(x), np.round(x, 2))


def test_a_nested_list_of_undeclared_inputs():
    t = np.array([0.5, 2.0, 3.0])
    have = algsimp.simplify("array([[t, -t], [2*t, t]])")(t)
    np.testing.assert_array_equal(have, np.array([[t, -t], [2 * t, t]]), strict=True)
