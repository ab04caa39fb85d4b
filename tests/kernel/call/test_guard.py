"""The guard, on pairs of programs that differ on purpose, so that the result shows which one ran."""

import numpy as np
import pytest

import algsimp
from algsimp import Spec
from algsimp.contract.guard import Guard
from algsimp.ir.interpret import interpret
from algsimp.ir.operators import OPERATORS
from algsimp.kernel.call.prepare import prepare
from algsimp.kernel.call.runner import compile_program
from algsimp.kernel.runtime.target import Target
from algsimp.read.text.reader import read_text

N = 20_000
ONE = Spec(("n",))


def guarded(fast, written, specs, conditions=()):
    truths = tuple(read_text(text, specs).outputs[0] for text in conditions)
    return compile_program(read_text(fast, specs), Guard(read_text(written, specs), truths))


def spoiled(value, place=N - 1, dtype="f8"):
    x = np.ones(N, dtype)
    x[place] = value
    return x


def fell_back(text, x, *others, spec=ONE, conditions=()):
    """Runs `text` against a fallback that is larger by 1000."""
    specs = {"x": spec} | {name: Spec(y.shape, y.dtype) for name, y in zip("yz", others, strict=False)}
    (result,) = guarded(text, f"({text}) + 1000", specs, conditions)(x, *others)
    return bool(np.nanmax(result) > 500)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i2", "u1"])
@pytest.mark.parametrize("place", [0, 9_999, N - 1])
def test_ranges_are_closed(dtype, place):
    spec = Spec(("n",), dtype, (1, 3))
    for value, expected in ((1, False), (3, False), (0, True), (4, True)):
        assert fell_back("x * 2.0", spoiled(value, place, dtype), spec=spec) == expected


def test_a_bound_that_the_dtype_cannot_hold_is_not_widened():
    assert fell_back("x * 2", spoiled(0, dtype="f4"), spec=Spec(("n",), "f4", (1e-60, 2)))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1 / (1 + x*x)", np.inf),
        ("1 / (1 + x*x)", 1e200),
        ("x*x*3 + 1", 1e-200),
        ("1 / (1 + exp(x))", 1000),
        ("exp(x) + 1", -1000),
        ("arctan(1 / x)", 0),
        ("sqrt(x)", -1),
        ("log(x)", 0),
        ("log1p(x)", -1),
        ("arccos(x)", 1.5),
        ("x**1.5", -1),
        ("x**-2.5", 0),
        ("x / sin(x)", 0),
        ("2 % x", 0),
        ("where(x < 0, sqrt(x), x)", -1),
        ("where(x < 0, inf, x)", -1),
        ("x / mean(sqrt(x))", 1e308 * -1),
        ("x[1:] / x[:-1]**2", np.inf),
        ("where(exp(x) > 1, x, 0)", 1000),
    ],
)
def test_what_breaks_the_guard(text, value):
    assert not fell_back(text, np.ones(N))
    runner = guarded(text, "where(x == x, 1000.0, 1000.0)", {"x": ONE})
    assert runner(spoiled(value))[0][-1] == 1000


def test_a_hazard_that_where_masks_passes():
    assert not fell_back("where(x > 0, sqrt(x), 0)", spoiled(-1))
    assert not fell_back("where(x > 0, x*log(x), 0)", spoiled(0))
    assert not fell_back("where(x > 0, tanh(log(x)), 0)", spoiled(-1))


@pytest.mark.parametrize("pole", ["log(x)", "log1p(x - 1)", "arctanh(x/2 - 1)", "x**-1.5", "gammaln(x)"])
@pytest.mark.parametrize("hiding", ["tanh({})", "exp(-abs({}))", "1/({})", "clip({}, -5, 5)"])
def test_an_infinity_that_a_later_step_hides_is_noticed(pole, hiding):
    fast, written = (
        f"where(y > 0, {hiding.format(text)}, 0)" for text in (f"{pole}*(y - 3)", f"{pole}*y - {pole}*3")
    )
    (result,) = guarded(fast, written, {"x": ONE, "y": ONE})(spoiled(0), np.ones(N))
    assert np.isnan(result[-1])


@pytest.mark.parametrize(
    "condition", ["x != 0", "x > 0", "0.5 <= x", "(x > 0) & (x < 9)", "(x > 0) | (x < -1)"]
)
def test_conditions(condition):
    assert not fell_back("x + 1", np.ones(N), conditions=[condition])
    assert not fell_back("x + 1", spoiled(np.nan), conditions=[condition])
    assert fell_back("x + 1", spoiled(0), conditions=[condition])


def test_small_operands_are_checked():
    x = np.ones(N)
    assert not fell_back("x * exp(y)", x, np.zeros((3, 1)))
    assert fell_back("x * exp(y)", x, np.array([[0.0], [0.0], [-800.0]]))
    assert fell_back("x / (1 + y*y)", x, np.array(1e200))


def test_missing_values_stay_on_the_fast_path():
    x = spoiled(np.nan)
    assert not fell_back("exp(x) * y + sqrt(x)", x, np.ones(N))
    assert not fell_back("x[1:] - x[:-1]", x)
    assert not fell_back("where(x > 0, x**1.5, fmax(x, 2**x))", x)


@pytest.mark.parametrize("text", ["where(y > 0, 1.0, x)", "fmax(x, y)", "y**x", "x**(y - 1)"])
def test_nan_that_the_written_program_swallows(text):
    (result,) = guarded("x*0 + y", text, {"x": ONE, "y": ONE})(spoiled(np.nan), np.ones(N))
    assert (result == 1).all()


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_cancelled_input_is_still_read(value):
    (result,) = guarded("y", "x*0 + y", {"x": ONE, "y": ONE})(spoiled(value), np.ones(N))
    np.testing.assert_array_equal(result, spoiled(np.nan))


def test_nan_that_reaches_other_outputs_when_written():
    first, second = guarded("(x + y, y)", "(x + y, x - x + y)", {"x": ONE, "y": ONE})(
        spoiled(np.nan), np.ones(N)
    )
    assert np.isnan([first[-1], second[-1]]).all()


@pytest.mark.parametrize("axis", [0, 1])
def test_nan_that_a_cancelled_reduction_would_spread(axis):
    x, mean = spoiled(np.nan).reshape(100, -1), f"mean(x, axis={axis}, keepdims=True)"
    (result,) = guarded("x", f"x - {mean} + {mean}", {"x": Spec(("m", "n"))})(x)
    assert np.isnan(result).sum() == x.shape[axis]


@pytest.mark.parametrize("text", ["x / sum(x, axis=1, keepdims=True)", "x - max(x, axis=0) * mean(x)"])
def test_nan_that_both_programs_spread_alike_stays_on_the_fast_path(text):
    x = spoiled(np.nan).reshape(100, -1)
    first, second = guarded(f"({text}, 0)", f"({text}, 1)", {"x": Spec(("m", "n"))})(x)
    assert np.isnan(first[-1]).all()
    assert second == 0


def test_nan_that_the_programs_spread_along_different_axes():
    x, specs = spoiled(np.nan).reshape(100, -1), {"x": Spec(("m", "n"))}
    (result,) = guarded("x + 0*sum(x, axis=0)", "x + 0*sum(x, axis=1, keepdims=True)", specs)(x)
    assert np.isnan(result[-1]).all()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("has_guard", [False, True])
@pytest.mark.parametrize(
    "text",
    [
        "arccos(sin(x)*sin(y) + cos(x)*cos(y))",
        "sqrt(x**2.5 - y*y*sqrt(y))",
        "arctanh(tanh(10*x))",
        "1 / (tanh(x) - sinh(y)/cosh(y))",
        "sqrt(x*y - y**2)",
        "where(x > 1, arccos(sin(x)*sin(y) + cos(x)*cos(y)), 0)",
        "log(sum(x) - sum(y[::-1]))",
    ],
)
def test_rounding_never_crosses_an_edge_that_numpy_stays_within(text, has_guard, dtype):
    x = np.random.default_rng(0).uniform(0.1, 2, 1000).astype(dtype)
    program = read_text(text, dict.fromkeys("xy", Spec(("n",), dtype)))
    (have,) = compile_program(program, Guard(program) if has_guard else None)(x, x)
    (want,) = interpret(program, {"x": x, "y": x})
    assert np.isfinite(have[np.isfinite(want)]).all()


@pytest.mark.parametrize("dtype", ["f8", "c16"])
def test_underflow_in_a_new_matrix_product(dtype):
    specs = {"x": Spec((8, 8), dtype), "w": Spec((8, 8), dtype), "s": Spec(())}
    tiny = np.full((8, 8), 1e-200, dtype)
    (result,) = guarded("(x @ w) * s", "(x * s) @ w", specs)(tiny, tiny, 1e200)
    np.testing.assert_allclose(result, 8e-200)


def test_a_shared_matrix_product_stands_in_for_its_operands():
    specs = {"x": Spec((8, 8), range=(1, 2)), "w": Spec((8, 8), range=(1, 2))}
    runner, ones = guarded("x @ w + 1", "abs(x @ w) + 1", specs), np.ones((8, 8))
    assert (runner(ones, ones)[0] == 9).all()
    assert (runner(-ones, ones)[0] == 9).all()


def test_range_misses_are_counted_and_reported():
    runner = guarded("x * 2", "x + x", {"x": Spec(("n",), range=(0, 2))})
    reports = []
    runner.range_misses.listener = lambda: reports.append(runner.range_misses.count)
    for value in (1, np.nan, 3, -1):
        runner(spoiled(value))
    assert reports == [1, 2]


def test_flags_left_by_other_code_are_no_alarm():
    runner = guarded("x", "x + 1000", {"x": ONE})
    x = np.ones(N)
    runner(x)
    huge = float(x[0]) * 1e308
    assert huge * 10 == np.inf
    assert runner.fast(x)[0] == 1


def redone(text, **arrays):
    """Which elements come from a fallback that is larger by 1000. Negative inputs break the guard."""
    specs = {
        name: Spec([f"n{n}" if n > 1 else n for n in x.shape], range=(0, 2)) for name, x in arrays.items()
    }
    (result,) = guarded(text, f"({text}) + 1000", specs)(*arrays.values())
    (want,) = interpret(read_text(text, specs), arrays)
    np.testing.assert_allclose(np.where(result > 500, result - 1000, result), want, atol=1e-9)
    return result > 500


@pytest.mark.parametrize("shape", [(300_001,), (601, 500), (40_003, 3), (70, 80, 90)])
@pytest.mark.parametrize("text", ["exp(x)*w + 1", "x / (3 + max(x*w, axis=-1, keepdims=True))"])
def test_only_the_blocks_that_fail_are_redone(text, shape):
    x, w = np.random.default_rng(0).random(shape), np.ones(shape[1:][-1:])
    for places in ([0], [x.size - 1], [x.size // 3, x.size // 2 + 17]):
        y = x.copy()
        y.flat[places] = -1
        marked = redone(text, x=y, w=w)
        assert marked.flat[places].all()
        assert marked.mean() < 0.3 or (len(shape) == 1 and "max" in text)


@pytest.mark.parametrize(
    "text", ["x*w", "x*w + w[:, None]", "x - mean(x, axis=0)*w", "x*w - mean(x, axis=1)", "x*w / size(x, 0)"]
)
@pytest.mark.parametrize("bad", ["x", "w"])
def test_a_failure_that_reaches_other_rows_redoes_them(text, bad):
    arrays = {"x": np.random.default_rng(0).random((600, 600)), "w": np.linspace(0, 1, 600)}
    arrays[bad][7] = -1
    marked = redone(text, **arrays)
    assert marked.all() if bad == "w" or "mean" in text else marked[7].all()


def test_failures_in_most_blocks_redo_the_whole_call():
    x = np.ones(300_000)
    x[:200_000:1000] = -1
    assert redone("x * 2", x=x).all()


def test_the_fallback_reuses_a_shared_matrix_product(monkeypatch):
    calls = []
    matmul = OPERATORS["matmul"]
    monkeypatch.setitem(vars(matmul), "evaluate", lambda a, b: calls.append(1) or a @ b)
    specs, x = dict.fromkeys("xw", Spec((8, 8))), np.full((8, 8), 10.0)
    (result,) = guarded("exp(-(x @ w))", "exp(-(x @ w)) + 1000", specs)(x, x)
    assert (result.min(), len(calls)) == (1000, 1)


@pytest.mark.parametrize("view", ["", ".T", "[:, :, None]"])
def test_a_reused_product_does_not_rest_on_a_range_that_is_checked_later(view):
    specs = {"x": Spec((8, 8), range=(1, 2)), "w": Spec((8, 8))}
    text, x = f"(tanh(x) @ w){view} + tanh(x)", np.full((8, 8), -1e11)
    (result,) = guarded(text, text, specs)(x, np.ones((8, 8)))
    np.testing.assert_allclose(result, -9)


@pytest.mark.parametrize("unit", [1.0, 1j])
@pytest.mark.parametrize("shape", [(40, 3), (3, 40)])
@pytest.mark.parametrize(
    ("value", "falls_back"),
    [(1, False), (0, False), (np.nan, True), (np.inf, True), (1e200, True), (1e-200, True)],
)
def test_a_new_matrix_product_is_checked(shape, unit, value, falls_back):
    specs = {"a": Spec(shape, type(unit)), "b": Spec(shape[::-1], type(unit)), "s": Spec(())}
    a, b = np.full(shape, unit), np.full(shape[::-1], unit)
    a[0], b[:, 0] = value * unit, value * unit
    (result,) = guarded("(a @ b) * s", "(a * s) @ b + 1000", specs)(a, b, 1.0)
    assert (result[-1, -1].real > 500) == falls_back


def test_an_input_is_not_scanned_beyond_the_slice_that_matters():
    specs, a = dict.fromkeys("ab", Spec((4, 4))), np.ones((4, 4))
    a[3] = np.nan
    assert guarded("a[0] @ b", "(a @ b)[0] + 1000", specs)(a, np.ones((4, 4)))[0].max() == 4
    assert np.isnan(guarded("a[0] + b", "(a + sum(a) - sum(a))[0] + b", specs)(a, np.ones((4, 4)))[0]).all()


def test_a_singular_system_that_only_the_answer_solves():
    specs = {"a": Spec((2, 2)), "b": Spec((2,))}
    assert guarded("solve(a, b)", "b + 1000", specs)(np.ones((2, 2)), np.ones(2))[0][0] == 1001


def test_a_library_call_that_refuses_what_a_broken_guard_let_through(monkeypatch):
    def strict(a, b):
        return np.asarray_chkfinite(a) @ b

    monkeypatch.setitem(vars(OPERATORS["matmul"]), "evaluate", strict)
    specs, ones = dict.fromkeys("ab", Spec((8, 8))), np.ones((8, 8))
    runner = guarded("(a*b) @ b", "fmin(a, 1) @ b", specs)
    assert (runner(np.inf * ones, ones)[0] == 8).all()
    with pytest.raises(ValueError, match="infs or NaNs"):
        runner(-np.inf * ones, ones)


def test_a_new_product_is_accurate_on_an_array_that_runs_backward():
    specs, x = dict.fromkeys("xy", Spec(("n",), "f4")), np.full(100_000, 0.1, "f4")[::-1]
    (result,) = guarded("x @ y", "sum(x*y)", specs)(x, x)
    assert result == pytest.approx(1000, rel=1e-4)


@pytest.mark.parametrize("guarded", [False, True])
@pytest.mark.parametrize(
    "text",
    [
        *("1/min(x, axis=0)", "2/max(x)", "arctan2(max(x, axis=1), -1)", "(3*min(x, axis=1))**-3"),
        *("1/fmax(x, -x)", "1/fmin(x, 0)", "1/clip(x, -x, 1)"),
    ],
)
def test_an_extremum_of_signed_zeros_is_on_numpys_side_of_a_pole(text, guarded):
    program = read_text(text, {"x": Spec((37, 41))})
    runner = compile_program(program, Guard(program) if guarded else None)
    for seed in range(8):
        x = np.copysign(0.0, np.random.default_rng(seed).normal(size=(37, 41)))
        np.testing.assert_array_equal(runner(x)[0], interpret(program, {"x": x})[0])


def test_a_program_in_many_kernels_checks_each_value_where_it_is_made(monkeypatch):
    """Otherwise every checked value would be stored, and wait for the last kernel."""
    monkeypatch.setattr("algsimp.kernel.partition.split.LARGEST_KERNEL", 20)
    program = read_text(" + ".join(f"sqrt(x + {k})" for k in range(1, 60)), {"x": ONE})
    prepared = prepare(program, Guard(program), Target.host(), exact=False, fma=True)
    parts = list(prepared.kernel.parts(prepared.fusable))
    assert len(parts) > 5
    assert sum(len(part.kernel.outputs) for part in parts) <= 3 * len(parts)
    assert max(len(part.kernel.inputs) for part in parts) <= 4


@pytest.mark.parametrize("has_guard", [False, True])
@pytest.mark.parametrize(
    "text", ["(x @ m)/z", "vecdot(x, m)/z", "(x[:, 0]*m[0] + x[:, 1]*m[1])/z", "-sum(wide, axis=1)*3/z"]
)
def test_a_cancelled_sum_over_zero_is_what_numpy_makes_of_it(text, has_guard):
    rng = np.random.default_rng(0)
    m, a, half = np.array([0.1, 0.3]), rng.uniform(1, 2, 500), rng.uniform(1, 2, (500, 20))
    arrays = {"x": np.stack([a, -a * m[0] / m[1]], 1), "m": m, "wide": np.hstack([half, -half]), "z": 0 * a}
    program = read_text(text, {name: Spec(x.shape) for name, x in arrays.items()})
    (have,) = compile_program(program, Guard(program) if has_guard else None)(*arrays.values())
    np.testing.assert_array_equal(have, interpret(program, arrays)[0])


@pytest.mark.parametrize("has_guard", [False, True])
def test_a_cancelled_sum_times_infinity_is_what_numpy_makes_of_it(has_guard):
    half = np.random.default_rng(0).uniform(1, 2, (500, 20))
    arrays = {"x": np.hstack([half, -half]), "z": np.full(500, np.inf)}
    program = read_text("sum(x, axis=1)*z", {name: Spec(x.shape) for name, x in arrays.items()})
    (have,) = compile_program(program, Guard(program) if has_guard else None)(*arrays.values())
    np.testing.assert_array_equal(have, interpret(program, arrays)[0])


def test_a_fallback_may_fill_a_named_extent():
    result = algsimp.simplify("trace(eye(x.shape[0]))", {"x": algsimp.Spec(("N",), range=(-1, 1))})
    for length in (3, 1, 67):
        assert result(np.zeros(length)) == result(np.full(length, np.nan)) == length


def test_a_cancelled_sum_meets_an_infinity_in_a_matrix_product_as_in_numpy():
    half = np.random.default_rng(0).uniform(1, 2, (500, 20))
    arrays = {"x": np.hstack([half, -half]), "z": np.full((1, 9), np.inf)}
    program = read_text("sum(x, axis=1)[:, None] @ z", {name: Spec(x.shape) for name, x in arrays.items()})
    (have,) = compile_program(program, None)(*arrays.values())
    np.testing.assert_array_equal(have, interpret(program, arrays)[0])


@pytest.mark.parametrize(
    ("fast", "written"),
    [
        ("exp(A) @ v", "sum(exp(A)*v, axis=-1)"),
        ("v @ exp(A)", "sum(exp(A)*v[:, None], axis=-2)"),
        ("exp(A[0]*A) @ (2*v)", "sum(2*exp(A[0]*A)*v, axis=-1)"),
    ],
)
@pytest.mark.parametrize("shape", [(9, 9), (5, 9, 9)])
def test_a_weighted_sum_stays_in_the_kernel_and_takes_missing_values(fast, written, shape):
    rng = np.random.default_rng(0)
    A, v = rng.random(shape), rng.random(9)
    A[..., -1, 3], v[3] = np.nan, 0
    runner = guarded(fast, written, {"A": Spec(shape), "v": Spec((9,))})
    np.testing.assert_allclose(runner(A, v)[0], eval(written, vars(np) | {"A": A, "v": v}), rtol=1e-14)
    assert runner.fallbacks.count == 0 or "A[0]" in fast
