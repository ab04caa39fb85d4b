"""Every form that claims NumPy's own bits has them."""

import numpy as np
import pytest

from algsimp.ir import build
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.interpret import interpret
from algsimp.ir.node import constant, variable, walk
from algsimp.ir.operators import ELEMENTWISE
from algsimp.ir.program import Program, Spec
from algsimp.kernel.codegen import maths
from tests.kernel.codegen.maths import harness
from tests.kernel.codegen.maths.harness import ARM, HOST, TARGETS, node_of

DTYPES = [np.dtype(code) for code in ("?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8")]


def exact_nodes(dtype, target):
    """Each operator on inputs and on constants, and each cast."""
    calls = [(op.name, *[dtype] * op.arity) for op in ELEMENTWISE if op.name not in ("where", "ldexp")]
    calls += [(op, dtype, k) for op in ("floor_divide", "remainder", "power", "maximum") for k in (0, 2, -7)]
    calls += [("minimum", 0, dtype), ("clip", dtype, 0, 2), ("clip", dtype, -1, -0.0), ("power", dtype, 5)]
    calls += [("where", node_of("less", dtype, 1), dtype, dtype)]
    if dtype.kind == "f":
        calls += [("ldexp", dtype, build.cast(variable("x1", dtype, ("n",)), np.dtype(int)))]
    nodes = [build.cast(variable("x0", dtype, ("n",)), other) for other in DTYPES if other != dtype]
    for call in calls:
        try:
            nodes.append(node_of(*call))
        except AlgsimpError:
            continue
    return tuple(
        node
        for node in nodes
        if all(maths.has_form(part, target, exact=True) for part in walk([node]) if part.args)
    )


def assert_numpy_bits(nodes, target, zero_signs=True):
    inputs, rng = harness.inputs_of(nodes), np.random.default_rng(0)
    specials = harness.every_pair(*[harness.special_values(x.dtype) for x in inputs])
    arrays = {
        x.name: np.concatenate([special, harness.random_values(x.dtype, 4000, rng)])
        for x, special in zip(inputs, specials, strict=True)
    }
    wanted = interpret(Program({x.name: Spec(x.shape, x.dtype) for x in inputs}, nodes), arrays)
    for node, want, have in zip(
        nodes, wanted, harness.compiled(nodes, target)(*arrays.values()), strict=True
    ):
        right = (want == have) | ((want != want) & (have != have))
        if zero_signs:
            right &= (want != 0) | (np.signbit(want) == np.signbit(have))
        at = right.argmin()
        assert right.all(), (node, node.args, [x[at] for x in arrays.values()], want[at], have[at])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_forms_have_numpy_bits(dtype, target):
    target = harness.runnable(target)
    if dtype == np.float16 and not target.fma:
        assert not exact_nodes(dtype, target)
    else:
        assert_numpy_bits(exact_nodes(dtype, target), target)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_full_registers_of_one_dtype(dtype):
    nodes = [x for x in exact_nodes(dtype, HOST) if all(part.dtype == dtype for part in walk([x]))]
    assert_numpy_bits(tuple(nodes), HOST)


@pytest.mark.parametrize("dtype", DTYPES[-2:], ids=str)
def test_selections_whose_zero_sign_is_not_fixed(dtype):
    nodes = (node_of("fmax", dtype, dtype), node_of("fmin", dtype, dtype), node_of("clip", *[dtype] * 3))
    assert not any(maths.has_form(node, HOST, exact=True) for node in nodes)
    assert_numpy_bits(nodes, HOST, zero_signs=False)


@pytest.mark.parametrize("dtypes", [("i8", "u8"), ("u8", "i8")])
def test_signed_against_unsigned(dtypes):
    ops = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
    assert_numpy_bits(tuple(node_of(op, *map(np.dtype, dtypes)) for op in ops), HOST)


def test_float64_rounds_to_float16_once():
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(float)
    ties = (halves[1:] + halves[:-1]) / 2
    x = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    (have,) = harness.compiled((build.cast(variable("x", x.dtype, ("n",)), np.dtype("f2")),))(x)
    assert have.tobytes() == x.astype(np.float16).tobytes()


def test_what_has_no_form():
    without = {op.name for op in ELEMENTWISE if not any(maths.has_form(x, HOST) for x in _uses(op))}
    assert without == {"gcd", "lcm", "spacing"}
    assert not maths.has_form(node_of("power", np.dtype(int), np.dtype(int)), HOST)
    assert not maths.has_form(node_of("exp", np.dtype(float)), HOST, exact=True)
    assert not maths.has_form(constant(1.0), HOST)


def _uses(op):
    return [node_of(op.name, *[np.dtype("f4" if op.name == "reciprocal" else "u2")] * op.arity)]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_compiles_for_aarch64(dtype):
    module, machine = harness.parsed(exact_nodes(dtype, ARM), ARM, ways=1)
    assert ".16b" in machine.emit_assembly(module)
