"""The native entry for calls on scalars."""

import gc
import sys

import numpy as np
import pytest

from algsimp import Spec
from algsimp.calls.scalars import Block, scalar_entry
from algsimp.kernel.partition import split
from algsimp.options import Options
from algsimp.read.text.reader import read_text


def declined(*args, **keywords):
    return "declined", args, keywords


def entry(text, result=None, **settings):
    """A function of `t` and the vector `(x, y)`."""
    program = read_text(text, dict.fromkeys("txy", Spec(())))
    return scalar_entry(program, Options(cost="kernel"), [None, 2], result, declined, **settings)


@pytest.mark.parametrize(
    "state", [[2.0, 3.0], (np.float64(2), 3.0), np.array([2.0, 3.0]), np.array([3.0, 9.0, 2.0])[::-2]]
)
def test_it_unpacks_vectors_and_builds_the_result(state):
    function = entry("(x*y, t, 1, sin(x), x*y, exp(t) - y, 0.5)", (Block((2, 2)), [None, (None,)], Block(())))
    matrix, items, last = function(0.5, state)
    np.testing.assert_allclose(matrix, np.array([[6, 0.5], [1, np.sin(2)]]), rtol=1e-15, strict=True)
    assert items == [6, (pytest.approx(np.exp(0.5) - 3, rel=1e-15),)]
    assert (type(items[0]), type(last), last) == (np.float64, np.ndarray, 0.5)
    function(1.0, [5.0, 5.0])
    assert matrix[0, 0] == 6


@pytest.mark.parametrize(
    "args",
    [
        (1.0,),
        (1, [1.0, 2.0]),
        (np.ones(2), [1.0, 2.0]),
        (np.float32(1), [1.0, 2.0]),
        (1.0, 2.0),
        (1.0, [1.0]),
        (1.0, (1.0, None)),
        (1.0, np.ones(3)),
        (1.0, np.ones((2, 1))),
        (1.0, np.ones(2, ">f8")),
        (1.0, np.ones(2, "i8")),
        (1.0, np.ma.ones(2)),
    ],
)
def test_other_arguments_go_elsewhere(args):
    assert entry("t + x*y")(*args)[0] == "declined"


def test_keywords_and_trapped_errors_go_elsewhere():
    function = entry("t + x*y")
    assert function(1.0, [1.0, 2.0], more=3) == ("declined", (1.0, [1.0, 2.0]), {"more": 3})
    with np.errstate(all="raise"):
        assert function(1.0, [1.0, 2.0])[0] == "declined"


def test_integers_count_as_floats_beside_a_float():
    function = entry("t + x/y", largest_integer=2**53)
    assert function(1, [1.0, 2]) == 1.5
    assert (
        function(1, [1, 2])[0]
        == function(2**53 + 1, [1.0, 2])[0]
        == function(True, [1.0, 2])[0]
        == "declined"
    )


@pytest.mark.parametrize(
    ("text", "t"),
    [("sqrt(t)", -1.0), ("1/(1 + 1/t)", 0.0), ("t*x/t", 0.0), ("t", np.nan), ("tanh(t**9)", 1e99)],
)
def test_what_python_would_refuse_goes_elsewhere(text, t):
    function = entry(text)
    assert function(t, [1.0, 2.0])[0] == "declined"
    assert type(function(1.0, [1.0, 2.0])) is np.float64


@pytest.mark.parametrize("text", ["where(sin(t) > 0, x, y)", "t > 0", "spacing(t)"])
def test_there_is_no_entry_for_what_numpy_must_run(text):
    assert entry(text) is None


def test_a_long_program_runs_in_parts(monkeypatch):
    monkeypatch.setattr(split, "LARGEST_KERNEL", 5)
    text = "u = t\n" + "u = sin(where(x > y, u, -u)*x + y)\n" * 6 + "u"
    want = 0.5
    for _ in range(6):
        want = np.sin(want * 3 + 2)
    assert entry(text)(0.5, [3.0, 2.0]) == pytest.approx(want, rel=1e-12)


def test_calls_leak_nothing():
    function, state = entry("(t, x, y)", ([None], Block((2,)))), np.ones(2)

    def counts():
        for _ in range(1000):
            function(1.0, state)
            function(None, state)
        gc.collect()
        return [sys.getallocatedblocks(), *map(sys.getrefcount, (state, state.dtype, declined))]

    counts()
    assert np.abs(np.subtract(counts(), counts())).max() < 100


def test_a_constant_output_keeps_the_sign_of_its_zero():
    assert np.signbit(entry("(t*x*y, -0.0)", Block((2,)))(1.0, [1.0, 2.0])[1])
