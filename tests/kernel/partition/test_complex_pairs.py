"""Complex arithmetic on pairs of real vectors."""

import re
from pathlib import Path

import numpy as np
import pytest

import algsimp
from algsimp import Spec
from algsimp.contract.guard import Guard
from algsimp.ir.interpret import interpret
from algsimp.kernel.call.prepare import prepare
from algsimp.kernel.call.runner import compile_program
from algsimp.kernel.runtime.target import Target
from algsimp.read.text.reader import read_text
from tests.kernel.codegen.maths.harness import every_pair

PAGE = (Path(__file__).parents[3] / "docs/kernel-maths.md").read_text(encoding="utf-8")
BOUNDS = {
    text: float(bound)
    for texts, bound in re.findall(r"^\| (`.*z.*`) \| ([\d.]+) \|$", PAGE, re.MULTILINE)
    for text in re.findall(r"`([^`]+)`", texts)
}
each_dtype = pytest.mark.parametrize("dtype", ["c8", "c16"])


def run(text, guarded=False, **arrays):
    program = read_text(text, {name: Spec(np.shape(x), np.result_type(x)) for name, x in arrays.items()})
    guard = Guard(program) if guarded else None
    assert not prepare(program, guard, Target.host(), exact=False, fma=True).in_numpy
    runner = compile_program(program, guard)
    return runner(*arrays.values())[0], interpret(program, arrays)[0], runner.fallbacks.count


def points(dtype, seed, count=3000):
    """Of many sizes, near the axes, and near the unit circle."""
    rng = np.random.default_rng(seed)
    parts = rng.normal(size=(2, count)) * 10 ** rng.uniform(-3, 1, (2, count))
    circle = np.exp(1j * parts[0] + parts[1] * 1e-3)
    return np.concatenate([parts[0] + 1j * parts[1], circle]).astype(dtype)


@each_dtype
@pytest.mark.parametrize("text", BOUNDS)
def test_error_bounds(text, dtype):
    wide = np.complex128 if dtype == "c8" else np.clongdouble
    if np.finfo(wide).eps == np.finfo(dtype).eps:
        pytest.skip("this machine has no wider floats")
    z, w = points(dtype, 0), points(dtype, 1)
    have, _, fallbacks = run(text, z=z, w=w)
    true = eval(text, vars(np) | {"z": z.astype(wide), "w": w.astype(wide)})
    assert not fallbacks
    assert (abs(have - true) / abs(true)).max() <= BOUNDS[text] * np.finfo(dtype).eps


@pytest.mark.parametrize(
    "text",
    [*BOUNDS, "z**w", "z*1j + 2", "exp(z.real*1j*1j)", "1/(z.real*1j).real", "where(w.real > 0, z, 1j)"],
)
def test_special_values_come_out_as_in_numpy(text):
    values = [0.0, -0.0, 1, -2, 1e-200, 1e200, 800, np.inf, -np.inf, np.nan]
    ordinary, program = np.full(3, 0.5 - 2j), read_text(text, dict.fromkeys("zw", Spec((3,), "c16")))
    runner = compile_program(program)
    for real, imag in zip(*every_pair(values, values), strict=True):
        special = np.array([1 + 1j, complex(real, imag), 2])
        for z, w in ((special, ordinary), (ordinary, special)):
            (have,), (want,) = runner(z, w), interpret(program, {"z": z, "w": w})
            finite = np.isfinite(want)
            np.testing.assert_allclose(have[finite], want[finite], rtol=1e-12, atol=1e-300)
            np.testing.assert_array_equal(have[~finite].view("f8"), want[~finite].view("f8"))


@pytest.mark.parametrize(("dtype", "guarded"), [("c8", False), ("c16", True)])
@pytest.mark.parametrize(
    "text",
    [
        "z",
        "z + c",
        "c",
        "conj(c)",
        "exp(2j*x)/(1 + 1j*x)",
        "sum(z*x, axis=0) + mean(z)",
        "(z*c).imag",
        "astype(x, complex64)",
    ],
)
@pytest.mark.parametrize("shape", [(), (700, 3), (9, 41)])
def test_layouts_and_mixed_operands(text, shape, guarded, dtype):
    z = np.resize(points(dtype, 0), (*shape, 2))[..., 0]
    if not shape and "axis" in text:
        z = z[None]
    have, want, fallbacks = run(text, guarded, z=z, x=z.real.copy("F"), c=np.dtype(dtype).type(0.5 - 1j))
    assert not fallbacks
    tolerance = 100 * np.finfo(dtype).eps
    np.testing.assert_allclose(have, want, rtol=tolerance, atol=tolerance * abs(want).max(), strict=True)


@pytest.mark.parametrize("text", ["log(real(z*z))", "1/imag(z*z*1j)"])
@np.errstate(all="ignore")
def test_a_part_that_cancels_meets_a_pole_only_where_numpys_does(text):
    z = np.linspace(0.1, 3, 400) * (1 + 1j)
    want = eval(text, vars(np), {"z": z})
    np.testing.assert_array_equal(np.isfinite(algsimp.simplify(text, {"z": z})(z)), np.isfinite(want))


@pytest.mark.parametrize("text", ["0/z**2", "0*z + x", "x*(0/z)", "exp(z*0)"])
@pytest.mark.parametrize("z", [complex(np.nan, 1), complex(1, np.inf)])
@np.errstate(all="ignore")
def test_a_zero_hides_no_nan_of_a_scalar(text, z):
    values = {"z": np.array(z), "x": np.arange(3.0)}
    have = algsimp.simplify(text, values)(**values)
    np.testing.assert_array_equal(np.isnan(have), np.isnan(eval(text, vars(np), values)))


@pytest.mark.parametrize("text", ["1/(1/z)", "w/(w/z)", "(1/z)**-2", "w/(2/z**2)", "1/(w/z)*w"])
@np.errstate(all="ignore")
def test_a_complex_pole_is_not_undone_by_another_division(text):
    values = {"z": np.array([0, 1 + 2j] * 40), "w": np.full(80, 2 - 1j)}
    have = algsimp.simplify(text, values)(**values)
    np.testing.assert_allclose(have, eval(text, vars(np), values), rtol=1e-14)
