import functools
import pickle
import pickletools
from pathlib import Path

import numpy as np
import pytest
import scipy.special
import sympy as sp
from numpy.testing import assert_allclose

import algsimp
from algsimp import AlgsimpError, Budget, Spec, pickling, research
from tests.pickles import store

X = np.array([0.5, 1.0, 1.5, 2.0])


@functools.cache
def stored(release):
    if release == "today":
        return {
            name: pickle.dumps(value) for name, value in (store.examples() | store.later_examples()).items()
        }
    return pickle.loads(Path(__file__).with_name(f"{release}.pickle").read_bytes())


@pytest.fixture(params=["0.1.0", "0.1.0 stored again", "0.2.0", "today"])
def opened(request):
    def open_one(name):
        value = pickle.loads(stored(request.param.split()[0])[name])
        return pickle.loads(pickle.dumps(value)) if "again" in request.param else value

    return open_one


def run_source(result, *args):
    scope = {}
    exec(result.source(), scope)
    return scope["simplified"](*args)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_result_of_text(opened, dtype):
    result, x, w = opened("text"), np.linspace(0.5, 2, 6, dtype=dtype).reshape(2, 3), X[:3]
    t = x * w
    wanted = (t / x).sum(1), (t.T @ t)[0, 1:], 1 / (1 + np.exp(-t))
    for outputs in (result(x, w), run_source(result, x.astype("float32"), w)):
        for have, want in zip(outputs, wanted, strict=True):
            assert_allclose(have, want, rtol=1e-6)
    assert result.original.inputs["x"] == Spec(("n", 3), "float32", range=(0.5, 2))
    assert result.cost_after < result.cost_before and "sigmoid" in result.explain()


def test_other_results(opened):
    assert_allclose(opened("constants")(1.0, 2.0), [0, 3, 6])
    assert_allclose(opened("function")(X[:2], 2.0), np.exp(-3 * X[:2]))
    assert_allclose(opened("lambda")(X), 6 * X)
    assert_allclose(opened("matrix")(2.0, 3.0), [[8, np.log(4)]])
    assert opened("matrix").to_sympy().free_symbols == set(sp.symbols("x y"))


def test_a_results_rules_cost_and_extractor(opened):
    result = opened("options")
    assert str(result) == "sinh(x)" and "mine" in [rule.name for rule in result.options.rules.rules]
    assert_allclose(result(X), np.sinh(X))
    assert result.options.extractor is research.ilp


def test_functions(opened):
    assert_allclose(opened("decorated")(X), np.logaddexp(0, X))
    assert_allclose(opened("jitted")(X, 2.0), np.exp(-3 * X))
    assert_allclose(opened("lambdified")(2.0, [3.0]), [6, np.sin(2)])


def test_settings(opened):
    spec, budget, rules, extractor = opened("settings")
    assert (spec, budget.seconds, extractor) == (Spec((2,), "int8"), 3, research.tree)
    assert isinstance(budget, Budget) and str(algsimp.simplify("log(exp(x))", rules=rules)) == "x"


@pytest.mark.parametrize("again", [False, True])
def test_old_text_keeps_its_meaning_at_any_dtype(again):
    euler, axis = (pickle.loads(stored("0.1.0")[name]) for name in ("e", "axis"))
    if again:
        euler, axis = pickle.loads(pickle.dumps((euler, axis)))
    for x in (X, X.astype("float32")):
        assert_allclose(euler(x), x * np.e, rtol=1e-6)
        assert_allclose(axis(x.reshape(2, 2)), x[2:] * 9)


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_public_functions_that_old_code_refers_to(release):
    wanted = algsimp.keep, algsimp.jit, algsimp.evaluate, AlgsimpError
    assert pickle.loads(stored(release)["by value"]) == wanted


def test_every_public_name_that_0_2_0_stored():
    for name, value in pickle.loads(stored("0.2.0")["public names"]).items():
        assert value is getattr(algsimp, name)


def test_a_pickle_names_only_the_loader_and_public_names():
    for data in stored("today").values():
        texts = {text for _, text, _ in pickletools.genops(data) if isinstance(text, str)}
        assert {text for text in texts if text.startswith("algsimp")} <= {
            "algsimp.pickling",
            "algsimp.research",
        }


def test_a_later_format_is_refused():
    with pytest.raises(AlgsimpError, match="upgrade"):
        pickling.load(pickling.VERSION + 1, "Spec", {})


@pytest.mark.parametrize("release", ["0.2.0", "today"])
def test_defined_tensor_and_special_operators(release):
    defined, tensors, special = (pickle.loads(stored(release)[x]) for x in ("defined", "tensors", "special"))
    assert (str(defined), defined(2.0, 3.0)) == ("cube(a*b)", 216)
    a = np.eye(4) + np.outer(X, X[::-1])
    wanted = np.diag(a @ a), np.linalg.solve(a, X), X @ a @ X, np.linalg.norm(X)
    for have, want in zip(tensors(a, X), wanted, strict=True):
        assert_allclose(have, want)
    assert_allclose(special(X)["p"], scipy.special.j0(X) / 3 + scipy.special.gammaln(X))
    assert_allclose(special(X)["z"], X)
