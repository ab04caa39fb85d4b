import itertools

import numpy as np
import pytest
import sympy as sp

import algsimp
from algsimp.calls import version
from algsimp.calls.first_calls import CALLS_IN_NUMPY, ELEMENTS_IN_NUMPY

x, y = sp.symbols("x y")
UNUSED_NUMBERS = itertools.count(7001)
"""A new literal keeps a formula out of the caches."""


@pytest.fixture
def compiled(monkeypatch):
    programs, original = [], version.compile_program

    def compile_program(program, *args, **keywords):
        programs.append(program)
        return original(program, *args, **keywords)

    monkeypatch.setattr(version, "compile_program", compile_program)
    return programs


@pytest.fixture(params=["evaluate", "lambdify"])
def stand_in(request):
    def make(text):
        if request.param == "lambdify":
            return algsimp.lambdify((x, y), sp.sympify(text))
        return lambda x, y: algsimp.evaluate(text)

    return make


def test_every_call_is_stable_and_only_a_later_one_compiles(stand_in, compiled):
    k, tiny = next(UNUSED_NUMBERS), np.array([1e-20, 1e-3, 0.0, -2.0])
    function = stand_in(f"{k}*log(1 + x) + y")
    for count in range(CALLS_IN_NUMPY + 2):
        np.testing.assert_allclose(function(tiny, 0.0), [*k * np.log1p(tiny[:3]), np.nan], rtol=1e-14)
        assert len(compiled) == (count >= CALLS_IN_NUMPY)


def test_a_large_call_compiles_at_once(stand_in, compiled):
    k = next(UNUSED_NUMBERS)
    assert stand_in(f"x*y + {k}")(np.ones(ELEMENTS_IN_NUMPY + 1), 2.0)[-1] == k + 2
    assert len(compiled) == 1


def test_a_tensor_program_compiles_at_once(compiled):
    algsimp.evaluate(f"sum(A @ A)*{next(UNUSED_NUMBERS)}", A=np.ones((3, 3)))
    assert compiled


@pytest.mark.parametrize(
    "shapes", [((100_001,), ()), ((301, 1), (300,)), ((1, 70_000), (3, 1)), ((1, 70_000), (70_000,))], ids=str
)
def test_blocks_join_to_the_whole(shapes, compiled):
    a, b = (np.random.default_rng(0).random(shape) for shape in shapes)
    k = next(UNUSED_NUMBERS)
    results = algsimp.evaluate(f"a*b + {k}, -b, a")
    for have, want in zip(results, (a * b + k, -b, a), strict=True):
        np.testing.assert_array_equal(have, want, strict=True)
    assert not compiled and not np.shares_memory(results[2], a)


def test_a_first_call_raises_where_errors_are_trapped():
    with np.errstate(all="raise"), pytest.raises(FloatingPointError):
        algsimp.lambdify(x, sp.log(x) + next(UNUSED_NUMBERS))(np.zeros(2))
