import itertools
import tracemalloc

import numpy as np
import pytest
import sympy as sp

import algsimp
from algsimp.calls import first_calls, version
from algsimp.calls.first_calls import CALLS_IN_NUMPY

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
    assert stand_in(f"cos(x*y) + exp(x) + {k}")(np.zeros(4_000_000), 2.0)[-1] == k + 2
    assert len(compiled) == 1


def long_sum(k):
    """Over 64 nodes, which the search brings down to a few."""
    return " + ".join(f"{n}*x*y" for n in range(2, 40)) + f" + {k}*log(1 + x)"


def test_a_long_formula_is_compiled_as_written_and_searched_once_it_has_done_enough_work(compiled):
    k, tiny = next(UNUSED_NUMBERS), np.array([1e-20, 1e-3, 0.0, np.nan])
    for size, repeats, programs in ((1, CALLS_IN_NUMPY, 0), (1, 100, 1), (50_000, 100, 2)):
        variables = {"x": np.tile(tiny, size), "y": 1.0}
        for _ in range(repeats):
            have = algsimp.evaluate(long_sum(k), variables)
        np.testing.assert_allclose(have[:4], [*779 * tiny[:3] + k * np.log1p(tiny[:3]), np.nan], rtol=1e-14)
        assert len(compiled) == programs
    assert len(compiled[0].nodes()) > 5 * len(compiled[1].nodes())


@pytest.mark.parametrize("mode", ["exact", "safe", "fast"])
def test_a_huge_function_goes_through_every_stage(mode, compiled, monkeypatch):
    monkeypatch.setattr("algsimp.answer._HUGE_PROGRAM", 100)
    monkeypatch.setattr(first_calls, "_SECONDS_TO_INTERPRET", 1e-4)
    plain = eval(f"lambda x, y: {long_sum(next(UNUSED_NUMBERS))}", {"log": np.log})
    jitted, a, counts = algsimp.jit(plain, mode=mode), np.linspace(1, 2, 5), []
    for _ in range(80):
        np.testing.assert_allclose(jitted(a, a), plain(a, a), rtol=1e-14)
        counts.append(len(compiled))
    assert counts.count(0) > CALLS_IN_NUMPY and counts.count(1) > 10 and counts[-1] == 2


def test_a_huge_result_takes_empty_arrays_and_raises_where_errors_are_trapped(monkeypatch):
    monkeypatch.setattr("algsimp.answer._HUGE_PROGRAM", 3)
    result = algsimp.simplify(f"log(sum(exp(x))) + {next(UNUSED_NUMBERS)}", {"x": ("n",)})
    assert result(np.zeros(0)) == -np.inf and np.isfinite(result(np.full(2, 1e3)))
    with np.errstate(all="raise"), pytest.raises(FloatingPointError):
        result(np.full(2, 1e3))


def test_a_tensor_program_compiles_at_once(compiled):
    algsimp.evaluate(f"sum(A @ A)*{next(UNUSED_NUMBERS)}", A=np.ones((3, 3)))
    assert compiled


@pytest.mark.parametrize(
    "shapes",
    [((200_001,), ()), ((501, 1), (300,)), ((1, 70_000), (3, 1)), ((1, 140_000), (140_000,))],
    ids=str,
)
def test_blocks_join_to_the_whole(shapes, compiled):
    a, b = (np.random.default_rng(0).random(shape) for shape in shapes)
    k = next(UNUSED_NUMBERS)
    results = algsimp.evaluate(f"a*b + {k}, -b, a")
    for have, want in zip(results, (a * b + k, -b, a), strict=True):
        np.testing.assert_array_equal(have, want, strict=True)
    assert not compiled and not np.shares_memory(results[2], a)


def test_a_first_call_holds_few_terms_of_a_long_sum_and_shortens_blocks_for_shared_ones(monkeypatch):
    monkeypatch.setattr("algsimp.calls.in_blocks._WORKING_ELEMENTS", 50_000)
    a, k = np.linspace(1, 2, 10_000), next(UNUSED_NUMBERS)
    terms = [f"sqrt(a + {k + n})" for n in range(200)]
    for text in (" + ".join(terms), " + ".join(terms + terms)):
        tracemalloc.start()
        have = algsimp.evaluate(text)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        np.testing.assert_array_equal(have, eval(text, {"sqrt": np.sqrt, "a": a}))
        assert peak < 40 * a.nbytes


def test_a_first_call_raises_where_errors_are_trapped():
    with np.errstate(all="raise"), pytest.raises(FloatingPointError):
        algsimp.lambdify(x, sp.log(x) + next(UNUSED_NUMBERS))(np.zeros(2))
