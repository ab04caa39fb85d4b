import random
import tracemalloc

import numpy as np
import pytest

import algsimp
from algsimp.ir import build
from algsimp.ir.interpret import interpret
from algsimp.ir.node import make
from algsimp.ir.program import Spec
from algsimp.read.origin import Origin
from algsimp.read.text.reader import read_text
from algsimp.write.source.module import numpy_source, peak_memory
from tests.write.graphs import random_case


def define(source):
    scope = {}
    exec(source, scope)
    return np.errstate(all="ignore")(scope["simplified"])


def sample(program):
    rng = np.random.default_rng(0)
    return {name: rng.uniform(0.5, 2, x.shape).astype(x.dtype) for name, x in program.inputs.items()}


def test_random_programs_keep_their_bits_and_own_their_outputs():
    for seed in range(600):
        program, arrays = random_case(seed)
        for array in arrays.values():
            array.flags.writeable = False
        source = numpy_source(program, exact=True)
        function, context = define(source), f"seed {seed}\n{source}"
        first, second = (function(**arrays) for _ in range(2))
        outputs = [np.asarray(x) for x in ([*first, *second] if program.returns_tuple else [first, second])]
        for k, (have, want) in enumerate(zip(outputs, interpret(program, arrays) * 2, strict=True)):
            np.testing.assert_array_equal(have, want, context, strict=True)
            assert have.flags.writeable, context
            assert not any(np.may_share_memory(have, x) for x in [*arrays.values(), *outputs[:k]]), context


def test_the_module_is_readable():
    program = read_text(
        "exp(x*(a/b)) + 1", {"x": Spec(4096, "float32"), "a": Spec((), "float32"), "b": Spec((), "float32")}
    )
    assert numpy_source(program, ["b != 0"]).startswith(
        "import numpy as np\n\n\n"
        "def simplified(x, a, b):\n"
        "    # assumes b != 0\n"
        '    x = _checked("x", x, np.float32, (4096,))\n'
        '    a = _checked("a", a, np.float32, ())\n'
        '    b = _checked("b", b, np.float32, ())\n'
        "    t0 = a/b*x\n"
        "    np.exp(t0, out=t0)\n"
        "    t0 += 1\n"
        "    return t0\n"
    )


@pytest.mark.parametrize(
    "step", ["u + sin(x*{k})", "sin(x + {k}) - u", "where(x > {k}, x, u)", "u[::-1]*{k}"]
)
def test_a_chain_holds_two_temporaries(step):
    lines = ["u = exp(x)", *[f"u = {step.format(k=k)}" for k in range(2, 30)], "u"]
    program, x = read_text("\n".join(lines), {"x": (100_000,)}), np.ones(100_000)
    function = define(numpy_source(program))
    tracemalloc.start()
    function(x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2.3 * x.nbytes
    assert peak_memory(program) < 2.3 * x.nbytes


def test_a_very_deep_program_compiles():
    program = read_text("x", {"x": ()})
    (node,) = program.outputs
    for _ in range(5000):
        node = build.apply("subtract", 3, node)
    assert define(numpy_source(program.with_outputs([node])))(1.0) == 1.0


@pytest.mark.parametrize("arguments", [(1, 2), ([1, 2], 2.0), (np.ones((2, 1)), np.arange(3))])
def test_undeclared_inputs_may_be_anything_that_broadcasts(arguments):
    a, x = map(np.asarray, arguments)
    np.testing.assert_allclose(
        define(numpy_source(read_text("exp(a*2)/3*x")))(*arguments), np.exp(a * 2) / 3 * x
    )


def test_exact_sums_see_numpys_memory_order():
    program = read_text("sum(exp(x) + y, axis=0)", dict.fromkeys("xy", Spec((300, 40), "float32")))
    x, y = sample(program).values()
    x = np.asfortranarray(x)
    np.testing.assert_array_equal(
        define(numpy_source(program, exact=True))(x, y), np.sum(np.add(np.exp(x), y), axis=0)
    )


@pytest.mark.parametrize(
    ("text", "x", "y", "call"),
    [
        ("sum(x*y, axis=1)", (5, 64), (64,), "vecdot"),
        ("mean(x**2, axis=-1, keepdims=True)*y", (5, 64), (), "vecdot"),
        ("mean(x*y, axis=(0, 2), keepdims=True)", (3, 4, 40), (4, 40), "vecdot"),
        ("sum(x*y)", (20_000,), (20_000,), "vecdot"),
        ("sum(x*y, axis=0)", (50, 3), (50, 1), "einsum"),
        ("mean(x*y, axis=(0, 2, 3))", (8, 3, 20, 20), (3, 1, 1), "einsum"),
        ("sum(x, axis=1) + y", (2000, 3), (), "einsum"),
        ("x*y - sin(x)*cos(y) + exp(x*y**2)", (16, 1), (16,), "@"),
        ("u = x*y + x**2*y**2\nu*u + (exp(x)*y + x)", (64, 1), (1, 64), "@"),
    ],
)
def test_sums_of_products_become_contractions(text, x, y, call):
    program = read_text(text, {"x": x, "y": y})
    arrays, source = sample(program), numpy_source(program)
    assert call in source
    assert call not in numpy_source(program, exact=True)
    assert call not in numpy_source(program.with_outputs([build.apply("floor", *program.outputs)]))
    np.testing.assert_allclose(define(source)(**arrays), interpret(program, arrays)[0], 1e-13, strict=True)


def test_a_protected_difference_is_not_contracted():
    program = read_text("x*y - exp(x)*exp(y)", {"x": (64, 1), "y": (64,)})
    protected = make("subtract", program.outputs[0].args, (("protected", True),))
    assert "@" not in numpy_source(program.with_outputs([protected]))


@pytest.mark.parametrize("shape", [(2**22,), (1_000_003,), (3, 4096), (1024, 2), (500_000, 2)])
def test_long_float32_sums_stay_accurate(shape):
    axis = int(np.argmax(shape))
    program = read_text(f"sum(x*x, axis={axis})", {"x": Spec(shape, "float32")})
    x = np.full(shape, 0.1, np.float32, order="F" if axis == 0 else "C")
    have = define(numpy_source(program))(x)
    np.testing.assert_allclose(have, np.sum(x.astype(float) ** 2, axis), 32 * np.finfo(np.float32).eps)


@pytest.mark.parametrize("text", ["logaddexp(x, y)", "logaddexp(0, x)", "logaddexp(-x, 0)"])
def test_logaddexp_is_vectorised_with_numpys_special_values(text):
    values = np.array([-np.inf, -1e300, -800, -40, -1, 0, 1e-20, 2, 800, 1e300, np.inf, np.nan])
    program, arrays = read_text(text), dict(zip("xy", np.meshgrid(values, values), strict=True))
    source = numpy_source(program)
    assert "logaddexp" not in source
    have = define(source)(*[arrays[name] for name in program.inputs])
    np.testing.assert_allclose(have, interpret(program, arrays)[0], 1e-15)


@pytest.mark.parametrize("text", ["{}", "({},)", "({}, start > 1, where(start > 1, start, rows))"])
def test_large_arrays_go_block_by_block(text):
    inputs = {"start": (4001, 300), "rows": (4001, 1), "out0": (300,), "unused": (2,)}
    program = read_text(text.format("((start*rows + out0)*start - 1)*start + rows"), inputs)
    arrays, source = sample(program), numpy_source(program)
    assert "while" in source
    want = interpret(program, arrays)
    np.testing.assert_equal(define(source)(**arrays), want if program.returns_tuple else want[0])


@pytest.mark.parametrize(
    ("text", "x", "y", "sign"),
    [
        ("(x - y)*y", (80, 90, 3), (3,), "np.full((90, 3), y)"),
        ("maximum(x, y*2)", (2, 40, 90, 4), (2, 1, 1, 4), "np.full((2, 1, 90, 4), "),
        ("(x - y)*y", (70, 300), (70, 1), "np.setbufsize(288)"),
        ("sum(x/y, axis=2)", (9, 7, 300), (7, 1), "np.setbufsize(288)"),
    ],
)
def test_broadcast_operands_get_long_inner_loops(text, x, y, sign):
    program, before = read_text(text, {"x": x, "y": y}), np.getbufsize()
    arrays, source = sample(program), numpy_source(program)
    assert sign in source
    np.testing.assert_allclose(define(source)(**arrays), interpret(program, arrays)[0], rtol=1e-10)
    assert np.getbufsize() == before


def test_text_in_a_comment_stays_text():
    program = read_text("x", {"x": Spec(["N\nraise SystemExit"])})
    assert define(numpy_source(program, ["a\nraise SystemExit"]))([1.0]) == 1.0


@pytest.mark.parametrize(("text", "shape"), [("x[:, ::-1]*y", (4096,)), ("x*y", (8192,)), ("x*y", (1000, 1))])
def test_sums_of_products_stay_accurate_however_the_arguments_lie(text, shape):
    shape = (40, *shape[:-1], max(shape[-1], 2))
    axes = tuple(range(1, len(shape)))
    program = read_text(f"sum({text}, axis={axes})", dict.fromkeys("xy", Spec(shape, "float32")))
    rows = np.linspace(0.1, 1, 40, dtype="float32")
    x, y = np.multiply.outer(rows, np.ones(shape[1:], "float32")), np.broadcast_to(np.float32(1), shape)
    want = rows.astype(float) * x[0].size
    np.testing.assert_allclose(define(numpy_source(program))(x, y), want, 64 * np.finfo("float32").eps)


def _random_named_lines(rng):
    names, lines = ["x", "y", "s", "2", "k"], ["k = 0.3"]
    forms = [
        "{} + {}*{}",
        "sin({})*{} - {}",
        "where({} > x, {}, {})",
        "({} - {})/(2 + abs({}))",
        "{}*x*{}*{}",
    ]
    forms += ["(x + {})[::-1]*{} + {}", "max(y + {})*{} + {}", "keep(x*{}) + {} - {}"] * (rng.random() < 0.6)
    for _ in range(rng.randint(1, 8)):
        name = rng.choice(["a", "b", "t0", "t1", "u0", "s0", "out0", "rows", "np_", "special"])
        lines.append(f"{name} = {rng.choice(forms).format(*rng.choices(names, k=3))}")
        names += [name] * 3
    return "\n".join([*lines, ", ".join(f"{x}*y" if rng.random() < 0.5 else x for x in names[:-7:-3]) + ","])


@pytest.mark.parametrize("length", [2000, 50_000])
def test_named_values_share_arrays_without_harm(length):
    for seed in range(200 if length < 10_000 else 60):
        origin = Origin(_random_named_lines(random.Random(seed)))
        program = origin.read({"x": (length,), "y": (length,), "s": ()})
        arrays, source = sample(program), numpy_source(program, wording=origin.wording(program))
        for have, want in zip(define(source)(**arrays), interpret(program, arrays), strict=True):
            np.testing.assert_array_equal(have, want, f"{origin.source}\n{source}", strict=True)


@pytest.mark.parametrize(
    "text", ["A @ full(64, s)", "A @ full_like(A, s)", "full(3, s > 0), full_like(A, s, float32)"]
)
def test_a_broadcast_scalar_is_a_new_array(text):
    program = read_text(text, {"A": (64, 64), "s": ()})
    arrays, source = sample(program), numpy_source(program, exact=True)
    assert "broadcast" not in source
    np.testing.assert_equal(define(source)(**arrays), eval(text, vars(np) | arrays))


def test_a_complex_scalar_is_numpys():
    source = numpy_source(read_text("(1j*s).reshape(1), 1j/s", {"s": ()}))
    column, quotient = define(source)(0.0)
    assert column.tolist() == [0] and not np.isfinite(quotient) and type(quotient) is np.complex128


def test_a_complex_product_of_one_element_keeps_its_bits():
    inputs = dict.fromkeys("zw", Spec(1, "complex128"))
    function = define(numpy_source(read_text("(z + 1)*w, (z - 1)**2", inputs), exact=True))
    for z, w in np.random.default_rng(0).normal(size=(50, 2, 2)).view(complex):
        assert function(z, w) == ((z + 1) * w, (z - 1) ** 2)


def test_a_cast_stays_under_a_product_whose_bits_are_kept():
    random = np.random.default_rng(0)
    a, b = np.asfortranarray(random.random((9, 70), "float32")), random.random(70)
    source = numpy_source(read_text("keep(a.astype(float64) @ b)", {"a": a, "b": b}))
    assert "astype" in source
    np.testing.assert_array_equal(define(source)(a, b), a.astype(float) @ b)


@pytest.mark.parametrize("text", ["var(z, axis=-1)", "sum(real(z)*2, axis=-1)", "mean(imag(z)**2, axis=0)"])
def test_the_parts_of_a_complex_array_keep_its_memory_order(text):
    z = np.asfortranarray(np.random.default_rng(0).normal(size=(70, 140)).view(complex))
    function = define(algsimp.simplify(text, {"z": Spec(z.shape, z.dtype)}, mode="exact").source())
    assert function(z).tolist() == eval(text, {**vars(np), "z": z}).tolist()


@pytest.mark.parametrize("text", ["log(y) - log1p(-y)", "log(y**y)", "3*sin(log(sin(y)) - log1p(-sin(y)))"])
@pytest.mark.parametrize("size", [3, 300_000])
def test_a_special_function_that_a_rule_made_stays_float16(text, size):
    y = np.linspace(0.1, 0.4, size).astype("float16")
    inputs = {"y": Spec(y.shape, y.dtype)}
    result, want = algsimp.simplify(text, inputs, mode="fast"), eval(text, {**vars(np), "y": y})
    assert any(node.operator.special for node in result.program.nodes())
    for have in (result(y), define(result.source())(y), *interpret(read_text(str(result), inputs), {"y": y})):
        np.testing.assert_allclose(have, want, atol=0.02, strict=True)
