import array
import random
import warnings
import weakref

import numexpr
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from algsimp import AlgsimpError, evaluate, jit
from algsimp.calls.first_calls import CALLS_IN_NUMPY

offset = 10.0
CALLS = range(CALLS_IN_NUMPY + 2)
X = np.linspace(1, 2, 9)


def test_names_are_sought_as_numexpr_seeks_them():
    a, e = X, 2.0
    np.testing.assert_allclose(evaluate("a*e + offset + pi"), a * e + offset + np.pi)
    assert evaluate("a + offset", {"a": 1}) == 11
    assert evaluate("a + offset", {"a": 1}, {"a": 5, "offset": 2}) == 3
    assert evaluate("a + b", {"a": 1, "b": 1}, a=[1, 2]).tolist() == [2, 3]
    with pytest.raises(KeyError, match="column 5: missing is not defined"):
        evaluate("a + missing")


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "uint16", "complex64"])
@pytest.mark.parametrize("text", ["x*2.5 + k", "x*x*1e30*1e30", "x*x + 2"])
def test_results_have_numexprs_dtype(dtype, text):
    names = {"x": X.astype(dtype), "k": 3.0}
    for _ in CALLS:
        np.testing.assert_allclose(evaluate(text, names), numexpr.evaluate(text, names), 1e-6, strict=True)


def test_out_may_overlap():
    for _ in CALLS:
        x = X.copy()
        target = x[1:]
        assert evaluate("a*2 + b", a=x[:-1], b=x[1:], out=target) is target
        np.testing.assert_allclose(x[1:], X[:-1] * 2 + X[1:])
    with pytest.raises(AlgsimpError, match="cast"):
        evaluate("X + 1", out=np.zeros(9, int))
    assert evaluate("X + 1", out=np.zeros(9, int), casting="unsafe")[0] == 2
    with pytest.raises(AlgsimpError, match="broadcast"):
        evaluate("X + 1", out=np.zeros(4))


def test_results_are_new_arrays():
    assert not np.shares_memory(evaluate("X"), X)
    assert evaluate("sum(X)").shape == () and type(evaluate("1 + 2")) is np.ndarray
    assert evaluate("m + 1", m=np.ones((3, 4)), order="F").flags.f_contiguous


def test_whole_programs_and_complex_numbers():
    first, second = evaluate("t = where(X > 1.5, X, -X)\n(t.sum(axis=0) * erf(0.0), imag(exp(1j*t[1:])))")
    assert first == 0
    np.testing.assert_allclose(second, np.sin(np.where(X > 1.5, X, -X))[1:])
    np.testing.assert_allclose(jit(lambda x: evaluate("x + offset") * 2)(X), (X + 10) * 2)


def test_a_mask_survives():
    hidden = np.ma.masked_greater(X, 1.5)
    np.testing.assert_array_equal(evaluate("sqrt(hidden) + 1").mask, hidden.mask)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("X^2", r"x\*\*y"), ("sqtr(X)", "did you mean sqrt"), ("X + X[1:]", "broadcast"),
        ("X +", "line ends"),
        ("9**9**9**9", "bits"), ("X.__class__", "no .__class__"), ("open('f')", "not a known function"),
        ("exp(X, X)", "operands"), ("[0] * 10**12", "lists"),
    ],
)  # fmt: skip
def test_errors(text, message):
    with pytest.raises(AlgsimpError, match=message):
        evaluate(text)


OPERANDS = {
    "u": np.array([200, 100, 250, 0], "uint8"),
    "h": np.array([-300, 20000, 7, 1], "int16"),
    "w": np.array([4_000_000_000, 1, 2, 3], "uint32"),
    "q": np.array([1, 2, 3, 9], "uint64"),
    "i": np.array([3, -2, 0, 1], "int32"),
    "f": np.array([0.1, np.nan, -2.5, 1e20], "float32"),
    "x": np.array([1.0, 0.3, -2.5, 0.0]),
    "g": np.array([[1.0, np.nan], [np.nan, np.nan], [2.0, 3.0]]),
    "b": np.array([True, False, True, False]),
    "z": np.array([1 + 2j, -1, 1j, 3], "complex64"),
    "s": np.array([b"ab", b"c", b"", b"ca"]),
    "labelled": xr.DataArray([2.0, np.nan, 1.0]),
    "n": -3,
    "r": 0.0,
    "t": True,
    "word": b"ab",
    "items": array.array("d", [1, 2, 3, 4]),
}


def assert_as_numexpr(text):
    want = numexpr.evaluate(text, OPERANDS)
    for _ in CALLS:
        have = evaluate(text, OPERANDS, out=np.empty(want.shape, np.result_type(want, float)))
        np.testing.assert_allclose(
            have, want, rtol=2e-6 if "f" in text or "b" in text else 1e-13, err_msg=text
        )


@pytest.mark.parametrize(
    "text",
    [
        "sum(u**2)", "u - 201", "h*h", "w + w", "q - 5", "-u", "~u", "i + 3000000000", "i*n*1000000000",
        "sin(u)", "sin(b)", "b + b", "maximum(h, 0)*h*h", "fmod(h, i)", "h**i", "2**i", "h // i", "h % i",
        "x // 0.1", "x % 0.1", "f > 0.1", "f*f*1.0", "(f + 1e-9) - f", "f*u", "x*(1/r)", "n/r",
        "where(~(r > 0), x, -x)", "~t", "max(x, 0)", "10^3", "max(f)", "min(g, axis=1)", "max(g*2, 0)",
        "z.imag*x", "real(z*z)", "conj(z)/3", "imag(complex(x, 1/x))", "s == 'ab'", "s < word",
        "contains(s, b'a')", "contains('abc', s)", "items*2", "ones_like(x) + copy(x)", "round(x)",
        "abs(h)*abs(h)*abs(h)", "where(b, 100000, 0)*100000", "b*70000*70000", "min(labelled)",
    ],
)  # fmt: skip
def test_values_are_numexprs(text):
    assert_as_numexpr(text)


def test_random_expressions_give_numexprs_values():
    draw = random.Random(0)

    def expression(depth):
        if not depth:
            return draw.choice([*"uhixbn", "2", "0.5", "7"])
        a, b = expression(depth - 1), expression(draw.randrange(depth))
        if draw.random() < 0.7:
            return f"({a} {draw.choice(['+', '-', '*', '/', '//', '%', '<', '=='])} {b})"
        return draw.choice(
            ["abs({})", "floor({})", "minimum({}, {})", "where(b, {}, {})", "tanh({})"]
        ).format(a, b)

    compared = 0
    for text in (expression(2) for _ in range(60)):
        try:
            numexpr.evaluate(text, OPERANDS)
        except (NotImplementedError, TypeError, ZeroDivisionError):
            continue
        assert_as_numexpr(text)
        compared += 1
    assert compared > 30


def test_a_sum_that_numexpr_would_wrap_is_right_and_warns():
    pixels = np.full(40_000, 255, "uint8")
    for _ in CALLS:
        with pytest.warns(RuntimeWarning, match="numexpr's would wrap"):
            assert evaluate("sum(pixels**2)") == 40_000 * 255**2
    with warnings.catch_warnings(action="error"):
        assert evaluate("sum(n**2)", n=pixels.astype("int64")) == 40_000 * 255**2


@pytest.mark.parametrize(
    ("a", "b", "agree"),
    [
        (pd.Series([1.0, 2.0], ["p", "q"]), pd.Series([10.0, 20.0], ["p", "q"]), True),
        (pd.Series([1.0, 2.0], ["p", "q"]), pd.Series([10.0, 20.0], ["q", "p"]), False),
        (pd.DataFrame(np.eye(2), columns=["p", "q"]), pd.Series([10.0, 20.0], ["p", "r"]), False),
        (xr.DataArray(np.tri(2), dims=["i", "j"]), xr.DataArray([10.0, 20.0], dims="j"), True),
        (xr.DataArray(np.tri(2), dims=["i", "j"]), xr.DataArray([10.0, 20.0], dims="i"), False),
    ],
)
def test_labels_that_disagree_with_positions_are_warned_of(a, b, agree):
    with warnings.catch_warnings(record=True, action="always") as caught:
        total = evaluate("a + b")
    np.testing.assert_array_equal(total, numexpr.evaluate("a + b") if agree else a + b)
    assert [warning.filename for warning in caught] == [__file__] * (not agree)


def test_labels_pair_what_positions_cannot():
    total = evaluate("a + b", a=xr.DataArray(np.ones(2), dims="i"), b=xr.DataArray(np.ones(3), dims="j"))
    assert total.sizes == {"i": 2, "j": 3}


def test_a_plain_expression_runs_a_kernel(monkeypatch):
    monkeypatch.setattr("algsimp.compat.evaluate.EagerReader", None)
    np.testing.assert_allclose(
        evaluate("u*0.5 + sqrt(X)[:4]", u=OPERANDS["u"]), OPERANDS["u"] / 2 + X[:4] ** 0.5
    )


def test_comparisons_chain_and_dates_compare():
    days = np.array(["2020-01-01", "2021-01-01"], "M8[D]")
    assert evaluate("d < c", d=days, c=days[1]).tolist() == [True, False]
    assert evaluate("1 < a <= 3", a=np.arange(5)).tolist() == [False, False, True, True, False]


def test_the_callers_locals_are_neither_kept_nor_lost():
    a = np.ones(3)
    alive = weakref.ref(a)
    evaluate("a + 1")
    del a
    assert alive() is None
    c = 2
    mine = locals()
    assert evaluate("c + 1") == 3 and mine["c"] == c


def test_a_ragged_operand_is_named():
    with pytest.raises(AlgsimpError, match="rows must hold numbers"):
        evaluate("rows + 1", rows=[[1], [1, 2]])


def test_errors_are_also_numexprs():
    with pytest.raises(ValueError, match="axis"):
        evaluate("sum(X, axis=2)")
    with pytest.raises(TypeError, match="local_dict"):
        evaluate("X", local_dict=3)
    with pytest.raises(ValueError, match="negative"):
        evaluate("i**-1", OPERANDS)


@pytest.mark.parametrize("dtype", ["f8", "f4", "i4"])
@pytest.mark.parametrize(
    "exponent", ["0.5", "-0.5", "2.5", "(-3/2)", "(1 - 3/2.0)", "2.0", "-3.0", "0.0", "0.3", "50.5", "k"]
)
def test_powers_are_numexprs_at_special_values(exponent, dtype):
    special = [-np.inf, np.inf, np.nan, -0.0] if dtype != "i4" else [70_000]
    names = {"x": np.array([*special, 0, -2, 3], dtype), "k": 2.5}
    text = f"x**{exponent}"
    for _ in CALLS:
        np.testing.assert_allclose(evaluate(text, names), numexpr.evaluate(text, names), 1e-6, strict=True)
