import collections
import functools
import math
import pickle
import random
import threading

import numpy as np
import pytest
import scipy.special

import algsimp
from algsimp import AlgsimpError, jit
from algsimp.calls import compiled
from algsimp.lazy import traced_call
from algsimp.read.trace import trees

Pair = collections.namedtuple("Pair", "first second")


def draw(shape=40, dtype="float64", seed=0):
    return np.random.default_rng(seed).uniform(0.5, 3, shape).astype(dtype)


def assert_same(have, want):
    assert type(have) is type(want)
    for x, y in zip(trees.leaves(have), trees.leaves(want), strict=True):
        assert type(x) is type(y)
        if isinstance(x, int | None):
            assert x == y
        else:
            np.testing.assert_allclose(x, y, rtol=1e-5, atol=1e-6, strict=True)


def check(function, *calls):
    """Each call twice: the first traces, and the second replays."""
    jitted = jit(function)
    for args in calls:
        for _ in range(2):
            mine, theirs = (pickle.loads(pickle.dumps(args)) for _ in range(2))
            assert_same(jitted(*mine), function(*theirs))
            assert_same(mine, theirs)
    return jitted


def is_fused(jitted, *args):
    return "After" in (text := jitted.explain(*args)) and "Traced again" not in text


@pytest.fixture
def counts(monkeypatch):
    """How often a function was traced, and a program compiled."""
    counter = collections.Counter()

    def counted(name, function):
        def call(*args, **keywords):
            counter[name] += 1
            return function(*args, **keywords)

        return call

    compiled._cached.cache_clear()
    monkeypatch.setattr(compiled, "compile_program", counted("compiled", compiled.compile_program))
    monkeypatch.setattr(traced_call.TracedCall, "run", counted("traced", traced_call.TracedCall.run))
    return counter


def test_every_kind_of_parameter():
    def function(x, /, y, scale=2.0, *more, shift=1, flag=True, **named):
        return (x + y) * scale + (shift if flag else -shift) + sum(more) + named.get("z", 0)

    jitted, x = jit(function), draw()
    for args, keywords in [
        ((x, x), {}), ((x,), {"y": 3}), ((x, x, 0.5, x, 2), {}), ((x, x), {"flag": False, "shift": x}),
        ((x, x), {"z": x}), ((x, x), {"other": x}),
    ] * 2:  # fmt: skip
        assert_same(jitted(*args, **keywords), function(*args, **keywords))
    with pytest.raises(TypeError):
        jitted(x)


def test_parameters_may_have_the_names_of_generated_code():
    check(lambda _0, _1, type, replay, v0: np.sort(_0 * _1) + type * replay - v0, (draw(), 2, 3.0, 4, draw()))


def test_containers_in_and_out():
    def function(pair, table):
        return {"sum": pair.first + table["a"][0], "rest": [Pair(pair.second * 2, None), 3]}

    check(function, (Pair(draw(), draw()), {"a": [2.0]}), (Pair(draw(), 1.5), {"b": 1, "a": [draw(), 2]}))


@pytest.mark.parametrize("scale", [2, 2.5, True, np.float64(2), np.float32(2), np.int8(2), np.array(2.0), 2j])
def test_scalars_promote_as_in_numpy(scale):
    check(lambda x, a: x * a, (draw(dtype="float32"), 1.5), (draw(dtype="float32"), scale))


def test_python_numbers_keep_pythons_arithmetic():
    jitted = check(lambda x, n: x * (n**n % 7) / (n - 1), (draw(), 3), (draw(), 50))
    with pytest.raises(ZeroDivisionError):
        jit(lambda x, a: x * (1 / a))(draw(), 0.0)
    assert is_fused(jitted, draw(), 3)
    check(lambda x, a: x * a**0.5, (draw(), 4.0), (draw(), -4.0))
    check(lambda x, n: x + n, (draw(), 1), (draw(), 2**63), (draw(), 2**80))


@pytest.mark.parametrize("kind", [float, np.float64])
def test_arithmetic_on_numbers_is_simplified_with_the_rest(kind):
    def function(x, a):
        half = a / 2
        y = np.sort(x * (1 - half))
        return y * np.exp(x * (a / 2 - 1)) - np.exp(x * (half - 1)) * y + 1 / a, half

    jitted = check(function, (draw(), kind(3)), (draw(), kind(-0.5)))
    assert "exp" not in jitted.explain(draw(), kind(3)).rpartition("After")[2].partition("Rules")[0]
    if kind is float:
        with pytest.raises(ZeroDivisionError):
            jitted(draw(), 0.0)


def test_an_integer_that_does_not_fit_is_numpys_error():
    jitted = check(lambda x, n: x + n, (draw(dtype="uint8"), 200))
    with pytest.raises(OverflowError):
        jitted(draw(dtype="uint8"), 300)
    powers = check(lambda x, n: x**n, (draw(dtype="int64"), 3))
    with pytest.raises(ValueError, match="negative integer powers"):
        powers(draw(dtype="int64"), -1)


def test_new_scalars_and_lengths_neither_trace_nor_compile(counts):
    jitted = jit(lambda x, a, n: np.exp(-a * x) * math.sqrt(abs(a)) + x.std(ddof=1) / n)
    for k in range(2, 12):
        assert_same(jitted(x := draw(k * 7), k - 5.5, k), jitted.__wrapped__(x, k - 5.5, k))
    assert counts == {"traced": 1, "compiled": 1}


def test_a_function_that_reads_the_length_is_not_compiled_again(counts):
    def function(x):
        return x.sum() / len(x) + np.arange(x.size) * x + np.ones(x.shape) + x.reshape(-1, 1)[:, 0]

    check(function, *[(draw(n),) for n in (10, 20, 33)])
    assert counts == {"traced": 3, "compiled": 1}


def test_branches_and_loops_on_numbers(counts):
    def function(x, t, n, axis):
        for _ in range(n):
            x = x * t if t > 0 else x - t
        return x.sum(axis=axis)

    x = draw((3, 4))
    check(function, (x, 1.5, 2, 0), (x, 2.5, 2, 0), (x, np.float64(-1), 2, 0), (x, 1.5, 3, 1))
    assert counts["traced"] == 3


def test_types_look_as_they_are():
    def function(x, a):
        truths = [isinstance(x, np.ndarray), isinstance(a, float), np.isscalar(a), x.dtype == np.float32]
        if not all(truths) or np.iterable(a) or x.ndim != 1 or np.iscomplexobj(x) or hasattr(a, "shape"):
            return None
        return x + np.finfo(x.dtype).eps * a

    assert is_fused(check(function, (draw(dtype="float32"), 2.0)), draw(dtype="float32"), 2.0)


@pytest.mark.parametrize(
    "view",
    [
        np.asfortranarray,
        np.transpose,
        lambda x: x[::-2, 1::3],
        lambda x: x[:0],
        lambda x: x.astype(">f8"),
        lambda x: np.broadcast_to(x[0], (5, 9)),
    ],
)
def test_any_layout(view):
    jitted = jit(function := lambda x: (np.exp(x) * x, x.sum(axis=0) + 1))
    for x in (draw((6, 9)), view(draw((6, 9)))) * 2:
        assert_same(jitted(x), function(x))


def test_shapes_that_do_not_broadcast_are_numpys_error():
    jitted = check(lambda x, y: x + y, (draw(5), draw(5)), (draw(5), draw(1)), (draw((2, 5)), draw(5)))
    with pytest.raises(ValueError, match="broadcast"):
        jitted(draw(5), draw(6))
    third = check(lambda x: x[2] * x, (draw(5),))
    with pytest.raises(IndexError):
        third(draw(2))


def masked(x):
    y = np.zeros_like(x)
    y[x > 1] = np.log(x[x > 1]) * 2
    return y + 1


def stencil(x):
    out = np.zeros(x.shape)
    out[1:-1] = x[2:] - 2 * x[1:-1] + x[:-2]
    out += x
    return out


def through_a_view(x):
    y = x * 2
    before, tail = y + 1, y[1:]
    tail *= 3
    y -= 1
    return before, y, tail


def in_place(x):
    y = alias = x * 2
    y += 1
    np.exp(y, out=y)
    y[y > 20] = 0
    return alias


def updates_its_argument(x):
    before = x * 2
    x += np.sqrt(x)
    x[0] = 7
    return before + x


@pytest.mark.parametrize(
    "function",
    [
        masked, stencil, through_a_view, in_place, updates_its_argument,
        lambda x: np.sort(np.exp(x) * 2) + 1,
        lambda x: np.abs(np.fft.fft(x * x) * np.exp(1j * x)) * 2,
        lambda x: x[np.argsort(x / 3)] * np.cumsum(x).max(),
        lambda x: np.linalg.slogdet(np.outer(x[:3], x[3:6]) + np.eye(3)).logabsdet * x,
        lambda x: scipy.special.gammaln(x + 1) * scipy.special.erf(x) + scipy.special.expit(x),
        lambda x: np.asarray(x, dtype=float) * np.array([x[0], x[1]]).sum(),
        lambda x: float(np.sum(x * x)) / math.sqrt(x.max()),
        lambda x: np.add.reduce(x) + np.maximum.accumulate(x * 2),
        lambda x: (x, x + 1, np.ones(3)),
        lambda x: np.sort((y := x * 2)[1:]) / len(y),
    ],
)  # fmt: skip
def test_what_is_not_fused_runs_in_numpy(function):
    jitted = check(function, (draw(),), (draw(seed=1),), (draw(17),))
    assert is_fused(jitted, draw())


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.piecewise(x, [x < 1, x >= 1], [lambda v: v * x[0], 2.0]),
        lambda x: np.linspace(0, 1, 50)[(x * 10).astype(int)],
        lambda x: np.frombuffer(x).sum() * x,
        lambda x: np.vectorize(math.gamma)(x * 2),
        lambda x: np.array(x.tolist()) * 2,
        lambda x: sum(np.roll(x + k, k) for k in range(80)),
        lambda x: np.sum([x, x * 2], axis=0),
    ],
)
def test_code_that_needs_real_arrays_still_runs(function):
    check(function, (draw(),), (draw(seed=1),))


def test_code_that_refuses_tracers_after_a_side_effect_is_a_clear_error():
    with pytest.raises(AlgsimpError, match="only real arrays"):
        jit(lambda x: np.random.rand() * np.frombuffer(x))(draw())


def test_what_feeds_a_step_through_numpy_has_numpys_bits():
    x = np.arange(1.0, 200) * 49
    for function in (lambda x: np.floor(np.roll(x / 49, 1)), lambda x: np.searchsorted(x / 49 + 0, x / 49)):
        jitted = jit(function)
        for _ in range(2):
            np.testing.assert_array_equal(jitted(x), function(x))


def test_outputs_are_the_callers_own():
    jitted, x = jit(lambda x: (x * 1, x * 1, x.copy(), np.linspace(0, 1, 3))), draw()
    arrays = [x, *jitted(x), *jitted(x), *jitted(x)]
    assert not any(np.shares_memory(a, b) for k, a in enumerate(arrays) for b in arrays[:k])


@pytest.mark.parametrize("function", [lambda x: x if x.sum() > 0 else -x, lambda x: max(x[0], x[1])])
def test_branching_on_values_points_to_where(function):
    with pytest.raises(AlgsimpError, match=r"(?s)test_jit.py, line \d+.*np\.where"):
        jit(function)(draw())


def test_an_exception_that_the_function_handles():
    def function(x):
        try:
            return np.linalg.inv(x) * 2
        except np.linalg.LinAlgError:
            return x * 0

    check(function, (np.eye(2),), (np.zeros((2, 2)),), (np.eye(2),))


def test_masks_and_subclasses_survive():
    class Metres(np.ndarray):
        pass

    hidden = np.ma.masked_greater(draw(), 2)
    jitted = check(lambda x: np.sqrt(x) + 1, (draw(),))
    np.testing.assert_array_equal(jitted(hidden).mask, hidden.mask)
    assert type(jitted(draw().view(Metres))) is Metres
    for function in (lambda x: x * hidden + 1, lambda x: hidden * x + 1):
        for result in map(jit(function), [draw()] * 2):
            np.testing.assert_array_equal(result.mask, hidden.mask)


def test_a_wrong_guess_stays_right_and_is_dropped(counts):
    jitted = jit(function := lambda x: np.sqrt(x * x) + np.exp(np.log(x)))
    with np.errstate(invalid="ignore"):
        for x in [draw()] + [draw() * 1e6] * 12 + [draw() - 2] * 40:
            assert_same(jitted(x), function(x))
    assert counts["compiled"] == 3


@jit(mode="exact")
def decorated(x, power=2):
    """Its own words."""
    return x**power / 3


class Model:
    def __init__(self):
        self.weight = 2.0

    @jit
    def predict(self, x):
        return x * self.weight


def test_decorated_functions_and_methods():
    assert (decorated.__name__, decorated.__doc__) == ("decorated", "Its own words.")
    np.testing.assert_array_equal(decorated(draw()), draw() ** 2 / 3)
    assert_same(Model().predict(draw()), draw() * 2)
    assert is_fused(check(lambda x: decorated(x + 1) * 2, (draw(),)), draw())
    check(lambda x: jit(lambda a: a * x)(2), (draw(),))
    check(functools.partial(masked), (draw(),))
    check(np.hypot, (draw(), draw()))


@pytest.mark.parametrize("jitted", [decorated, jit(masked), Model().predict])
def test_pickling(jitted):
    assert_same(pickle.loads(pickle.dumps(jitted))(draw()), jitted(draw()))


def test_explain_leaves_the_arguments_alone():
    text = jit(updates_its_argument).explain(x := draw())
    np.testing.assert_array_equal(x, draw())
    assert "sqrt(x)" in text and "Left to NumPy" in text


def test_scripts_are_bounded():
    jitted = jit(lambda x: np.sort(x) * len(x))
    for n in range(3, 60):
        jitted(draw(n))
    assert len(jitted._scripts) == algsimp.lazy.jitted.SCRIPTS_KEPT


def test_threads():
    jitted, failures = jit(masked), []

    def work(seed):
        for n in range(5, 25):
            x = draw(n, ("float32", "float64")[seed % 2], seed)
            failures.extend([n] * (not np.allclose(jitted(x), masked(x))))
        failures.append(None)

    threads = [threading.Thread(target=work, args=(seed,)) for seed in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert failures == [None] * 4


def test_bad_uses():
    with pytest.raises(AlgsimpError, match="evaluate"):
        jit("x + 1")
    with pytest.raises(AlgsimpError, match="mode"):
        jit(mode="quick")


_EXPRESSIONS = """\
A + B; A * s; A - n; np.sin(A) * B; np.where(A > B, A, s); A[::-1]; A.copy(); A.T; np.sort(A)
A.sum() * B; A[0] * B; np.roll(A, n); np.asarray(A); A.reshape(-1); np.zeros_like(A); np.ones(A.shape)
A * w; A / len(B); A.astype('float32'); A * (s if s > 1 else -s); np.linspace(0, 1, len(A))
A + w.max(); np.floor(A * 3); np.concatenate([A[1:], B[:1]]); np.abs(A + 1j * B); A * math.cos(s)
A[np.argsort(B)]; A * float(B.mean()); A
A * (s**n / 2 - 1 / s); A + A[1] ** s"""
_UPDATES = """\
A += B; A *= s; A[0] = n; A[1:] += B[1:]; A[A > 1] = s; np.add(A, 1, out=B); A[...] = B; A.sort()
np.copyto(A, B); A[A > 1] *= 2"""


def random_function(rng):
    names, lines = ["x", "y"], []
    for k in range(rng.randint(2, 7)):
        is_update = rng.random() < 0.3
        form = rng.choice((_UPDATES if is_update else _EXPRESSIONS).replace("\n", ";").split(";")).strip()
        line = form.replace("A", rng.choice(names)).replace("B", rng.choice(names))
        lines.append(line if is_update else f"t{k} = {line}")
        names += [] if is_update else [f"t{k}"]
    return "def f(x, y, s, n):\n    " + "\n    ".join(
        [*lines, f"return {rng.choice(names)}, {names[-1]} + 0"]
    )


@pytest.mark.parametrize("seed", range(30))
def test_random_functions_with_views_and_updates(seed):
    source = random_function(random.Random(seed))
    exec(source, scope := {"np": np, "math": math})
    jitted = jit(scope["f"], mode="exact")
    for k, (size, s, n) in enumerate([(6, 1.5, 1), (6, 1.5, 1), (6, 0.5, 2), (9, 0.5, 2), (9, 2.5, 1)]):
        scope["w"] = draw(size, seed=k // 2)
        mine, theirs = ((draw(size, seed=k), draw(size, seed=k + 9), s, n) for _ in range(2))
        assert_same(jitted(*mine), scope["f"](*theirs))
        assert_same(mine, theirs)


def test_a_program_that_gains_nothing_runs_as_written_on_any_data():
    total = algsimp.jit(lambda a, b, c: (a + b) + c)
    ones = np.ones(3)
    assert "Rules: none" in total.explain(ones, ones, ones)
    np.testing.assert_array_equal(
        total(np.array([-1e300, np.inf, np.nan]), ones, ones), [-1e300, np.inf, np.nan]
    )


def test_type_sees_through_tracers():
    scaled = algsimp.jit(lambda x, a: x * (2 if type(a) is float and type(x) is np.ndarray else 3))
    assert [scaled(np.ones(1), a)[0] for a in (1.0, 1, np.float64(1))] == [2, 3, 3]
