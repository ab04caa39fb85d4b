"""Python's operators between scalars have their own bits, through every interface."""

import numpy as np
import pytest
import sympy

import algsimp
from algsimp import Spec
from algsimp.contract.bits import same_bits
from algsimp.ir.interpret import interpret
from algsimp.read.text.reader import read_text

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
ODD = [0.0, -0.0, 1.0, np.inf, -np.inf, np.nan]
NAMES = {name: getattr(np, name) for name in np.__all__}


def values(dtype):
    """Pairs of ordinary and special values."""
    random = np.random.default_rng(0)
    parts = random.uniform(-3, 3, (40, 2, 2))
    parts[16:] = np.where(random.random((24, 2, 2)) < 0.6, random.choice(ODD, (24, 2, 2)), parts[16:])
    return parts.view(complex)[..., 0].astype(dtype) if np.dtype(dtype).kind == "c" else parts[..., 0]


def interfaces(text, inputs, mode, names=NAMES):
    written = eval(f"lambda z, w: {text}", dict(names))
    result = algsimp.simplify(text if names is NAMES else written, inputs, mode=mode)
    exec(result.source(), scope := {})
    ways = {"source": scope["simplified"], "call": result, "jit": algsimp.jit(written, mode=mode)}
    if names is NAMES and inputs["z"] != Spec():  # undeclared inputs have axes, as far as text goes
        *lines, last = str(result).splitlines()
        exec("\n ".join(["def printed(z, w):", *lines, f"return {last}"]), scope := dict(names))
        ways["text"] = scope["printed"]
        ways["reading"] = lambda z, w: interpret(read_text(text, inputs), {"z": z, "w": w})[0]
    return written, ways


def assert_agree(written, ways, arguments):
    for z, w in arguments:
        want = np.asarray(written(z, w))
        for name, way in ways.items():
            assert same_bits(want, np.asarray(way(z, w))).all(), (name, z, w)


def in_each_form(pairs):
    return [(a, b) for z, w in pairs for a, b in ((z, w), (np.array(z), np.array(w)), (z, np.array(w)))]


@pytest.mark.parametrize(
    "text",
    [
        "z*w", "multiply(z + 1, w + 1)", "(z + 1)*(w + 1)", "(z + w)*(z + w)", "multiply(z + w, z + w)",
        "z**2 + w", "(z + w)**2", "square(z) + square(w + 1)", "z**-1 + w**0.5", "z > w", "z + 1 <= w - 1",
        "-(-z)*w", "asarray(z + 1)*w", "complex128(z)*(+w)", "where(True, z, w)*w", "z.astype(complex64)*w",
    ],
)  # fmt: skip
def test_complex_values_with_no_axes_have_numpys_bits(text):
    inputs = dict.fromkeys("zw", Spec((), "complex128"))
    assert_agree(*interfaces(text, inputs, "exact"), in_each_form(values("complex128")))


@pytest.mark.parametrize("text", ["z**0.5 + w*0", "(z + w)**0.5", "power(z + w, 0.5)", "asarray(z*w)**0.5"])
@pytest.mark.parametrize("spec", [Spec(()), Spec()])
def test_a_real_root_of_a_scalar_is_libms_power(text, spec):
    pairs = [(np.float64(z), np.float64(w)) for z in (-np.inf, -0.0, 2.0) for w in (-0.0, 1.0)]
    assert_agree(*interfaces(text, dict.fromkeys("zw", spec), "exact"), in_each_form(pairs))


@pytest.mark.parametrize("text", ["reciprocal(z)*z > 1", "imag((z + w)*conj(z + w)) == 0"])
def test_a_step_reads_the_scalar_product(text):
    inputs = dict.fromkeys("zw", Spec((), "complex128"))
    assert_agree(*interfaces(text, inputs, "safe"), in_each_form(values("complex128")[:16]))


@pytest.mark.parametrize("text", ["sum(z, axis=-1)*exp(w[0])", "z[0]**2 + square(w[1])"])
def test_a_value_of_unknown_rank_may_turn_out_a_scalar(text):
    pairs = values("complex128")[:16]
    arguments = [*zip(pairs, pairs[::-1], strict=True), (pairs[:2], pairs[2:4])]
    assert_agree(*interfaces(text, dict.fromkeys("zw", Spec(None, "complex128")), "exact"), arguments)


@pytest.mark.parametrize("text", ["abs(z + w)", "abs(z) + np.abs(w)", "np.asarray(z)*w"])
def test_a_traced_function_has_pythons_own_abs(text):
    inputs = dict.fromkeys("zw", Spec((), "complex128"))
    assert_agree(*interfaces(text, inputs, "exact", {"np": np}), in_each_form(values("complex128")))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_kernel_calls_libm_for_the_power_of_a_scalar(dtype):
    def written(x, s):
        return x * s**2 + (s + 1) ** 1.7

    x, jitted = np.ones(3, dtype), algsimp.jit(written, mode="exact")
    numbers = np.random.default_rng(0).uniform(0, 3, 20_000).astype(dtype)
    unlike_squares = [s for s in numbers if s**2 != s * s]
    for s in [*numbers[:20], *unlike_squares[:20]]:
        assert same_bits(written(x, s), jitted(x, s)).all()


def test_a_lambdified_step_reads_pythons_power():
    x, y = sympy.symbols("x y")
    formula = sympy.Piecewise((y, x**2 <= y), (-y, True))
    ours, theirs = algsimp.lambdify((x, y), formula), sympy.lambdify((x, y), formula)
    numbers = np.random.default_rng(0).uniform(0, 3, 20_000).tolist()
    for s in numbers[:9] + [s for s in numbers if s**2 != s * s]:
        assert ours(s, s * s) == theirs(s, s * s)


@pytest.mark.parametrize("text", ["z*w", "multiply(w, z)", "z.astype(complex128)*w"])
@pytest.mark.parametrize("shape", [(1, 1), (1, "N")])
def test_a_lone_complex_product_is_cast_as_it_was_written(text, shape):
    inputs = {"z": Spec(shape, "complex64"), "w": Spec(shape, "complex128")}
    pairs = [(np.full((1, 1), z, np.complex64), np.full((1, 1), w)) for z, w in values("complex128")[:16]]
    assert_agree(*interfaces(text, inputs, "exact"), pairs)


@pytest.mark.parametrize("text", ["z**0.5 + w", "(z**0.5)**2*w/w"])
@pytest.mark.parametrize("spec", [Spec(()), Spec()])
def test_a_safe_call_gives_a_scalars_root_of_minus_infinity(text, spec):
    written, ways = interfaces(text, dict.fromkeys("zw", spec), "safe")
    pairs = [(np.float64(z), np.float64(1)) for z in (4, -np.inf, 4, -np.inf)]
    assert_agree(written, {name: ways[name] for name in ("call", "jit")}, in_each_form(pairs))


def test_jit_leaves_a_python_complex_beside_a_float64_to_python():
    def written(x):
        return (2 + 1j) / (x * x).sum()

    x, jitted = np.arange(7.0), algsimp.jit(written, mode="exact")
    for _ in range(3):
        assert (type(jitted(x)), jitted(x)) == (complex, written(x))


def test_scalars_are_rewritten_in_the_authors_words_where_no_bits_are_promised():
    inputs = dict.fromkeys("zw", Spec((), "complex128"))
    assert "exp(sin(w*z) + z**2)" in str(algsimp.simplify("exp(sin(w*z) + z**2) + z*w/w", inputs))
    assert str(algsimp.simplify("z*w - w*z + z", inputs)) == "z"


@pytest.mark.parametrize(
    "text",
    [
        "1j/(z + 1)*w", "multiply(1j, z + 1)*w", "(2j - z*z)**2 + w", "(z + 1)*1j*w", "exp(1j*(z + 1))*w",
        "((2 + 1j)*(z + 1)).real*w", "(2j).imag*w",
    ],
)  # fmt: skip
def test_pythons_complex_number_does_not_widen_its_neighbour(text):
    inputs = {"z": Spec(()), "w": Spec((3,), "float32")}
    for names in (NAMES, dict(NAMES)):
        written, ways = interfaces(text, inputs, "safe", names)
        want = written(z := np.float64(2), w := np.ones(3, "float32"))
        for name in ("source", "call", "jit"):
            np.testing.assert_allclose(ways[name](z, w), want, rtol=1e-6, strict=True)


def test_a_scalars_power_under_a_step_stays_in_the_kernel():
    result = algsimp.simplify("x > s**2", {"s": (), "x": ("n",)})
    for s in (1.5, np.array(1.5), np.float64(1.5)):
        assert result(s, np.arange(4.0)).tolist() == [False, False, False, True]
        assert result._caller.latest._runner._first.prepared.is_one_kernel == (type(s) is not np.ndarray)
