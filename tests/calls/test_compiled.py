"""The cache of programs, and the versions that it keeps of each."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from algsimp import Spec, simplify
from algsimp.calls import compiled, first_calls, version
from algsimp.calls.compiled import Compiled, compiled_for_shapes, runner_for, searched
from algsimp.calls.extents import with_named_extents
from algsimp.contract.guard import Guard, dividing_once
from algsimp.ir.interpret import interpret
from algsimp.kernel.call.prepare import prepare
from algsimp.kernel.runtime.target import Target
from algsimp.options import Options
from algsimp.read.text.reader import read_text

KERNEL = Options(cost="kernel")
RMSPROP = "v1 = b*v + (1 - b)*g**2\nw - rate*g/(sqrt(v1) + eps)"


@pytest.fixture
def compilations(monkeypatch):
    made = []
    original = version.compile_program
    monkeypatch.setattr(version, "compile_program", lambda *a, **k: made.append(a) or original(*a, **k))
    return made


def uniform(*shape, low=1, high=2):
    return np.random.default_rng(shape).uniform(low, high, shape)


def program_of(text, **values):
    return read_text(text, {name: Spec(np.shape(x), np.result_type(x)) for name, x in values.items()})


def fresh(text, options=KERNEL, **values):
    """A function that calls a program of its own as `jit` would, and checks each result."""
    program = Compiled(with_named_extents(program_of(text, **values)), options)

    def call(**changes):
        given = values | changes
        if (have := program.fast(*given.values())) is NotImplemented:
            have = program(*given.values())
        np.testing.assert_allclose(have, interpret(program.program, given)[0], rtol=1e-10, atol=1e-300)
        return program

    return call


def test_one_cache_serves_calls_searches_and_runners():
    short, long = (program_of("x*x + x", x=np.ones(n)) for n in (5, 9))
    assert compiled_for_shapes(short, KERNEL) is compiled_for_shapes(long, Options(cost="kernel"))
    assert compiled_for_shapes(short, KERNEL) is not compiled_for_shapes(short, Options("exact"))
    answer = searched(short, KERNEL)
    assert searched(program_of("x*x + x", x=np.ones(5)), KERNEL) is answer
    assert runner_for(answer.program, answer.guard, False) is runner_for(answer.program, answer.guard, False)
    assert runner_for(answer.program, answer.guard, False) is not runner_for(answer.program, None, False)


def test_a_changed_rule_file_is_another_program(tmp_path):
    path, program = tmp_path / "own.rules", program_of("x + x", x=np.ones(5))
    made = []
    for rule in ("real twice: x + x -> 2*x", "real double: x + x -> x*2"):
        path.write_text(rule)
        made.append(compiled_for_shapes(program, Options(rules=path)))
    assert made[0] is not made[1]


def test_scalars_are_versioned_by_the_signs_that_matter(compilations):
    arrays = {"v": uniform(500), "g": uniform(500, low=-1), "w": uniform(500, low=-1)}
    call = fresh(RMSPROP, Options(), **arrays, b=0.9, rate=0.1, eps=1e-8)
    inputs = call().answer.original.inputs
    assert 0 < inputs["b"].range[0] < inputs["b"].range[1] < 1
    assert inputs["rate"].range is None
    assert not call().answer.guard.conditions
    call(b=0.5, rate=-3.0, eps=1e-5)
    assert len(compilations) == 1
    for _ in range(2):
        program = call(b=1.5)
    assert program.answer.original.inputs["b"].range[0] >= 1
    for _ in range(2):
        call(b=0.99)
    assert len(compilations) == 2


def test_scalars_whose_signs_keep_changing_stop_compiling(compilations):
    call = fresh(RMSPROP, v=uniform(50), g=uniform(50), w=uniform(50), b=0.9, rate=0.1, eps=1e-8)
    for b in (0.9, 1.5, -0.5, 0.0):
        for eps in (1e-8, 2.0, -5.0):
            call(b=b, eps=eps)
            call(b=b, eps=eps)
    assert len(compilations) <= compiled.MOST_SIGN_VERSIONS + 1


def test_other_scalars_never_compile_again(compilations):
    call = fresh("a*exp(b*x)*exp(x)", x=uniform(50), a=0.5, b=0.5)
    for value in (0.5, -2.0, 3.0, 0.0):
        call(a=value, b=value)
    assert len(compilations) == 1


def test_a_guess_that_keeps_missing_is_loosened():
    call = fresh("sqrt(x*x)*exp(x)*exp(2*x)", x=uniform(50))
    assert call().answer.original.inputs["x"].range[0] > 0
    for _ in range(version.MISSES_ALLOWED + 2):
        program = call(x=uniform(50, low=-2))
    assert program.answer.original.inputs["x"].range is None


def test_a_guard_that_keeps_failing_is_dropped():
    call = fresh("y*exp(x)*exp(2*x)*exp(3*x)", x=uniform(50, low=-900), y=uniform(50))
    assert call().answer.guard
    for _ in range(60):
        program = call()
    assert program.answer.guard is None


def test_a_guard_that_costs_more_than_the_rewrites_gain_is_never_built():
    values = dict.fromkeys("abcde", uniform(50))
    assert searched(program_of("a*b + a*c + d*e", **values), KERNEL).guard
    assert fresh("a*b + a*c + d*e", **values)().answer.guard is None


def test_a_new_length_compiles_only_when_the_best_order_changes(compilations):
    def operands(rows, inner):
        return {"x": uniform(rows, 200), "a": uniform(200, inner), "b": uniform(inner, 210)}

    def first_product(program):
        return {
            arg.name
            for node in program.answer.program.nodes()
            for arg in node.args
            if all(x.op == "input" for x in node.args)
        }

    call = fresh("(x @ a) @ b", **operands(20, 8))
    assert first_product(call()) == {"x", "a"}
    call(**operands(31, 6))
    assert len(compilations) == 1
    assert first_product(call(**operands(1500, 900))) == {"a", "b"}
    assert call().fast(*operands(20, 8).values()) is not NotImplemented
    assert len(compilations) == 2


def test_a_large_operand_of_a_product_gets_no_range():
    program = fresh("a @ b @ x", a=uniform(300, 300), b=uniform(300, 300), x=uniform(300))()
    assert not any(spec.range for spec in program.answer.original.inputs.values())


def test_calls_report_stable_forms_and_compiled_code():
    stable, plain = (fresh(text, x=uniform(50))() for text in ("log(1 + x)", "x*x"))
    assert (stable.is_stabilized, plain.is_stabilized) == (True, False)
    assert plain.native_calls == 1
    assert plain.into(out := np.zeros(3), np.full(3, 2.0))
    assert out.tolist() == [4, 4, 4]


def test_a_scalar_divisor_is_versioned_too():
    call = fresh("x/(1 - b**t)/(1 + x*x)", x=uniform(50), b=0.9, t=3.0)
    assert call().answer.original.inputs["b"].range[1] < 1
    call(b=1.5)


def test_first_calls_from_two_threads_keep_their_guesses(monkeypatch):
    """The second starts while the first is searching."""
    call, search = fresh("sqrt(x*x)*x**3", x=uniform(50)), version.search
    searched_for = []

    def overtaken(program, options):
        searched_for.append(program.inputs["x"].range)
        if len(searched_for) == 1:
            with ThreadPoolExecutor() as pool:
                pool.submit(call).result()
        return search(program, options)

    monkeypatch.setattr(version, "search", overtaken)
    call()
    assert searched_for[1] == searched_for[0]


def test_adam_checks_its_scalars_and_none_of_its_arrays(compilations):
    adam = """m1 = b1*m + (1 - b1)*g
v1 = b2*v + (1 - b2)*g**2
w - rate*(m1/(1 - b1**t))/(sqrt(v1/(1 - b2**t)) + eps)"""
    arrays = {"m": uniform(500, low=-1), "v": uniform(500), "g": uniform(500, low=-2), "w": uniform(500)}
    call = fresh(adam, **arrays, b1=0.9, b2=0.999, t=3.0, rate=0.1, eps=1e-8)
    answer = call().answer
    tested = prepare(answer.program, answer.guard, Target.host(), exact=False, fma=True).kernel.checks
    assert tested
    assert not any(check.node.shape for check in tested)
    assert sum(node.op == "divide" and bool(node.shape) for node in answer.program.nodes()) == 1
    for name in arrays:
        call(**{name: np.resize([np.inf, -np.inf, np.nan, 0.0, -1e9, 1e150, 1e-170, 1.0], 500)})
    assert len(compilations) == 1
    for scalars in ({"t": 0.0}, {"t": 1e-30}, {"b2": 1.0}, {"eps": -1.0}, {"b1": np.inf}, {"eps": np.nan}):
        call(**scalars)


@pytest.mark.parametrize("divisor", [0.0, -0.0, 5e-324, 1e-310, 1.7e308, np.inf, np.nan, -3.0])
def test_a_reciprocal_acts_like_the_division_on_any_data(divisor):
    program = program_of("x/s + y/s, x/7", x=np.ones(49), y=np.ones(49), s=1.0)
    light, guard = dividing_once(program, Guard(program))
    assert sum(node.op == "divide" for node in light.nodes()) == 1
    x, y = np.reshape(np.meshgrid(*[[0.0, 1e-315, 2.0, 1e300, np.inf, -np.inf, np.nan]] * 2), (2, 49))
    wanted = interpret(program, {"x": x, "y": y, "s": divisor})
    for have, want in zip(runner_for(light, guard, False)(x, y, divisor), wanted, strict=True):
        np.testing.assert_allclose(have, want, rtol=1e-15, atol=1e-323)


@pytest.mark.parametrize("text", ["floor(x/s)", "1/(x/s - 1)", "arccos(x/s)", "keep(x/s)"])
def test_a_quotient_that_feeds_a_step_or_an_edge_gets_no_reciprocal(text):
    program = program_of(text, x=np.ones(5), s=1.0)
    assert not any(node.op == "multiply" for node in dividing_once(program, Guard(program))[0].nodes())


def test_a_huge_program_is_searched_only_once(monkeypatch):
    monkeypatch.setattr("algsimp.answer._HUGE_PROGRAM", 3)
    result = simplify("x*x*y/x + log(1 + y)*7", {"y": Spec(("n",), range=(0, 9)), "x": ("n",)})
    monkeypatch.setattr(version, "search", None)
    monkeypatch.setattr(first_calls, "_SECONDS_TO_INTERPRET", 0.003)
    for count in range(2):
        have = result(x=np.array([2.0, 0.0, 1.0, 0.0]), y=np.array([1e-20, 1.0, -0.5, np.nan]))
        np.testing.assert_allclose(have, [9e-20, np.nan, 7 * np.log(0.5) - 0.5, np.nan], rtol=1e-14)
        assert result._caller.latest.native_calls == count


def test_hazards_that_are_too_many_to_follow_are_still_checked(monkeypatch):
    monkeypatch.setattr("algsimp.contract.checks.hazards._MOST_FOLLOWED", 1)
    fast, written = (program_of(f"sqrt(x) + sqrt(y), x + {k}", x=np.ones(9), y=np.ones(9)) for k in (1, 2))
    runner = runner_for(fast, Guard(written), False)
    assert [runner(np.full(9, x), np.full(9, y))[1][0] - x for x, y in [(1, 1), (-1, 1), (1, -1)]] == [
        1,
        2,
        2,
    ]


@pytest.mark.parametrize(
    ("text", "is_one_kernel"),
    [
        ("log(1 - exp(-x*exp(x)))", True),
        ("exp(99*x*log(x))/(exp(99*x*log(x)) + exp(99*x*sin(x)))", True),
        ("log(1 - exp(-x*exp(x))) + (sin(x) > 0.9)", False),
    ],
)
def test_only_a_written_comparison_needs_numpys_bits(text, is_one_kernel):
    answer = searched(program_of(text, x=uniform(50)), KERNEL)
    assert any(node.op == "where" for node in answer.program.nodes())
    prepared = prepare(answer.program, answer.guard, Target.host(), exact=False, fma=True)
    assert prepared.is_one_kernel == is_one_kernel
    x = uniform(50, low=0.1, high=1.2)
    (have,) = runner_for(answer.program, answer.guard, False)(x)
    np.testing.assert_allclose(have, interpret(answer.original, {"x": x})[0], rtol=1e-12)


@pytest.mark.parametrize(
    ("text", "has_both_forms"),
    [
        ("sqrt(1 - exp(x))", False),
        ("sqrt(1 - exp(x))**2*y + (1 - exp(x))**0.25", False),
        ("where(y > 0, sqrt(1 - exp(x)), 5) + sum(arcsin(sqrt(1 - exp(x))))", False),
        ("fmax(sqrt(1 - exp(x)), -1)", True),
    ],
)
def test_a_call_leaves_the_written_form_to_its_guard_unless_the_nan_could_be_hidden(text, has_both_forms):
    x, y = np.array([-0.5, -3.0, 0.25, -1e-20]), np.array([1.0, -1.0, 2.0, 1.0])
    function = Compiled(program_of(text, x=x, y=y), KERNEL)
    function(x, y)
    assert any(node.op == "keep" for node in function.answer.program.nodes()) == has_both_forms
    x[2:] = 1e-20  # NumPy's difference is 0 here, and the stable one negative
    np.testing.assert_allclose(function(x, y), eval(text, vars(np) | {"x": x, "y": y}), rtol=1e-14)
