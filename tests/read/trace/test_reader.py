import math

import numpy as np
import pytest
import scipy.stats

from algsimp import AlgsimpError, Spec, keep
from algsimp.ir.interpret import interpret
from algsimp.read.inputs import as_spec
from algsimp.read.text.reader import read_text
from algsimp.read.trace.reader import trace

X = np.arange(6.0).reshape(2, 3)


def test_parameters_become_inputs():
    def function(b, a, w, scale=2, *, c, shift=1.5):
        return (a - b) * w * scale + keep(c + shift)

    program = trace(function, {"a": (), "shift": ()}, {"w": 3})
    assert list(program.inputs) == ["b", "a", "c", "shift"]
    assert program.outputs == read_text("(a - b)*3*2 + keep(c + shift)", program.inputs).outputs
    assert list(trace(np.hypot, {"x1": (2,), "x2": (2,)}).inputs) == ["x1", "x2"]
    with pytest.raises(AlgsimpError, match="no parameter z"):
        trace(function, {"z": ()})


def test_keep_leaves_real_arrays_alone():
    assert keep(X) is X


def helper(x):
    return np.asarray(x, dtype=float) * math.sqrt(2)


def updates(x):
    y = same = x * 2
    y += 1
    y[y > 4] = 0
    np.multiply(y, y, out=y)
    return same


@pytest.mark.parametrize("shape", [None, ("N", "M"), (2, 3)])
@pytest.mark.parametrize(
    "function",
    [updates, lambda x: helper(x) + X, lambda x: np.zeros(x.shape) + x / x.size, lambda x: np.add.reduce(x)],
)
def test_everyday_code(function, shape):
    (value,) = interpret(trace(function, {"x": Spec(shape)}), {"x": X})
    np.testing.assert_array_equal(value, function(X), strict=True)


def updates_its_argument(x):
    x += 1
    return x


def updates_under_a_view(x):
    y = x * 2
    row = y.reshape(-1)
    y += 1
    return row


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x.sum() else -x, r"np\.where"),
        (lambda x: np.unique(x), "unique is not supported"),
        (lambda x: math.exp(x.sum()), "write np.exp"),
        (lambda x: x * np.ma.masked_greater(X, 1), "MaskedArray"),
        (lambda x: x[x > 0].sum(), "mask"),
        (lambda x: sum(x), "declare"),
        (lambda x: scipy.stats.skew(x), ""),
        (lambda x: x.nothing, "AttributeError"),
        (updates_its_argument, "in place"),
        (updates_under_a_view, "view"),
    ],
)
def test_errors_name_the_line(function, message):
    with pytest.raises(AlgsimpError, match=rf"test_reader.py, line \d+: .*{message}"):
        trace(function, {"x": Spec(("N", 3))})


@pytest.mark.parametrize(
    ("value", "spec"),
    [(X.astype(">f4"), Spec((2, 3), "float32")), (("N", 3), Spec(("N", 3))), ((), Spec(())), (1.5, Spec(())),
     (np.int8(1), Spec((), "int8"))],
)  # fmt: skip
def test_an_input_is_a_spec_an_example_or_a_shape(value, spec):
    assert as_spec(value) == spec


@pytest.mark.parametrize(
    ("inputs", "constants", "message"),
    [({"x": "big"}, None, "input x"), ({"x": [1.5]}, None, "not a shape"), ({"a b": ()}, None, "Python name"),
     ([X], None, "dict"), ({"x": (3,)}, {"x": X}, "declared as"), (None, {"x": X.astype(str)}, "constant x")],
)  # fmt: skip
def test_bad_declarations(inputs, constants, message):
    with pytest.raises(AlgsimpError, match=message):
        read_text("x", inputs, constants)


def test_masks_are_selects_and_a_dict_names_the_outputs():
    def function(x):
        y = np.piecewise(x * 1.0, [x < 2], [np.exp, lambda v: v / 2])
        y[x > 4] -= x[x > 4]
        return {"y": y, "total": y.sum()}

    program = trace(function, {"x": Spec(("N", 3))})
    assert program.output_names == ("y", "total")
    for have, want in zip(interpret(program, {"x": X}), function(X).values(), strict=True):
        np.testing.assert_array_equal(have, want)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[np.arange(2), x.argmax(axis=1)] * 2,
        lambda x: X[:, x[0].astype(int)] + x[[1, 0]],
        lambda x: np.sum(x, where=x > 1) + x.cumsum(axis=0),
        lambda x: scipy.stats.norm.logpdf(x, 1.0, x + 1),
    ],
)
def test_what_has_no_lowering_is_an_opaque_call(function):
    (value,) = interpret(trace(function, {"x": Spec((2, 3))}), {"x": X})
    np.testing.assert_array_equal(value, function(X), strict=True)
