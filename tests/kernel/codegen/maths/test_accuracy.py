"""Holds each transcendental form to the bound that the manual states."""

import functools
import math
import re
from pathlib import Path

import mpmath as mp
import numpy as np
import pytest

from algsimp.ir.node import variable
from algsimp.ir.operators import ELEMENTWISE, OPERATORS
from algsimp.kernel.codegen import maths
from tests.kernel.codegen.maths import harness
from tests.kernel.codegen.maths.harness import (
    ARM,
    AVX512,
    HOST,
    TARGETS,
    compiled,
    every_pair,
    node_of,
    special_values,
)

PAGE = (Path(__file__).parents[4] / "docs/kernel-maths.md").read_text(encoding="utf-8")
BOUNDS = {
    op: float(bound)
    for bound, names in re.findall(r"^\| ([\d.]+) \| (.*) \|$", PAGE, re.MULTILINE)
    for op in re.findall(r"`(\w+)`", names)
}
HALF, SINGLE, DOUBLE = map(np.dtype, ("f2", "f4", "f8"))
TRUTHS = {
    "cbrt": lambda x: mp.sign(x) * mp.cbrt(abs(x)),
    "exp2": lambda x: mp.power(2, x),
    "log2": lambda x: mp.log(x, 2),
    "logaddexp": lambda a, b: max(a, b) + mp.log1p(mp.exp(-abs(a - b))),
    "logaddexp2": lambda a, b: max(a, b) + mp.log1p(mp.power(2, -abs(a - b))) / mp.ln2,
    "erfc": lambda x: mp.erfc(max(-40, min(x, 40))),
    "ndtr": lambda x: mp.ncdf(max(-60, min(x, 60))),
    "log_ndtr": lambda x: (
        mp.log1p(-mp.ncdf(-min(x, 60))) if x > 0 else mp.log(mp.ncdf(x)) if x > -1e15 else -x * x / 2
    ),
    "gammaln": lambda x: mp.loggamma(x).real,
    "logit": lambda x: mp.log(x / (1 - x)),
    "xlogy": lambda x, y: x * mp.log(y),
    "xlog1py": lambda x, y: x * mp.log1p(y),
    "entr": lambda x: -x * mp.log(x),
    "rel_entr": lambda x, y: x * mp.log(x / y),
    "cosm1": lambda x: -2 * mp.sin(x / 2) ** 2,
}
LOOSE_IN_SCIPY = ("gammaln", "scipy_expm1", "cosm1")
"""SciPy loses these at tiny arguments or beside 1, so only mpmath judges them there."""

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
each_dtype = pytest.mark.parametrize("dtype", [SINGLE, DOUBLE], ids=str)
each_op = pytest.mark.parametrize("op", BOUNDS)
each_target = pytest.mark.parametrize("target", TARGETS)


def form(op, dtype, target=HOST, lanes=None):
    return compiled((node_of(op, *[dtype] * OPERATORS[op].arity),), target, lanes=lanes)


def arguments(op, dtype, count):
    """Every magnitude, and the places where reductions cancel and results leave the range."""
    rng, reach = np.random.default_rng(0), np.log(float(np.finfo(dtype).max)) * 1.2

    def column():
        signs = rng.choice([-1, 1], count)
        parts = [
            harness.random_values(dtype, 2 * count, rng),
            *[rng.uniform(-end, end, count) for end in (1, 5, 30, reach)],
            signs * (1 + rng.normal(size=count) * 10 ** rng.uniform(-16, 0, count)),
            signs * np.pi / 2 * np.rint(2 ** rng.uniform(0, 5 * dtype.itemsize, count)),
        ]
        return np.concatenate(parts).astype(dtype)

    x = column()
    if op == "power":
        y = (rng.uniform(-reach, reach, len(x)) / np.log(abs(x))).astype(dtype)
        return x, np.where(x < 0, np.rint(y), y)
    if op.startswith("logaddexp"):
        return tuple(np.rint(z * 1024) / 1024 for z in (x, column()))  # the difference is then exact
    return (x, column())[: OPERATORS[op].arity]


def ulps_of(op, result, columns):
    size = abs(result)
    if op.startswith("logaddexp"):
        larger = np.maximum(*columns)
        size = np.max([size, abs(larger), abs(result - larger)], axis=0)
    return np.spacing(np.minimum(size, np.finfo(result.dtype).max / 1.5)).astype(float)


@functools.cache
def cases(op, dtype):
    """Arguments in the domain, and each true result as a rounded value and the rest in its ULPs."""
    specials = every_pair(*[special_values(dtype)] * OPERATORS[op].arity)
    columns = [np.concatenate(pair) for pair in zip(specials, arguments(op, dtype, 100), strict=True)]
    inside = np.all([np.isfinite(x) & (x != 0) for x in columns], axis=0)
    inside &= np.isfinite(OPERATORS[op].evaluate(*columns))
    if op.startswith("gamma"):  # the rest is the C library's
        inside &= columns[0] > 0
    columns = [x[inside] for x in columns]
    name = op.removeprefix("scipy_")
    truth = TRUTHS.get(name) or getattr(mp, name.replace("arc", "a"))
    with mp.workprec(90):
        exact = [truth(*map(mp.mpf, row)) for row in zip(*[x.tolist() for x in columns], strict=True)]
        rounded = np.array(list(map(float, exact))).astype(dtype)
        ulps = ulps_of(op, rounded, columns)
        rest = [float((x - near) / ulp) for x, near, ulp in zip(exact, rounded.tolist(), ulps, strict=True)]
    return columns, rounded.astype(float), np.array(rest), ulps


def assert_within_bound(op, dtype, run):
    columns, rounded, rest, ulps = cases(op, dtype)
    errors = abs((run(*columns)[0] - rounded) / ulps - rest)
    assert len(errors) > 100
    assert errors.max() <= BOUNDS[op], [x[errors.argmax()] for x in columns]


def test_every_inexact_operator_has_a_bound():
    curves = [op for op in ELEMENTWISE if op.rounds]
    assert set(BOUNDS) == {
        op.name for op in curves if maths.has_form(node_of(op.name, *[DOUBLE] * op.arity), HOST)
    }


@each_target
@each_dtype
@each_op
def test_bound_against_mpmath(op, dtype, target):
    assert_within_bound(op, dtype, form(op, dtype, harness.runnable(target)))


@each_op
def test_float32_beside_float64(op):
    assert_within_bound(op, SINGLE, form(op, SINGLE, lanes=HOST.lanes([DOUBLE])))


@each_target
@each_dtype
@each_op
def test_special_values_and_range(op, dtype, target):
    operator, run = OPERATORS[op], form(op, dtype, harness.runnable(target))
    columns = every_pair(*[special_values(dtype)] * operator.arity)
    if op in LOOSE_IN_SCIPY:
        columns = [x[~((abs(x) < 1e-30) & (x != 0) | (abs(x - 1) < 1e-6) & (x != 1))] for x in columns]
    want, (have,) = operator.evaluate(*columns), run(*columns)
    fixed = ~np.isfinite(want) | (want == 0) | ((want == 1) & np.all(np.equal(columns, 0), axis=0))
    if op.startswith("logaddexp"):  # its zeros are sums that happen to cancel
        fixed = ~np.isfinite(want) | (columns[0] == columns[1])
    np.testing.assert_array_equal(have[fixed], want[fixed])
    np.testing.assert_array_equal(
        np.signbit(have[fixed & (want == 0)]), np.signbit(want[fixed & (want == 0)])
    )
    assert (abs(have - want) <= (BOUNDS[op] + 4) * ulps_of(op, want, columns))[~fixed].all()
    (many,) = run(*arguments(op, dtype, 5000))
    assert not ((many < operator.image[0]) | (many > operator.image[1])).any()


@each_target
@each_dtype
def test_error_functions_reach_their_limits(dtype, target):
    x = np.array([6, 7, 1e30, np.inf], dtype)
    erf, erfc = (form(op, dtype, harness.runnable(target)) for op in ("erf", "erfc"))
    assert erf(np.concatenate([x, -x]))[0].tolist() == [1] * 4 + [-1] * 4
    assert erfc(-x)[0].tolist() == [2] * 4


@pytest.mark.parametrize("op", [op for op in BOUNDS if not OPERATORS[op].special])
def test_every_float16(op):
    x = np.arange(2**16, dtype=np.uint16).view(HALF)
    columns = (x, np.random.default_rng(0).permutation(x))[: OPERATORS[op].arity]
    columns = [z + HALF.type(0) for z in columns]  # signalling NaN becomes quiet
    want = OPERATORS[op].evaluate(*[z.astype(float) for z in columns]).astype(HALF)
    np.testing.assert_array_max_ulp(*map(np.nan_to_num, (form(op, HALF)(*columns)[0], want)), 1)


@pytest.mark.parametrize("target", ["host", "avx2"])
@each_dtype
@each_op
def test_flags_tell_of_overflow_and_underflow_alone(op, dtype, target):
    operator, info = OPERATORS[op], np.finfo(dtype)
    run = form(op, dtype, harness.runnable(target))
    sizes = [0, info.tiny * 2**24, info.tiny**0.6, 1e-9, 1e-3, 0.3, 1, 7, 50, 200, 1e4, 1e9, np.nan]
    x = np.array([sign * size for size in sizes for sign in (1, -1)], dtype)
    columns = every_pair(x, x[(abs(x) > 1e-4) & (abs(x) < 1e5)]) if operator.arity == 2 else [x]
    want = operator.evaluate(*columns)
    ordinary = (abs(want) > info.tiny * 2**12) & np.isfinite(want) | (columns[0] == 0) | np.isnan(columns[0])
    if "logadd" in op:
        ordinary &= abs(np.maximum(*columns)) > 1e-10
    run(*[z[ordinary] for z in columns])
    assert not run.flags
    for flag, lost in (("overflow", np.isinf(want)), ("underflow", want == 0)):
        lost &= np.all([abs(z) > 1 for z in columns], axis=0)
        if op in ("gamma", "gammaln", "entr", "rel_entr"):  # these infinities and zeros are true values
            lost &= np.all(np.greater(columns, 0), axis=0) & (flag == "overflow")
        for k in np.flatnonzero(lost):
            run(*[z[k : k + 1] for z in columns])
            assert flag in run.flags, [z[k] for z in columns]


@each_dtype
def test_gamma_gives_factorials_exactly(dtype):
    x = np.arange(1, 12, dtype=dtype)
    assert form("gamma", dtype)(x)[0].tolist() == list(map(math.factorial, range(11)))


@each_dtype
@each_op
def test_known_bounds_change_no_bits(op, dtype):
    """With bounds, a form skips its tests for rare arguments. NaN is within all bounds."""
    operator, rng = OPERATORS[op], np.random.default_rng(0)
    for low, high in ((1e-3, 0.9), (-30, 70)):
        columns = [
            np.append(rng.uniform(low, high, 500), [low, high, np.nan]).astype(dtype)
            for _ in range(operator.arity)
        ]
        node = node_of(op, *[dtype] * operator.arity)
        (have,) = compiled((node,), ways=1, bounds=(low * 1.01 if low < 0 else low * 0.99, high * 1.01))(
            *columns
        )
        np.testing.assert_array_equal(have, form(op, dtype)(*columns)[0])


@each_dtype
def test_sine_and_cosine_share_their_work(dtype):
    both = (node_of("sin", dtype), node_of("cos", dtype))
    products = [harness.module_text(nodes, ARM, 1).count("@llvm.fma") for nodes in (both, both[:1])]
    assert products[0] == products[1]
    (x,) = arguments("sin", dtype, 1000)
    for op, together in zip(("sin", "cos"), compiled(both)(x), strict=True):
        np.testing.assert_array_equal(together, form(op, dtype)(x)[0])


@each_dtype
@pytest.mark.parametrize("exponent", [-2, -1, -0.5, 0, 0.5, 1, 2, 2.2, 3, 4, np.inf, np.nan])
@pytest.mark.parametrize("constant", [True, False])
def test_power_with_one_exponent(exponent, dtype, constant):
    x = np.concatenate([special_values(dtype), *arguments("exp", dtype, 200)])
    node = node_of("power", dtype, exponent if constant else variable("y", dtype, ()))
    (have,) = compiled((node,))(*[x, np.full_like(x, exponent)][: 2 - constant])
    want = np.power(x, dtype.type(exponent))
    np.testing.assert_allclose(have, want, rtol=2 * np.finfo(dtype).eps, atol=np.finfo(dtype).tiny)
    np.testing.assert_array_equal(np.signbit(have[want == 0]), np.signbit(want[want == 0]))


@each_dtype
@pytest.mark.parametrize(
    ("target", "instruction"), [(ARM, r"fmla\s+v\d+\.(4s|2d)"), (AVX512, r"vscalefp[sd]\s+%zmm")]
)
def test_compiles_for_other_processors(dtype, target, instruction):
    nodes = tuple(node_of(op, *[dtype] * OPERATORS[op].arity) for op in BOUNDS)
    module, machine = harness.parsed(nodes, target, ways=1)
    assert re.search(instruction, machine.emit_assembly(module))
