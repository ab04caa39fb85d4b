"""Source is right, or raises, on arguments that it was not made for."""

import numpy as np
import pytest

import algsimp
from algsimp import Spec
from tests.write.source.test_module import define


def source_of(text, inputs=None):
    return define(algsimp.simplify(text, inputs).source())


@pytest.mark.parametrize(
    ("text", "inputs", "arguments", "error"),
    [
        ("sum(x + 1)", {"x": (4,)}, [np.ones(8)], ValueError),
        ("mean(x)*a", {"x": (4,), "a": ()}, [np.ones(4), np.ones(4)], ValueError),
        ("x + y - y", {"x": (3,), "y": (3,)}, [np.ones(3), np.ones((2, 3))], ValueError),
        ("sum(x + y)", {"x": ("N",), "y": ("N",)}, [np.ones(4), np.ones(1)], ValueError),
        ("sum(x + 1, axis=0)", {"x": ("N",)}, [np.ones((2, 2))], ValueError),
        ("x + x.T", {"x": ("N", "N")}, [np.ones((1, 3))], ValueError),
        ("x*a", {"x": (2,), "a": 2}, [np.ones(2), 0.5], TypeError),
        ("x*0.1", {"x": Spec(2, "float32")}, [np.ones(2)], TypeError),
        ("x - 2", None, [np.ones(2, "uint8")], TypeError),
        ("2*x", None, [np.ones(2, complex)], TypeError),
        ("x + 1", {"x": Spec((), "uint8")}, [300], OverflowError),
    ],
)
def test_other_shapes_and_dtypes_are_refused(text, inputs, arguments, error):
    with pytest.raises(error):
        source_of(text, inputs)(*arguments)


def test_python_numbers_lists_and_any_named_length_are_taken():
    function = source_of("a*sum(x + y)", {"a": Spec((), "float32"), "x": ("N",), "y": ("N",), "unused": (5,)})
    assert function(2, [1, 2], [0.5, 0.5], None) == 8
    assert function(0.5, np.ones(3), np.ones(3), None) == 3


@pytest.mark.parametrize(
    "text", ["x + y - y", "sum(x*y + y)", "sum(x + 1)*mean(y + x)", "(x - max(x))*y*2*3"]
)
@pytest.mark.parametrize("shapes", [((), (3,)), ((3,), ()), ((2, 1), (3,)), ((3,), (3,))])
def test_undeclared_inputs_need_not_have_one_shape(text, shapes):
    x, y = (np.random.default_rng(0).uniform(1, 2, shape) for shape in shapes)
    np.testing.assert_allclose(source_of(text)(x, y), eval(text, {**vars(np), "x": x, "y": y}), strict=True)


@pytest.mark.parametrize("text", ["x + 1, y*2", "x*y*2*3, x/2", "x + y - y, y, 2.0"])
@pytest.mark.parametrize("shapes", [((), (3,)), ((2, 1), (3,)), ((3,), (3,))])
def test_each_output_has_the_shape_of_the_undeclared_inputs_that_it_reads(text, shapes):
    x, y = (np.random.default_rng(0).uniform(1, 2, shape) for shape in shapes)
    for have, want in zip(source_of(text)(x, y), eval(text), strict=True):
        np.testing.assert_allclose(have, want, strict=True)


def test_an_undeclared_matrix_meets_an_undeclared_vector():
    np.testing.assert_array_equal(source_of("2*(A @ x) + b")(np.ones((2, 3)), np.ones(3), 1), [7, 7])


@pytest.mark.parametrize(("dtype", "large"), [("float32", 2e30), ("float64", 2e200)])
def test_a_regrouped_product_of_scalars_that_leaves_the_range_is_refused(dtype, large):
    function = source_of("x/m/m", {"x": Spec(100, dtype), "m": Spec((), dtype)})
    x = np.full(100, large, dtype)
    np.testing.assert_allclose(function(x, 2.0), x / 4)
    for m in (large, 1 / large):
        with pytest.raises(ValueError, match="regrouped"):
            function(x, m)


def test_a_function_without_rules_leaves_its_argument_alone():
    x = np.arange(4000.0).reshape(2, -1)
    have = source_of("fliplr(x)*2 + jv(0, x)*0.5", {"x": x})(x)
    np.testing.assert_array_equal(x.ravel(), np.arange(4000))
    np.testing.assert_allclose(have[0, 0], 2 * 1999 + 0.5)


def test_a_power_that_underflows_as_written_is_not_refused():
    function = source_of("(m**4)**2/x/m", {"x": Spec(100, "float32"), "m": Spec((), "float32")})
    assert np.all(function(np.ones(100, "float32"), 1e-6) < 1e-38)
