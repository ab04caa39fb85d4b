import itertools

import numpy as np
import pytest

from algsimp.ir import build
from algsimp.ir.node import constant
from algsimp.ir.printer import expression_text, program_text
from algsimp.ir.program import Program, Spec
from algsimp.read.text.reader import read_text
from tests.write.graphs import random_case

SPECS = {"f": Spec(4, "float32"), "i": Spec(4, "int32"), "m": Spec(("N", 3)), "s": Spec(())}


@pytest.mark.parametrize(
    "text",
    [
        "a*x**2 + b*x + 1",
        "2*x/(y + 1)",
        "a - (b - c)",
        "a/(b*c)",
        "-x**2",
        "(-x)**y",
        "x**-y",
        "(x**y)**z",
        "1/x",
        "x*exp(-x)",
        "(x < 1) & (y > 2)",
        "0.1*f",
        "float64(0.1)*f",
        "f + i",
        "i/2",
        "0.5*i",
        "i.astype(float32)",
        "where(x > 0, x, 0)",
        "power(x, 2)",
        "square(s + 1)",
        "(s + 1)**2",
        "sum(i)",
        "mean(m, axis=0, keepdims=True)",
        "m[1:, None].T",
        "zeros((m.shape[0], 2), float32)",
        "full_like(x, 2.5)",
        "t0 = x + y\n(t0, exp(t0))",
        "(x,)",
        "(a*b) @ c @ (d/x) + 2*x",
        "(a @ b)/c",
    ],
)
def test_natural_text_prints_as_it_was_written(text):
    assert program_text(read_text(text, SPECS)) == text


@pytest.mark.parametrize(
    ("text", "printed"),
    [("1 + x*2", "2*x + 1"), ("c*(b*a)", "a*b*c"), ("((x))+(y)", "x + y"), ("exp(y)*x", "x*exp(y)")],
)
def test_commutative_operands_take_reading_order(text, printed):
    assert program_text(read_text(text)) == printed


def test_names_do_not_collide_with_inputs():
    program = read_text("u = np.exp(t0) + exp\nu*u*np.pi*pi", {"pi": (), "exp": ()})
    assert program_text(program) == "u0 = np.exp(t0) + exp\nnp.pi*(u0*u0)*pi"


def test_random_programs_read_back_to_the_same_nodes():
    for seed in range(1000):
        program, _ = random_case(seed)
        text = program_text(program)
        assert read_text(text, program.inputs).outputs == program.outputs, f"seed {seed}: {text}"


def test_every_float32_literal_keeps_its_bits():
    values = np.random.default_rng(0).integers(0, 0x7F800000, 2000, np.uint32).view(np.float32)
    program = Program({}, (constant(values),))
    assert read_text(program_text(program)).outputs == program.outputs


def test_deep_and_shared_graphs_print_in_short_lines():
    program = Program({"x": Spec()}, ())
    chain = doubled = x = program.input_node("x")
    for k in range(4000):
        chain = build.apply("subtract", k, build.apply("sin", chain))
    for _ in range(200):
        doubled = build.apply("multiply", doubled, build.apply("add", doubled, x))
    text = program_text(program.with_outputs([chain, doubled]))
    assert max(map(len, text.splitlines())) < 200
    assert read_text(text).outputs == (chain, doubled)
    assert len(expression_text(doubled)) < 20_000


def test_an_expression_is_one_line():
    assert expression_text(read_text("u = x + 1\nu*log(u) != 0").outputs[0]) == "log(x + 1)*(x + 1) != 0"


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_constants_keep_their_signed_zeros(dtype):
    inputs = {"z": Spec(3, dtype)}
    for parts in itertools.product([0.0, -0.0, 2.0, -0.1, np.inf], repeat=2):
        z, value = Program(inputs, ()).input_node("z"), constant(complex(*parts), np.dtype(dtype))
        program = Program(
            inputs, (build.apply("multiply", z, value), build.apply("multiply", value, z)), True
        )
        assert read_text(text := program_text(program), inputs).outputs == program.outputs, text


@pytest.mark.parametrize(
    "text",
    ['einsum("ij,jk,k->i", A, A, v)', "eye(3, dtype=float32)", "diag(v) + inv(A)",
     "trace(A)", "outer(v, sin(v))",
     "diag(A)", "sigmoid(v)", "logsumexp(A, axis=1)", "sort(v)", "scipy.special.log1p(v)", "T.mT"],
)  # fmt: skip
def test_library_functions_print_as_calls(text):
    assert program_text(read_text(text, {"A": (3, 3), "v": (3,), "T": (2, 3, 4)})) == text


def test_a_message_names_an_extent_that_no_input_carries():
    (node,) = read_text("tanh(eye(y.shape[0]))", {"y": ("N",)}).outputs
    assert expression_text(node) == "tanh(eye(N))"
