import ast
import contextlib
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from algsimp import AlgsimpError, Spec
from algsimp.ir.interpret import interpret
from algsimp.read.text import tokens
from algsimp.read.text.reader import read_text


def outputs(text, inputs=None, constants=None):
    return read_text(text, inputs, constants).outputs


@pytest.mark.parametrize(
    "text",
    [
        "\ufefft = α + 1\r\nt * t\r\n",
        "\n    # a comment\n    t = α + 1  # another\n\n    t * t\n    ",
        "t = (α +\n  1); np.multiply(t,\n t,)",
        "t = α + \\\n 1\rt*t",
        "t = α\nt = t + 1\n(t) * (t)",
    ],
)
def test_layout_does_not_matter(text):
    assert outputs(text) == outputs("(α + 1) * (α + 1)")


_EXPRESSIONS = st.recursive(
    st.sampled_from(["a", "b", "1", "2", "0x3", "1_0"]),
    lambda inner: (
        st.builds("{}{}{}".format, inner, st.sampled_from([*"+-*&|^%", "//", " < ", " == "]), inner)
        | st.builds("{}{}".format, st.sampled_from("-+~"), inner)
        | st.builds("({})".format, inner)
        | st.builds("{}**{}".format, st.sampled_from("ab2"), st.sampled_from(["2", "3", "2**2", "--1"]))
    ),
)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(_EXPRESSIONS)
def test_precedence_is_pythons(text):
    arrays = {"a": np.array([3, -4, 7]), "b": np.array([2, 5, -1])}
    try:
        program = read_text(text, arrays)
    except AlgsimpError as error:
        assert any(cause in str(error) for cause in ("binds", "by zero", "bool", "exclusive"))
        return
    with np.errstate(all="ignore"):
        if not any(len(getattr(part, "ops", ())) > 1 for part in ast.walk(ast.parse(text))):  # no chain
            np.testing.assert_array_equal(
                interpret(program, arrays)[0], eval(text, dict(arrays)), strict=True
            )


def test_inputs_are_the_declared_ones_and_then_the_others():
    program = read_text("t = z + mean\nt*y*w + pi", {"y": (3,), "unused": (), "w": (3,)}, {"w": [1, 2, 3]})
    assert program.inputs == {"y": Spec((3,)), "unused": Spec(()), "z": Spec(), "mean": Spec()}


def test_an_inputs_name_wins():
    inputs = {"e": (2,), "exp": (2,), "np": (2,)}
    arrays = dict.fromkeys(inputs, np.array([0.0, 1.0]))
    (value,) = interpret(read_text("e + np.exp(exp) + np.sum() + np.e", inputs), arrays)
    np.testing.assert_allclose(value, arrays["e"] + np.exp(arrays["e"]) + 1 + np.e)


@pytest.mark.parametrize(
    ("text", "dtype"),
    [("x*pi", "float32"), ("x*sqrt(2)", "float64"), ("x*2**0.5", "float32"), ("x*k", "float32"),
     ("x/x.shape[0]", "float32"), ("x*(1/size(x))", "float32"), ("x*float64(2)", "float64")],
)  # fmt: skip
def test_python_numbers_are_weak(text, dtype):
    assert outputs(text, {"x": Spec(("N",), "float32")}, {"k": 2.0})[0].dtype == dtype


@pytest.mark.parametrize("shape", [None, ("N", "M"), (4, 3)])
@pytest.mark.parametrize(
    "text",
    ["broadcast_to(2.0, x.shape)", "zeros(x[1:].shape) + x[1:]", "broadcast_arrays(x.sum(), x)[0]",
     "full_like(x, 2, int8)", "ones(x.shape[0]) @ x", "x.reshape(x.shape) / x.size"],
)  # fmt: skip
def test_shapes_that_are_unknown_until_the_call(text, shape):
    x = np.arange(12.0).reshape(4, 3)
    if shape is None and "[0])" in text:
        with pytest.raises(AlgsimpError, match="declare"):
            read_text(text)
        return
    (value,) = interpret(read_text(text, {"x": Spec(shape)}), {"x": x})
    np.testing.assert_array_equal(value, eval(text, {**vars(np), "x": x}), strict=True)


@pytest.mark.parametrize(("text", "count"), [("a,", 1), ("(a,)", 1), ("a, b", 2), ("[a, 1]", 2)])
def test_tuples(text, count):
    program = read_text(text)
    assert program.returns_tuple and len(program.outputs) == count
    assert not read_text("(a)").returns_tuple


def test_long_programs():
    assert len(read_text(" + ".join(["x"] * 20_000)).nodes()) == 20_000
    assert len(read_text("(" * 5000 + "x" + " + x)" * 5000).nodes()) == 5001
    assert len(read_text("t = x\n" + "t = t*t\n" * 20_000 + "t").nodes()) == 20_001


def test_limits(monkeypatch):
    with pytest.raises(AlgsimpError, match="nest"):
        read_text("(" * 60_000)
    monkeypatch.setattr(tokens, "MAX_TOKENS", 100)
    with pytest.raises(AlgsimpError, match="100 tokens"):
        read_text("x+" * 60 + "x")


def test_an_error_points_at_its_place():
    with pytest.raises(AlgsimpError) as caught:
        read_text("t = x\r\n  t + sqtr(t)", filename="f.txt")
    assert str(caught.value) == (
        "f.txt, line 2, column 7: sqtr is not a known function; did you mean sqrt?\n"
        "    t + sqtr(t)\n        ^"
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("subtract.outer(x, y)", r"write np\.subtract\.outer"), ("add.reduce(x)", r"write np\.add\.reduce"),
        ("", "empty"), ("x^2", r"x\*\*y"), ("x + (y", "column 5: this \\( is never closed"), ("x +", "ends"),
        ("2x", "between a number"),
        ("2(x)", "product"), ("x(y)", "product"), ("ln(x)", "write log"),
        ("x if y else 0", "where"), ("x and y", "&"), ("t = x\nu = y", "no result"),
        ("x\ny", "only the last"),
        ("x + y", "do not broadcast"), ("9**9**9**9", "bits"),
        ("1 << 10**9", "bits"),
        ("t = 10**1000\nt*t*x", "bits"), ("1/0", "zero"),
        ("max(x, y)", "maximum"), ("sum(x, axes=0)", "axes"), ("sum(x, axis=3)", "out of bounds"),
        ("save(x)", "not supported"), ("torch.exp(x)", "no prefix"), ("x.__class__", "no .__class__"),
        ("lambda*x", "reserves"),
        ("x[y]", "must hold integers"), ("'a' + x", "'a'"),
        ("t += 1\nt", "="),
        ("astype(x, 'text')", "dtype"), ("array([[1], [1, 2]])", "one length"), ("int8(300)", "fit"),
        ("t = x\n    - x", "brackets"), ("zeros((10**20,)) + 1", "too large"),
        ("sum(x, axis=0, axis=0)", "twice"),
        ("t = [1, 1]\n" + "t = [t, t]\n" * 40 + "array(t)", "too many"), ("(x, (x, x))", "flat"),
    ],
)  # fmt: skip
def test_errors(text, message):
    with pytest.raises(AlgsimpError, match=message):
        read_text(text, {"x": (3,), "y": (4,)})


def test_no_text_raises_anything_else():
    words = "x y n 0 1 -1 2.5 ( ) ( ) [ ] , , : = + * ** @ < . T shape sum reshape zeros array None ... 'f4'"
    words += " np float32 axis \n size stack where clip round squeeze True astype full var"
    rng, words = random.Random(0), words.split(" ")
    for _ in range(8000):
        with contextlib.suppress(AlgsimpError):
            program = read_text(" ".join(rng.choices(words, k=rng.randint(1, 8))), {"x": (2, 3), "n": 1})
            assert program.outputs


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("x² − 2×x", "x**2 - 2*x"), ("-x⁻¹·y÷3", "-x**-1*y/3"), ("2**x³", "2**x**3"), ("1e−3*10²*x", "0.1*x"),
        ("√x*y + √(x + 1)", "sqrt(x)*y + sqrt(x + 1)"), ("(x ≤ ½) ≠ (y ≥ ∞)", "(x <= 0.5) != (y >= inf)"),
        ("Aᵀ @ A", "A.T @ A"), ("einsum(“ij,ij”, A, A)", "einsum('ij,ij', A, A)"),
        ("x\u00a0+\u200by", "x + y"),
         ("0 < x <= y < 2", "(0 < x) & ((x <= y) & (y < 2))"), ("y = x + 1", "x + 1"),
        ("t = 2*x\ny = t*t", "2*x*(2*x)"),
        ("q, r = divmod(x, y)\nq - r", "x // y - x % y"), ("x, y = y, x\nx - y", "y - x"),
        ("math.exp(x)*math.sqrt(4)*math.e", "exp(x)*2.0*np.e"), ("scipy.special.erf(x)", "erf(x)"),
        ("x/len(A)*math.factorial(4)", "x/3*24"), ("math.log(x, 2)", "log(x)/math.log(2)"),
        ("x + np.finfo(float).eps", "x + 2.0**-52"), ("x1,2*x", "(x1, 2*x)"),
        ("np.linalg.norm(A)", "norm(A)"), ("special.jv(0, x)", "jv(0, x)"), ("signal.sum()", "sum(signal)"),
        ("np.max(A, 0) + A.min(1)", "max(A, axis=0) + min(A, axis=1)"), ("x.astype('\\x66')", "float32(x)"),
    ],
)  # fmt: skip
def test_other_spellings(text, plain):
    assert outputs(text, {"A": (3, 3)}) == outputs(plain, {"A": (3, 3)})


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("max(x, 0)", "maximum(a, b)"), ("min(1, x)", "minimum(a, b)"), ("max(x, y, 1)", "maximum(a, b)"),
        ("10^3", "x**y"), ("n^2", "x**y"), ("2^n", "x**y"), ("x.^2", "**"), ("x.*y", "write *"),
        ("x'*y", "x.T"),
        ("x ~= y", "!="), ("(x > 0) && (y > 0)", "(a) & (b)"), ("A\\b", "solve(A, b)"), ("% note\nx", "#"),
        ("Sin[x]", "sin(...)"), ("Log[2]", "log(...)"), ("Max[x, 0]", "maximum(a, b)"), ("2 x", "write *"),
        (r"\sin(x)", "LaTeX"), (r"2\pi", "LaTeX"), ("x^{2}", "LaTeX"), ("$x$", "LaTeX"), ("|x|", "abs(x)"),
        ("x!", "factorial(n)"), ("eˣ", "**"), ("x₁", "x1"), ("sin²(x)", "sin(x)**2"), ("v×v", "cross(a, b)"),
        ("A⁻¹", "inv(A)"), ("n > 0 & n < 9", "(a < b) & (c < d)"), ("x += 1", "x = x + (...)"),
        ("2i*x", " j "),
        ("Sqrt(x)", "mean sqrt?"), ("epx(x)", "mean exp?"), ("rsqrt(x)", "1/sqrt(x)"), ("sqr(x)", "x**2"),
        ("n > 0 & abs(n) < 9", "(a < b) & (c < d)"),
        ("1,000*x", "no comma"), ("x*0,5", "no comma"), ("log(x, 2)", "log(x)/log(base)"),
        ("norm.cdf(x)", "stats.norm.cdf"), ("f(x) = 2*x", "right side"), ("math.factorial(10**9)", "up to"),
        ("{x, y}", "tuple"), ("{'a': x, 'a': y}", "twice"), ("a, b = x\na", "2 values"),
    ],
)  # fmt: skip
def test_other_notations_get_the_right_spelling(text, hint):
    with pytest.raises(AlgsimpError) as caught:
        read_text(text, {"n": Spec(3, int), "v": (3,), "A": (3, 3)})
    assert hint in str(caught.value).splitlines()[0]


@pytest.mark.parametrize("name", ["arccoth", "cummax", "sinhc", "log1mexp", "logdet", "sinpi", "maxabs"])
def test_no_hint_leads_to_another_function(name):
    with pytest.raises(AlgsimpError, match="is not a known function\n"):
        read_text(f"{name}(x)")


def test_a_bare_e_is_an_input():
    program = read_text("a*(1 - e**2) + np.e")
    assert interpret(program, {"a": 2.0, "e": 0.5})[0] == 1.5 + np.e


def test_released_text_keeps_its_meaning():
    x = np.array([[1.0, 5.0], [3.0, 2.0]])
    program = read_text("max(x, 0)*e + (10^3)", {"x": x}, released=True)
    np.testing.assert_array_equal(interpret(program, {"x": x})[0], x.max(0) * np.e + 9)
    assert "e" in read_text("e + 1", {"e": ()}, released=True).inputs


@pytest.mark.parametrize(
    ("text", "kind"),
    [("x +", SyntaxError), ("nope(x)", TypeError), ("exp(x, x)", TypeError), ("x & x", TypeError),
     ("sum(x, axis=2)", ValueError), ("x[7]", IndexError), ("x + 1/0", ZeroDivisionError)],
)  # fmt: skip
def test_an_error_is_also_the_built_in_one(text, kind):
    with pytest.raises(kind, match="line 1") as caught:
        read_text(text, {"x": (3,)})
    assert isinstance(caught.value, AlgsimpError)


def test_a_named_result_gets_the_right_spelling():
    with pytest.raises(AlgsimpError, match="by its place"):
        read_text("slogdet(A).logabsdet", {"A": (2, 2)})
