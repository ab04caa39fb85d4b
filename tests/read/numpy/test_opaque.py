import pickle

import numpy as np
import pytest
import scipy.linalg
import scipy.special
import scipy.stats

import algsimp
from algsimp import AlgsimpError, Spec
from algsimp.ir.interpret import interpret
from algsimp.ir.ops import opaque
from algsimp.ir.ops.opaque import spell_arguments
from algsimp.read.numpy import functions
from algsimp.read.text.reader import read_text

ARRAYS = {
    "x": np.array([0.5, 0.125, 0.75, 0.25]),
    "y": np.array([2, 1, 4, 3], np.float32),
    "A": np.array([[4.0, 1, 0, 0], [1, 3, 1, 0], [0, 1, 5, 2], [0, 0, 2, 6]]),
    "i": np.array([3, 0, -1]),
}


def numpys(text):
    return np.asarray(eval(text, {"np": np, "scipy": scipy, **ARRAYS}))


def used(text):
    return {name: x for name, x in ARRAYS.items() if name in compile(text, "", "eval").co_names}


@pytest.mark.parametrize(
    "text",
    [
        "scipy.special.jv(0, y)*2*3",
        "scipy.special.betainc(2, y[:, None], x)",
        "scipy.special.airy(x)[2]",
        "scipy.special.polygamma(1, x) + x + x",
        "scipy.special.hyp2f1(1, 2, np.inf, x)",
        "scipy.stats.norm.cdf(x, loc=y, scale=2)",
        "np.cumsum(y, dtype=np.float64)/np.arange(1, 5)",
        "np.convolve(x, [1, 2, 1], mode='valid')",
        "np.median(abs(x - np.median(x)))",
        "np.linalg.slogdet(A)[1] + np.linalg.cholesky(A)",
        "scipy.linalg.expm(A) @ x",
        "abs(np.fft.rfft(y))**2",
        "np.maximum.accumulate(x)",
        "np.sum(x, where=y > 1)",
        "x.cumsum() + x.argmax()",
        "A[1:, i]",
        "A[np.arange(3), i]*2*3",
        "A[None][0, i, 1:]",
        "A[..., [0, 2], :]",
    ],
)
def test_a_function_with_no_rules_runs_and_prints_as_itself(text):
    arrays, want = used(text), numpys(text)
    result = pickle.loads(pickle.dumps(algsimp.simplify(text, arrays)))
    exec(result.source(), scope := {})
    again = interpret(read_text(str(result), arrays), arrays)[0]
    for have in (result(**arrays), scope["simplified"](**arrays), again):
        np.testing.assert_allclose(np.asarray(have), want, rtol=4 * np.finfo(np.float32).eps, strict=True)


def test_equal_calls_are_shared_and_others_are_not():
    program = read_text("(jv(0, x), scipy.special.jv(0, x), jv(1, x), roll(x, 1), roll(x, 1.0), roll(x, -1))")
    assert [program.outputs.index(node) for node in program.outputs] == [0, 0, 2, 3, 4, 5]


def test_what_lies_around_a_call_is_simplified():
    nodes = algsimp.simplify("jv(0, x)*y + jv(0, x)*z").program.nodes()
    assert [node.op for node in nodes].count("multiply") == 1


def test_only_a_continuous_function_lets_its_operand_be_rounded_differently():
    for name, products in (("cumsum", 1), ("argsort", 2)):
        nodes = algsimp.simplify(f"{name}(x*0.1*3)", {"x": (9,)}).program.nodes()
        assert [node.op for node in nodes].count("multiply") == products


@pytest.mark.parametrize(
    ("text", "shape", "want"),
    [
        ("cumsum(x, axis=0)", ("N", 3), ("N", 3)),
        ("median(x, axis=1)", ("N", "M"), ("N",)),
        ("eigh(x)[1]", (10**5, 10**5), (10**5, 10**5)),
        ("cov(x)", (3, 10**9), (3, 3)),
        ("median(x)", None, ()),
        ("pad(x, 2)", (5,), (9,)),
        ("pad(x, 2)", (400_000,), (400_004,)),
        ("convolve(x, x[:31], mode='same')", (400_000,), (400_000,)),
        ("split(x, [50])[0]", (400_000,), (50,)),
        ("x[[100, 5000]]", (400_000,), (2,)),
        ("partition(x, 1000)", (400_000,), (400_000,)),
    ],
)
def test_shapes_follow_the_operands(text, shape, want):
    assert read_text(text, {"x": Spec(shape)}).outputs[0].shape == want


@pytest.mark.parametrize("text", ["pad(x, 2)", "svd(x)[1]", "cumsum(x)", "split(x, [50])[0]"])
def test_an_extent_that_follows_no_operand_is_left_open(text):
    extent = read_text(text, {"x": ("N", 3)}).outputs[0].shape[0]
    assert isinstance(extent, str) and extent != "N"


def test_one_result_serves_other_shapes():
    result = algsimp.simplify("cumsum(x)*2*3")
    for x in (np.arange(3.0), np.ones((2, 5)), np.arange(700_000.0)):
        np.testing.assert_allclose(result(x), 6 * np.cumsum(x), strict=True)


def test_a_result_is_never_a_view():
    x = np.arange(4.0)
    assert not np.shares_memory(algsimp.simplify("split(x, 2)[0]", {"x": x})(x), x)


@pytest.mark.parametrize("name", ["np.save", "np.put", "np.random.rand", "scipy.special.seterr", "os.getcwd"])
def test_a_function_with_effects_is_unknown(name):
    assert functions.find(name) is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cumsum(x, out=x)", "cannot take out="),
        ("cumsum(x, 0, None, x)", "cannot take out=|read-only"),
        ("np.add.accumulate(x, 0, None, x)", "cannot take out=|read-only"),
        ("scipy.linalg.inv(A, overwrite_a=True)", "cannot take overwrite_a="),
        ("jv(0, x, x)", "takes 2 operands"),
        ("jv(0, x, where=x > 0)", "cannot take where="),
        ("delete(x, i)", "depends on the values"),
        ("x[x > 0]", "where"),
        ("A[None][:, i, i]", "before any slice"),
        ("x[x]", "integers"),
        ("pad(x, 10**12)", "at most"),
        ("cumsum(x, axis=3)", "axis 3"),
    ],
)
def test_what_is_refused(text, message):
    with pytest.raises(AlgsimpError, match=message):
        read_text(text, ARRAYS)


def test_names_and_callables_find_the_same_function():
    assert functions.name_of(scipy.special.expit) == functions.find("special.expit") == "sigmoid"
    assert functions.name_of(np.linalg.trace) != functions.name_of(np.trace)
    assert functions.name_of(scipy.special.log1p) != functions.name_of(np.log1p)
    assert functions.name_of(lambda x: x) is None


def test_a_string_argument_stays_text():
    assert spell_arguments("_0, mode='é _1', v=[_1]", ["a + b", "c"]) == "a + b, mode='é _1', v=[c]"


def test_the_results_of_one_call_share_a_run_and_never_go_stale(monkeypatch):
    matrix, runs, run = ARRAYS["A"].copy(), [], opaque.run
    result = algsimp.simplify("(svd(A)[0], svd(A)[1], svd(A)[2])", {"A": matrix})
    result(matrix)
    monkeypatch.setattr(opaque, "run", lambda *call: runs.append(call) or run(*call))
    held = []
    for _ in range(2):
        matrix += 1
        held.append(result(matrix))
        for have, want in zip(held[-1], np.linalg.svd(matrix), strict=True):
            np.testing.assert_array_equal(have, want)
    assert len(runs) == 2


def test_results_of_linear_algebra_keep_their_names():
    matrix = ARRAYS["A"]
    result = algsimp.simplify(lambda A: np.linalg.slogdet(A).logabsdet + 1, {"A": matrix})
    assert result(matrix) == np.linalg.slogdet(matrix).logabsdet + 1


def test_what_feeds_a_gather_is_simplified():
    result = algsimp.simplify("(x*2*3)[i]", {name: ARRAYS[name] for name in "xi"})
    assert "6*x" in str(result)
    np.testing.assert_array_equal(result(ARRAYS["x"], ARRAYS["i"]), [1.5, 3, 1.5])
    with pytest.raises(IndexError):
        result(ARRAYS["x"], np.array([0, 1, 4]))


def test_the_normal_distribution_is_read_as_ndtr():
    x = np.array([-np.inf, -40, -1, 0, 9, np.inf, np.nan])
    for method in ("cdf", "sf"):
        program = read_text(f"stats.norm.{method}(x)")
        assert program.outputs[0].op == "ndtr"
        np.testing.assert_array_equal(interpret(program, {"x": x})[0], getattr(scipy.stats.norm, method)(x))


def test_a_length_that_is_needed_as_a_number_is_asked_for():
    with pytest.raises(AlgsimpError, match="declare the input's shape"):
        algsimp.simplify("fftfreq(len(x), 0.1)", {"x": ("N",)})
