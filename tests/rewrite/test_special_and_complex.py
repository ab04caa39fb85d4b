"""The identities of `special.rules` and `complex.rules`, and those that must not hold for complex values."""

import numpy as np
import pytest
import scipy.special

import algsimp

RNG = np.random.default_rng(0)
ARRAYS = {
    **{name: RNG.uniform(0.1, 0.9, 500) for name in "xy"},
    **{name: RNG.normal(0, 3, 500) + 3j * RNG.normal(size=500) for name in "ZWV"},
}
ARRAYS["Z"][:4] = [-4, complex(-4, -0.0), 2j, -2j]  # on the cuts


def checked(text, **options):
    arrays = {name: x for name, x in ARRAYS.items() if name in compile(text, "", "eval").co_names}
    want = eval(text, vars(scipy.special) | vars(np) | arrays)
    result = algsimp.simplify(text, arrays, **options)
    exec(result.source(), scope := {})
    for have in (result(**arrays), scope["simplified"](**arrays)):
        np.testing.assert_allclose(have, want, rtol=1e-11, atol=1e-13, strict=True)
    return result, arrays, scope["simplified"](**arrays), want


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("y*gamma(x + 1)/gamma(x)", "y*x"),
        ("gammaln(x + 1) - gammaln(x)", "log(abs(x))"),
        ("gamma(x)*gamma(1 - x)", "pi/sin(pi*x)"),
        ("ndtr(x) + ndtr(-x) + y", "1 + y"),
        ("logit(expit(x))*y", "x*y"),
        ("xlogy(x, exp(y))", "x*y"),
        ("exp(1j*x)*exp(1j*y)", "exp(1j*(x + y))"),
        ("abs(x + 1j*y)**2", "x*x + y*y"),
        ("real(y*exp(2j*pi*x))", "y*cos(2*pi*x)"),
        ("imag(exp(1j*x*y))", "sin(x*y)"),
        ("abs(y*exp(-1j*x))", "abs(y)"),
        ("cos(x) + 1j*sin(x)", "exp(1j*x)"),
        ("abs(Z*W)/abs(W)", "abs(Z)"),
        ("real(log(Z))", "log(abs(Z))"),
        ("Z*W + Z*V", "Z*(W + V)"),
        ("conj(conj(Z)*conj(W))", "Z*W"),
    ],
)
def test_identities(text, answer):
    result, arrays, _, _ = checked(text)
    assert (
        result.cost_after <= algsimp.simplify(answer, arrays, rules="none").cost_before < result.cost_before
    )


@pytest.mark.parametrize("mode", ["safe", "fast"])
@pytest.mark.parametrize(
    "text",
    [
        "sqrt(Z**2)",
        "log(exp(Z))",
        "log(Z*W) - log(W)",
        "sqrt(Z)*sqrt(W)",
        "(Z**3)**(1/3)",
        "abs(Z)**2 - Z**2",
        "angle(conj(Z)) + log(1 + exp(W))",
        "var(Z) + vdot(Z, W)",
    ],
)
def test_real_identities_stay_off_complex_values(text, mode):
    checked(text, mode=mode)


def test_safe_mode_keeps_the_sign_of_zero_on_a_cut():
    """`Z*2/2` is `Z` over the complex numbers, so `fast` mode may take the other side."""
    checked("sqrt(Z*2/2)", mode="safe")


def test_a_complex_product_keeps_its_order_in_exact_mode():
    _, _, have, want = checked("Z*W - W*Z", mode="exact")
    np.testing.assert_array_equal(have, want)


def test_a_pole_of_gamma_gives_nan_in_a_call():
    x = np.array([-2.0, -1.5, 3])
    np.testing.assert_allclose(algsimp.simplify("gamma(x + 1)/gamma(x)")(x), [np.nan, -1.5, 3])


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1/(exp(z) + exp(z))", {"z": 800 + 0j}),
        ("1/(exp(z) - (w - exp(z)))", {"z": 800 + 0j, "w": 1j}),
        ("exp(z/-0.0 + z/-0.0)", {"z": -1 + 1j}),
        ("exp(-real(1/(a + 1j*b)))", {"a": 0.0, "b": 0.0}),
        ("arctan(imag((c + 1j*c)/(a + 1j*b)))", {"a": 0.0, "b": 0.0, "c": 1.0}),
        ("real(1/(x/y + 1j*b))", {"x": 1.0, "y": 0.0, "b": 1.0}),
    ],
)
@np.errstate(all="ignore")
def test_source_recovers_from_a_complex_infinity_as_numpy_does(text, values):
    arrays = {name: np.full(64, value) for name, value in values.items()}
    exec(algsimp.simplify(text, arrays).source(), scope := {})
    want = eval(text, vars(np) | arrays)
    assert np.isfinite(want).all()
    np.testing.assert_array_equal(scope["simplified"](**arrays), want)
