"""Answers keep the author's words, and show numbers as people write them."""

import pickle
import random
import re

import numpy as np
import pytest
import sympy

import algsimp
from algsimp import Spec
from algsimp.ir.interpret import interpret
from algsimp.ir.printer import program_text
from algsimp.read.origin import Origin
from algsimp.read.text.reader import read_text
from algsimp.testing.generate import random_program, random_specs
from tests.write.source.test_module import define

INPUTS = {"u": (50,), "v": (50,), "A": (50, 50), "f": Spec(50, "float32"), "s": ()}


def answer(text, **options):
    return str(algsimp.simplify(text, INPUTS, **options))


@pytest.mark.parametrize(
    "text",
    [
        "(b + a)/(1 + tan(-x + y))", "y*x + 1e-3", "np.sin(y)*np.abs(x)", "var(u, ddof=1)", "v*(1/3)",
        "g = 9.81\nh = y + x\nh*g", "A[::2, -1]", "u.sum()", "stack([v, u], axis=-1)", 'einsum("ij,j", A, u)',
        "softmax(A, axis=0)", "jv(0.5, x)", '{"b": y - x, "a": y*x}', "x*np.e", "A.T[0]*A.T[1]",
        "(u @ A) @ A", "(1/2)*(x*y) + (z/x)",
    ],
)  # fmt: skip
def test_with_no_gain_the_text_comes_back(text):
    assert answer(text, rules="none") == text


def test_random_text_is_retold_as_the_same_nodes():
    for seed in range(300):
        rng = random.Random(seed)
        text, inputs = random_program(rng, random_specs(rng, "xyz"), max_steps=4)
        program = (origin := Origin(text)).read(inputs)
        retold = program_text(program, origin.wording(program))
        assert read_text(retold, program.inputs).outputs == program.outputs, f"{text}\n{retold}"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("(a + b + c)/3", "(1/3)*(a + b + c)"),
        ("0.1*x + 0.2*x", "0.3*x"),
        ("x*pi/180/3", "(pi/540)*x"),
        ("x/sqrt(2*pi)", "(1/sqrt(2*pi))*x"),
        ("x/273.15", "(1/273.15)*x"),
        ("17.27*x/237.3", "(17.27/237.3)*x"),
        ("f/3/7", "(1/21)*f"),
        ("f/2**0.5", "(math.sqrt(2)/2)*f"),
        ("k = pi/4\n(x*1)*k", "k = pi/4\nk*x"),
        ("k = math.tau/4\n(x*1)*k", "(pi/2)*x"),
        ("2*3*x", "6*x"),
        ("g = 9.81\n(x*1 + 0*1)*g", "g = 9.81\ng*x"),
    ],
)
def test_numbers(text, expected):
    result = algsimp.simplify(text, INPUTS)
    assert str(result) == expected
    program, x = result.program, np.linspace(1, 2, 50)
    arrays = {name: x.astype(spec.dtype) if spec.shape else 1.0 for name, spec in program.inputs.items()}
    again = interpret(read_text(expected, program.inputs), arrays)[0]
    np.testing.assert_array_equal(again, interpret(program, arrays)[0], strict=True)
    np.testing.assert_array_equal(define(result.source())(**arrays), again, strict=True)
    assert not re.search(r"\d{8}", result.source())


@pytest.mark.parametrize(
    ("text", "mode"),
    [
        ("(x*1)*0.30000000000000004", "safe"),
        ("floor(x*(float64(0.1)*3))", "safe"),
        ("x*(float64(0.1)*3)", "exact"),
    ],
)
def test_a_constant_that_must_keep_its_bits_is_not_shortened(text, mode):
    result = algsimp.simplify(text, mode=mode)
    assert not {node.number for node in result.program.nodes()} & {0.3}


def test_names_follow_their_values_through_rewriting():
    text = "gap = u*s - v*s\nscale = sqrt(sum(gap*gap) + s)*1\nunit = gap/scale\nunit*u + unit"
    result = algsimp.simplify(text, INPUTS)
    assert [line.split(" = ")[0] for line in str(result).splitlines()[:2]] == ["gap", "scale"]
    assert str(pickle.loads(pickle.dumps(result))) == str(result)
    assert all(f"    {name} = " in result.source() for name in ("gap", "scale"))


def test_named_arrays_are_computed_in_place():
    text = "np_ = exp(x)*y\nt0 = sin(np_) + np_\nt1 = where(x > 0, t0*t0 + 1, 2)\nt0 = t1/y\nlog(t0)*t0"
    result = algsimp.simplify(text, {"x": (5000,), "y": (5000,)}, rules="none")
    x, y = np.random.default_rng(0).uniform(0.5, 1, (2, 5000))
    assert "np_ *= y" in result.source()
    np.testing.assert_array_equal(
        define(result.source())(x, y), interpret(result.program, {"x": x, "y": y})[0]
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("stack([u*2*3, v*1], axis=-1)", "stack([6*u, v], axis=1)"),
        ("outer(u*1, v)", "outer(u, v)"),
        ("trace(sin(A*1))", "trace(sin(A))"),
        ("softmax(u*1)", "softmax(u)"),
        ("abs(x*1)", "abs(x)"),
        ("np.tan(x*1)", "np.tan(x)"),
        ("(s*1 + 1)*(s + 1)", "(s + 1)**2"),
        ("solve(A*1, u) + vecdot(u*1, v)", "solve(A, u) + vecdot(u, v)"),
        ("jv(1, x*1)", "jv(1, x)"),
    ],
)
def test_rewritten_operands_keep_the_call_around_them(text, expected):
    assert answer(text, rules="units,fold_constants,collect_terms") == expected


def test_a_dict_of_outputs():
    for program in ('{"twice": x + x, "more": x + 1}', lambda x: {"twice": x + x, "more": x + 1}):
        result = algsimp.simplify(program, {"x": ()})
        assert result(3.0) == define(result.source())(3.0) == {"twice": 6, "more": 4}
        assert algsimp.simplify(str(result))(3.0) == {"twice": 6, "more": 4}


def test_the_shortest_text_repeats_a_short_value():
    assert answer("sin(x)/(2 + sin(x))", cost="size") == "sin(x)/(2 + sin(x))"


def test_names_that_python_takes_for_one_stay_apart():
    result = algsimp.simplify("ϕ = exp(x)\nφ = sin(x)\nlen = array([1.0, 2.0])\nϕ*ϕ*len + φ/ϕ", {"x": ("N",)})
    x = np.array([1.0, 2.0])
    np.testing.assert_allclose(define(result.source())(x), np.exp(2 * x) * x + np.sin(x) / np.exp(x))


def test_a_function_keeps_its_names_and_its_order():
    def standardised(x):
        centred = x - np.mean(x)
        return centred / np.sqrt(1 + np.mean(centred**2))

    def model(y, x):
        weight = np.tan(y * x + 0.5)
        total = standardised(y) * weight
        total += x
        return total

    result = algsimp.simplify(model, {"x": (9,), "y": (9,)}, rules="none")
    assert str(result).splitlines() == [
        "weight = tan(y*x + 0.5)",
        "centred = y - mean(y)",
        "total = centred/sqrt(1 + mean(centred**2))*weight + x",
        "total",
    ]
    assert "    centred = " in result.source()
    assert str(pickle.loads(pickle.dumps(result))) == str(result)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("log(sum(exp(u)))", "logsumexp(u)"),
        ("log(sum(exp(A), axis=1))", "logsumexp(A, axis=1)"),
        ("log(sum(exp(A), axis=0, keepdims=True))", "logsumexp(A, axis=0, keepdims=True)"),
        ("log(exp(u)/sum(exp(u)))", "log_softmax(u)"),
        ("sin(s)**2 + cos(s)**2", "1.0"),
    ],
)
def test_stable_forms_have_their_names(text, expected):
    assert answer(text) == expected


@pytest.mark.parametrize("keepdims", [True, False])
def test_a_shift_by_another_maximum_is_no_log_sum_exp(keepdims):
    shift = f"max(A, axis=1, keepdims={keepdims})"
    text = f"log(sum(exp(A*1 - {shift}), axis={int(not keepdims)})) + max(A, axis=1)"
    assert "logsumexp" not in answer(text, rules="units")


def test_the_largest_float_has_a_name():
    result = algsimp.simplify("log(mean(exp(f)))", INPUTS)
    assert "finfo(float32).max" in str(result)
    again = read_text(str(result), INPUTS)
    assert np.finfo("float32").max in {node.number for node in again.nodes()}


@pytest.mark.parametrize("cost", ["numpy", "size"])
@pytest.mark.parametrize(
    "text",
    [
        "U, w, Vh = svd(A)\n(U*w) @ Vh", "r = svd(A)\nr[0]*r[1]", "svd(A)[0]*svd(A)[1]",
        "w, V = eigh(A*2)\n{'w': w, 'V': V}", "a, b, c, d = airy(u)\na*b + d", "a, b, c, d = airy(s)\na*b",
    ],
)  # fmt: skip
def test_a_function_with_several_results_is_called_once(text, cost):
    result = algsimp.simplify(text, INPUTS, cost=cost)
    for written in (str(result), result.source(), result.explain().partition("After")[2]):
        assert len(re.findall(r"(svd|eigh|airy)\(", written)) == 1, written
    rng = np.random.default_rng(0)
    arrays = {name: rng.random(x.shape).astype(x.dtype) for name, x in result.program.inputs.items()}
    expected = interpret(read_text(text, INPUTS), arrays)
    outputs = define(result.source())(**arrays)
    from_source = list(outputs.values()) if isinstance(outputs, dict) else [outputs]
    for values in (from_source, interpret(read_text(str(result), INPUTS), arrays)):
        for have, want in zip(values, expected, strict=True):
            np.testing.assert_allclose(have, want, 1e-12, 1e-14, strict=True)


def test_source_copies_results_that_are_views_of_an_operand():
    text = "w = u + 1\np, q = split(w, 2)\n(p + 1, q*3, exp(w))"
    outputs = define(algsimp.simplify(text, {"u": (4,)}).source())(np.zeros(4))
    assert [x.tolist() for x in outputs] == [[2, 2], [3, 3], [np.exp(1)] * 4]


def test_unpacked_names_keep_their_order():
    assert answer("w, V = eigh(A)\nV*w") == "t0 = eigh(A)\nw = t0[0]\nV = t0[1]\nV*w"


@pytest.mark.parametrize("shape", [(), (3,)])
def test_a_matrix_of_formulas_is_written_as_nested_lists(shape):
    def rotation(c, s):
        return np.array([[c, -s], [s, c]])

    x, y = sympy.symbols("c s")
    for program in (rotation, sympy.Matrix([[x, -y], [y, x]])):
        assert str(algsimp.simplify(program, {"c": shape, "s": shape})) == "array([[c, -s], [s, c]])"


def test_a_matrix_of_undeclared_symbols_reads_back():
    x, y = sympy.symbols("x y")
    text = str(algsimp.simplify(sympy.Matrix([[x], [y]])))
    assert text == "array([[x], [y]])"
    assert algsimp.simplify(text)(np.zeros(3), np.ones(3)).tolist() == [[[0, 0, 0]], [[1, 1, 1]]]


def test_an_imaginary_coefficient_comes_first():
    x = sympy.Symbol("x")
    assert str(algsimp.simplify(sympy.exp(-sympy.I * x))) == "exp(-1j*x)"


def test_a_function_of_sympys_reads_back():
    text = str(algsimp.simplify(sympy.polylog(3, sympy.Symbol("x"))))
    assert algsimp.simplify(text)(0.5) == pytest.approx(float(sympy.polylog(3, 0.5)))


def test_a_defined_operator_takes_keywords():
    rules = "define lerp(a, b, t) = a + t*(b - a)"
    assert algsimp.simplify("lerp(x, t=0.25, b=y)", rules=rules)(0.0, 8.0) == 2
    for text in ("lerp(x, y, a=z)", "lerp(x, y, z, t=z)", "lerp(x, t=z)"):
        with pytest.raises(algsimp.AlgsimpError, match=r"each operand of lerp\(a, b, t\) once"):
            algsimp.simplify(text, rules=rules)


def test_a_missing_shape_is_named():
    with pytest.raises(algsimp.AlgsimpError, match="there is none for X"):
        algsimp.simplify("inv(X.T @ X) @ y", {"y": (3,)})


@pytest.mark.parametrize("expected", ["-a*b", "-a*b*sin(c)", "-a/b", "exp(-a*b)", "-a*tan(b)/c"])
def test_a_products_sign_needs_no_brackets(expected):
    assert str(algsimp.simplify(sympy.sympify(expected))) == expected


def test_array_indices_are_written_in_square_brackets():
    inputs = {"z": (3, 2), "i": Spec(3, "int64"), "j": Spec(3, "int64")}
    result = algsimp.simplify("(z*6)[i*1, j]", inputs)
    assert str(result) == "(z*6)[i, j]"
    z, i, j = np.arange(6.0).reshape(3, 2), np.arange(3), np.array([1, 0, 1])
    assert define(result.source())(z, i, j).tolist() == [6, 12, 30]


def test_a_doubled_value_needs_no_line():
    assert answer("tan(u) + tan(u*1)") == "2*tan(u)"


@pytest.mark.parametrize("part", ["z.astype(float64)", "real(z)", "abs(z)", "angle(z)", "sum(abs(z))"])
def test_names_are_carried_past_the_real_parts_of_complex_values(part):
    result = algsimp.simplify(f"r = hypot({part}, x)*2/4\nexp(r)", {"z": Spec(3, complex), "x": Spec(3)})
    assert str(result).startswith("r = ")


@pytest.mark.parametrize(("mode", "shows_cast"), [("safe", False), ("exact", True)])
def test_a_products_cast_is_shown_only_where_its_bits_are_promised(mode, shows_cast):
    inputs = {"A": Spec((9, 9), "float32"), "v": Spec(9)}
    assert ("astype" in str(algsimp.simplify("A.astype(float64) @ -(-v)", inputs, mode=mode))) == shows_cast


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("x/(1 - q*(1 - exp(y)))", "x/(q*expm1(y) + 1)"),
        ("log(exp(a) + exp(b) + 1e-12)", "logaddexp(logaddexp(a, b), log(1e-12))"),
    ],
)
def test_a_stable_form_shows_no_double_minus_and_no_folded_logarithm(text, shown):
    assert shown in str(algsimp.simplify(text))


def test_a_reciprocal_that_saves_nothing_is_shown_as_a_quotient():
    text = "3/(8*pi*G)*(c**2*k/r**2 + H**2)"
    shapes = {"G": (), "c": (), "k": (), "r": (99, 1), "H": (99,)}
    inputs = {name: Spec(shape, range=(1, 5)) for name, shape in shapes.items()}
    assert "(3/(8*pi))/G" in str(algsimp.simplify(text, inputs))
