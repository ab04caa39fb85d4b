"""What kernels compute: rounding, sums, layouts and large programs."""

import math
import tracemalloc

import numpy as np
import pytest

import algsimp
from algsimp import Spec
from algsimp.calls.extents import with_named_extents
from algsimp.ir import build
from algsimp.ir.interpret import interpret
from algsimp.ir.node import make
from algsimp.kernel.call.kernel import Kernel
from algsimp.kernel.call.plan import Plan
from algsimp.kernel.call.prepare import prepare
from algsimp.kernel.call.runner import compile_program
from algsimp.kernel.runtime import abi, entry, machine, records, scalar_entry, subset
from algsimp.kernel.runtime.target import Target
from algsimp.read.text.reader import read_text

ARM = Target("aarch64-unknown-linux-gnu", "generic", "+neon")
SOFTMAX = "e = exp(x - max(x, axis={0}, keepdims=True))\ne / sum(e, axis={0}, keepdims=True)"
NORM = (
    "m = mean(x, axis={0}, keepdims=True)\n(x - m) / sqrt(mean((x - m)**2, axis={0}, keepdims=True) + 1e-5)"
)


def uniform(*shape, dtype="f8", seed=0):
    return np.random.default_rng([seed, *shape]).uniform(1, 2, shape).astype(dtype)


def program_of(text, arrays, named=True):
    def dims(array):
        return [f"n{n}" if named and n != 1 else n for n in array.shape]

    return read_text(text, {name: Spec(dims(array), array.dtype) for name, array in arrays.items()})


def both(text, arrays, named=True, **options):
    program = program_of(text, arrays, named)
    return zip(compile_program(program, **options)(*arrays.values()), interpret(program, arrays), strict=True)


def assert_close(text, named=True, **arrays):
    for have, want in both(text, arrays, named):
        tolerance = 200 * np.finfo(want.dtype).eps
        np.testing.assert_allclose(have, want, rtol=tolerance, atol=tolerance, strict=True)


def assert_same_bits(text, exact=False, **arrays):
    for have, want in both(text, arrays, exact=exact):
        assert (have.dtype, have.shape, have.tobytes()) == (want.dtype, want.shape, want.tobytes())


@pytest.mark.parametrize("text", [SOFTMAX, NORM])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((70, 300), -1),
        ((300, 70), 0),
        ((3000, 3), 1),
        ((2, 30_000), 1),
        ((6, 9, 200), 1),
        ((6, 9, 200), (0, 2)),
    ],
)
def test_reductions_fused_with_their_readers(text, shape, axis):
    assert_close(text.format(axis), named=shape[0] < 100, x=uniform(*shape, dtype="f4"))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(("shape", "axis"), [((2_000_003,), 0), ((9, 200_001), 1), ((200_001, 3), 0)])
def test_sums_are_as_accurate_as_pairwise_ones(dtype, shape, axis):
    x = np.full(shape, 0.1, dtype)
    ((have, _),) = both(f"sum(x, axis={axis})", {"x": x})
    exact = math.fsum([float(x.flat[0])] * shape[axis])
    np.testing.assert_allclose(have, exact, rtol=4 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    "values", [[np.inf, 1], [np.inf, -np.inf], [np.nan, 1], [-0.0, -0.0], [1e308, -1e308]]
)
@pytest.mark.parametrize("repeats", [2, 20_000])
def test_sums_of_special_values(values, repeats):
    for have, want in both("(sum(x), max(x), min(x))", {"x": np.tile(values, repeats)}):
        np.testing.assert_array_equal(have, want)
        assert np.isnan(want) or np.signbit(have) == np.signbit(want)


def test_results_do_not_depend_on_the_thread_count():
    arrays = {"x": uniform(700, 900, dtype="f4")}
    runner = compile_program(program_of("(sum(exp(x)), sum(x, axis=0), mean(x*x, axis=1))", arrays))
    before, results = algsimp.get_num_threads(), set()
    try:
        for count in (1, 2, 7):
            algsimp.set_num_threads(count)
            results.add(b"".join(output.tobytes() for output in runner(arrays["x"])))
    finally:
        algsimp.set_num_threads(before)
    assert len(results) == 1


@pytest.mark.parametrize("dtype", ["f8", "f4", "i2"])
@pytest.mark.parametrize("shape", [(130, 259), (9, 17), (5, 70, 33)])
def test_operands_in_opposite_orders(dtype, shape):
    x, y = (100 * uniform(*shape)).astype(dtype), (100 * uniform(*shape, seed=1)).astype(dtype, order="F")
    assert_same_bits("x - y", x=x, y=y)


@pytest.mark.parametrize("columns", [2048, 2051])
def test_outputs_that_bypass_the_cache(columns):
    assert_same_bits("(x - y, x > y, astype(x, float32))", x=uniform(1000, columns), y=uniform(columns))


def test_outputs_lie_in_the_order_of_the_inputs():
    x = uniform(20, 30, 40).transpose(2, 0, 1)
    ((have, want),) = both("x * 2", {"x": x})
    assert have.strides == want.strides


@pytest.mark.parametrize("channels", [2, 3, 4, 7, 10, 15, 21])
def test_short_inner_axes(channels):
    x, w = uniform(41, 53, channels, dtype="f4"), uniform(channels, dtype="f4")
    assert_close(
        "(x*w + sin(k), x / sum(x*w, axis=-1, keepdims=True))", x=x, w=w, k=uniform(41, 53, 1, dtype="f4")
    )


def test_numpy_runs_what_is_not_fused():
    text = "h = tanh(x @ w + 1)\n(concatenate([h[1:] - h[:-1], h[:, :1] * h]), prod(h, axis=1), x.T, h, h)"
    assert_close(text, x=uniform(9, 5), w=uniform(5, 4) - 1.5)


def test_shapes_that_name_extents():
    program = read_text("(x*2, size(x, 0))", {"x": Spec(("n", 3))})
    doubled, length = program.outputs
    rows = build.broadcast_to(build.reshape(doubled, (3, "n")), (2, 3, "n"))
    runner = compile_program(program.with_outputs([build.apply("divide", rows, length)]))
    for n in (4, 5):
        x = uniform(n, 3)
        np.testing.assert_allclose(runner(x)[0], (x * 2).reshape(3, n) / np.full((2, 1, 1), n), strict=True)


def test_empty_arrays():
    runner = compile_program(read_text("(x + 1, sum(x, axis=0))", {"x": Spec(("n", 3))}))
    runner(np.ones((2, 3)))
    shifted, total = runner(np.ones((0, 3)))
    assert (shifted.shape, total.tolist()) == ((0, 3), [0, 0, 0])


def test_exact_mode_has_numpy_bits():
    x, y = uniform(300, 200), uniform(300, 200, seed=1)
    text = "(x*y + x, sum(x*y + 1), mean(x/y, axis=0), x**3, hypot(x, y))"
    assert_same_bits(text, exact=True, x=x, y=y)
    assert_same_bits(text, exact=True, x=x.T, y=np.ascontiguousarray(y.T))


def test_what_feeds_a_step_has_numpy_bits():
    assert_same_bits(
        "(keep(exp(x*y + x)), keep(sum(x*y)), (sin(x)*y + x) % 1e-9)", x=uniform(999), y=uniform(999, seed=1)
    )


@pytest.mark.skipif(not Target.host().fma, reason="this CPU has no fused multiply-add")
def test_only_unprotected_sums_are_contracted():
    x = uniform(999)
    program = program_of("x*x - y", {"x": x, "y": x})
    protected = make("subtract", program.outputs[0].args, (("protected", True),))
    assert compile_program(program)(x, x * x)[0].any()
    assert not compile_program(program.with_outputs([protected]))(x, x * x)[0].any()


def test_a_product_has_one_value_for_a_max_and_its_other_reader():
    ((have, _),) = both("z = x * 1.1e9\nmax(z - max(z))", {"x": uniform(999, dtype="f4")})
    assert have == 0


def test_products_that_overflow_against_each_other():
    assert np.isnan(
        next(both("x*x + y*z", {"x": np.full(9, 1e200), "y": np.full(9, 1e200), "z": np.full(9, -1e200)}))
    ).all()


def test_long_programs():
    x = uniform(50)
    assert_close("t = x\n" + "t = t*0.5 + x\n" * 2000 + "t", x=x)
    assert_close(" + ".join(f"exp(x/{k}) * x**{1 / k}" for k in range(1, 40)), x=x)


@pytest.mark.parametrize("text", ["exp(-x*x) * sin(x) + x / 3", SOFTMAX.format(-1)])
def test_a_chain_allocates_only_its_output(text):
    x = uniform(500, 1000)
    runner = compile_program(program_of(text, {"x": x}, named=False))
    runner(x)
    tracemalloc.start()
    runner(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    record = records.Plan.from_address(runner.fast.__self__.first_plan)
    scratch = np.ctypeslib.as_array(
        (np.ctypeslib.ctypes.c_int64 * record.frame_size).from_address(record.frame)
    )
    assert peak + scratch[record.scratch_size_at] < 1.05 * x.nbytes


@pytest.mark.parametrize("text", [SOFTMAX.format(0), "where(x > 1, sin(x), x*w)", "sum(x*w, axis=1)"])
def test_code_compiles_for_aarch64(text):
    arrays = {"x": uniform(2000, 3)[::2], "w": uniform(3)}
    program = program_of(text, arrays)
    plan = Plan(Kernel(list(map(program.input_node, arrays)), program.outputs), list(arrays.values()), ARM)
    assert machine.assemble(plan.text, ARM)[18] == 183  # the ELF header's number for AArch64


def test_the_runtime_compiles_for_aarch64():
    assert (
        machine.assemble(subset.translate([entry.call, scalar_entry.call_on_scalars]), ARM, tidy=True)[18]
        == 183
    )


def test_other_platforms_run_in_numpy(monkeypatch):
    monkeypatch.setattr(abi, "is_supported", lambda: False)
    assert_same_bits("exp(x) * x + 1", x=uniform(99))


CHANNEL_PROGRAMS = [
    "t = exp(x)\nstack([t[..., 0]*2, t[..., 2] - t[..., 1], t[..., -1]], axis=-1)",
    "t = x*w\nconcatenate([t[..., 1:], sum(t[..., ::-2], axis=-1, keepdims=True), t[..., :1]], axis=-1)",
    "(sqrt(x) @ m + w, x @ w, x[..., 0, None] * w[1])",
    "t = stack([x[..., 0], x[..., 1]**2])\n(t + 1, max(t, axis=0), sum(t[1]))",
]


@pytest.mark.parametrize("text", CHANNEL_PROGRAMS)
@pytest.mark.parametrize("shape", [(5, 3), (3001, 3), (40, 70, 3)])
@pytest.mark.parametrize("order", "CF")
def test_channels_are_picked_and_joined_in_one_kernel(text, shape, order):
    arrays = {"x": uniform(*shape).copy(order), "w": uniform(3), "m": uniform(3, 3)}
    program = with_named_extents(program_of(text, arrays, named=False))
    assert not prepare(program, None, Target.host(), exact=False, fma=True).in_numpy
    for have, want in zip(
        compile_program(program)(*arrays.values()), interpret(program, arrays), strict=True
    ):
        np.testing.assert_allclose(have, want, rtol=1e-13, atol=1e-14, strict=True)


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("sum(sum(sum(x*x, axis=1), axis=0))", 1),
        ("sum(sum(x, axis=0), axis=1)", 1),
        ("sum(sum(x, axis=2, keepdims=True), axis=0, keepdims=True)", 1),
        ("sum(sum(x, axis=0, keepdims=True), axis=1)", 2),
        ("t = sum(x, axis=0)\nt/sum(t)", 2),
    ],
)
def test_a_sum_of_sums_is_one_sum(text, count):
    arrays = {"x": uniform(5, 30, 17)}
    ((have, want),) = both(text, arrays)
    np.testing.assert_allclose(have, want, rtol=1e-14, strict=True)
    kernel = prepare(program_of(text, arrays), None, Target.host(), exact=False, fma=True).kernel
    assert sum(node.op == "sum" for node in kernel.nodes()) == count


def test_a_product_less_itself_is_zero():
    ((have, _),) = both("p = x*y\np - p", {"x": uniform(99), "y": uniform(99, seed=1)})
    assert not have.any()
