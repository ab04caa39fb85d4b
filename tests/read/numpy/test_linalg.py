"""Linear algebra is read as NumPy computes it."""

import numpy as np
import pytest

from algsimp import AlgsimpError
from algsimp.ir.interpret import interpret
from algsimp.ir.node import variable
from algsimp.ir.program import Program, Spec
from algsimp.read.numpy.functions import call
from algsimp.read.numpy.products import lower_calls

SHAPES = {
    "A": (3, 4),
    "B": (4, 5),
    "S": (4, 4),
    "T": (2, 3, 4),
    "U": (2, 4, 4),
    "u": (3,),
    "v": (4,),
    "c": (3, 1),
    "e": (0, 4),
    "s": (),
}
CALLS = [
    ("dot", "T", "U"), ("dot", "v", "U"), ("dot", "s", "A"), ("inner", "A", "U"), ("inner", "v", "v"),
    ("vdot", "A", "A"), ("vecdot", "T", "v"), ("vecdot", "A", "u", {"axis": 0}), ("outer", "A", "u"),
    ("tensordot", "T", "A"), ("tensordot", "T", "U", ([0, 2], [0, 1])), ("tensordot", "u", "A", 0),
    ("tensordot", "A", "B", 1), ("tensordot", "e", "U", (1, 2)), ("kron", "A", "B"), ("kron", "u", "T"),
    ("diag", "v"), ("diag", "v", 2), ("diag", "v", -1), ("diag", "A"), ("diag", "A", -1), ("diag", "A", 7),
    ("diagflat", "c"), ("diagonal", "T", 1, 2, 0), ("trace", "A"), ("trace", "U", 0, 1, 2), ("trace", "e"),
    ("eye", 3), ("eye", 4, 5, 1), ("eye", 4, 4, -1), ("eye", 9, 2), ("identity", 2, "int8"),
    ("solve", "S", "v"), ("solve", "U", "B"), ("solve", "U", "v"), ("inv", "U"),
    ("matrix_power", "S", 0), ("matrix_power", "U", 3), ("matrix_power", "S", 6), ("matrix_power", "S", -2),
    ("norm", "T"), ("norm", "A", "fro"), ("norm", "A", 1), ("norm", "A", -np.inf), ("norm", "v", 3),
    ("norm", "v", 0), ("norm", "T", np.inf, 1), ("norm", "T", None, (2, 0), True),
    ("norm", "A", None, None, True),
    ("einsum", "ij,jk", "A", "B"), ("einsum", "...j,...jk->k...", "A", "B"), ("einsum", "bii->ib", "U"),
    ("einsum", "ii", "S"), ("einsum", "ij,ij->j", "A", "c"), ("einsum", "ba", "A"),
    ("einsum", ",i", "s", "u"),
    ("einsum", "A", [0, 1], "B", [1, 2], [2, 0]), ("einsum", "ij,jk,kl", "A", "S", "B", {"optimize": True}),
]  # fmt: skip


def read(name, *args, dtype="float64"):
    *args, keywords = args if isinstance(args[-1], dict) else (*args, {})
    rng = np.random.default_rng(0)
    arrays = {key: rng.uniform(1, 9, shape).astype(dtype) for key, shape in SHAPES.items()}
    nodes = {key: variable(key, np.dtype(dtype), shape) for key, shape in SHAPES.items()}

    def given(values):
        return [values.get(x, x) if isinstance(x, str) else x for x in args]

    inputs = {key: Spec(shape, dtype) for key, shape in SHAPES.items()}
    node = call(name, given(nodes), keywords)
    function = getattr(np, name, None) or getattr(np.linalg, name)
    return node, interpret(Program(inputs, (node,)), arrays)[0], function(*given(arrays), **keywords)


@pytest.mark.parametrize("dtype", ["float64", "float32", "int16"])
@pytest.mark.parametrize("case", CALLS, ids=str)
def test_values_shapes_and_dtypes_are_numpys(case, dtype):
    node, got, want = read(*case, dtype=dtype)
    assert (node.shape, node.dtype) == (want.shape, want.dtype) == (got.shape, got.dtype)
    np.testing.assert_allclose(got, want, rtol=1e-6 if dtype == "float32" else 1e-14)


def test_multi_dot_takes_the_cheapest_order():
    A, B, x = (
        variable(name, np.dtype(float), shape) for name, shape in (("A", (9, 9)), ("B", (9, 9)), ("x", (9,)))
    )
    assert lower_calls([call("multi_dot", [[A, B, x]], {})])[0] is call(
        "matmul", [A, call("matmul", [B, x], {})], {}
    )


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (("einsum", "ij,jk", "A", "A"), "j has extent 4, and then 3 in operand 2"),
        (("einsum", "ij,jk", "A"), "2 operands"),
        (("einsum", "ijk", "A"), "does not fit operand 1, whose rank is 2"),
        (("einsum", "ij->iz", "A"), "z is in no operand"),
        (("einsum", "ij->ii", "A"), "i is repeated"),
        (("einsum", ",".join("i" * 64), *"v" * 64), "63 operands"),
        (("einsum", "A", "B"), "a list after each operand"),
        (("einsum", "...j->j", "A"), "needs an ellipsis"),
        (("einsum", "i1", "A"), "letters"),
        (("einsum", "ii->i", "A"), "i has extent 3, and then 4"),
        (("solve", "A", "u"), "extents 3 and 4 differ"),
        (("inv", "v"), "needs a matrix"),
        (("diag", "T"), "vector or a matrix"),
        (("trace", "v"), "two axes"),
        (("vecdot", "A", "u"), "differ"),
        (("tensordot", "A", "B"), "differ"),
        (("norm", "S", 2), "does not support"),
    ],
)
def test_bad_calls_name_their_cause(case, message):
    with pytest.raises(AlgsimpError, match=message):
        read(*case)
