import numpy as np
import pytest

from algsimp import AlgsimpError, evaluate, jit

offset = 10.0
X = np.linspace(1, 2, 9)


def test_names_are_sought_as_numexpr_seeks_them():
    a, e = X, 2.0
    np.testing.assert_allclose(evaluate("a*e + offset + pi"), a * e + offset + np.pi)
    assert evaluate("a + offset", {"a": 1}) == 11
    assert evaluate("a + offset", {"a": 1}, {"a": 5, "offset": 2}) == 3
    assert evaluate("a + b", {"a": 1, "b": 1}, a=[1, 2]).tolist() == [2, 3]
    with pytest.raises(KeyError, match="column 5: missing is not defined"):
        evaluate("a + missing")


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "uint16", "bool", "complex64"])
def test_dtypes_are_numpys(dtype):
    x = X.astype(dtype)
    for _ in range(2):
        np.testing.assert_allclose(evaluate("x*2.5 + k", x=x, k=3), x * 2.5 + 3, rtol=2e-3, strict=True)


def test_out_may_overlap():
    for _ in range(2):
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
        ("X^2", r"x\*\*y"), ("sqr(X)", "did you mean sqrt"), ("X + X[1:]", "broadcast"), ("X +", "line ends"),
        ("9**9**9**9", "bits"), ("X.__class__", "no .__class__"), ("open('f')", "not a known function"),
        ("exp(X, X)", "operands"), ("[0] * 10**12", "lists"),
    ],
)  # fmt: skip
def test_errors(text, message):
    with pytest.raises(AlgsimpError, match=message):
        evaluate(text)
