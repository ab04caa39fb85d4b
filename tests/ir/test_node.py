import gc
import pickle
import weakref

import numpy as np
import pytest

from algsimp import AlgsimpError, Spec
from algsimp.ir import build, shapes
from algsimp.ir.node import FLOAT64, constant, make, variable, walk
from algsimp.read.text.reader import read_text

X, Y = (variable(name, FLOAT64, (3, 4)) for name in "xy")


def test_commuted_operands_are_one_node():
    assert make("add", (X, Y)) is make("add", (Y, X))
    assert make("subtract", (X, Y)) is not make("subtract", (Y, X))


def test_an_axis_has_one_spelling():
    assert build.reduce("sum", X, -2, True) is build.reduce("sum", X, (0,), True)
    assert build.reduce("sum", X) is build.reduce("sum", X, (1, 0))


def test_constants_are_equal_only_in_dtype_shape_and_bytes():
    distinct = [0.0, -0.0, np.float32(0), np.zeros(1), 0, False]
    assert len({constant(value) for value in distinct}) == len(distinct)
    assert constant(np.nan) is constant(np.nan)


def test_a_constant_is_a_copy():
    array = np.ones(2)
    node = constant(array)
    array[0] = 5
    assert node.value.tolist() == [1, 1]


def test_unused_nodes_are_freed():
    reference = weakref.ref(make("sin", (make("cosh", (X,)),)))
    gc.collect()
    assert reference() is None


def test_deep_programs_walk_and_pickle():
    program = read_text("t = x\n" + "t = sin(t)\n" * 5000 + "t")
    assert len(walk(program.outputs)) == 5001
    assert pickle.loads(pickle.dumps(program)).outputs == program.outputs


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [((3, 1), (4,), (3, 4)), (("N", 1), (3,), ("N", 3)), (("N",), (), ("N",)), (("N",), (5,), (5,))],
)
def test_broadcast(first, second, expected):
    assert shapes.broadcast(first, second) == expected


@pytest.mark.parametrize(("first", "second"), [((3,), (4,)), (("N",), ("M",))])
def test_shapes_that_do_not_broadcast(first, second):
    with pytest.raises(AlgsimpError, match="do not broadcast"):
        shapes.broadcast(first, second)


def test_shifted_slices_of_a_named_axis_agree():
    [output] = read_text("x[1:] - x[:-1]", {"x": ("N",)}).outputs
    assert output.shape == ("N-1",)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (((-1,),), "negative extent"),
        (((1.5,),), "not a shape"),
        (((2,), "U3"), "not supported"),
        (((2,), "complex64", (0, 1)), "no order"),
        (((2,), "flaot"), "not a dtype"),
        (((2,), "float32", (1, 0)), "empty"),
        (((2,), "float32", 3), "not a pair"),
    ],
)
def test_bad_specs(arguments, message):
    with pytest.raises(AlgsimpError, match=message):
        Spec(*arguments)
