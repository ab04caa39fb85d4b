import pytest

from algsimp.ir.shapes import reshaped


@pytest.mark.parametrize(
    ("operand", "shape", "want"),
    [
        (("N", "M"), (-1,), ("M*N",)),
        (("M", 6, "N"), (2, -1), (2, "3*M*N")),
        (("3*M*N",), ("N", 3, -1), ("N", 3, "M")),
        (("N-1", "M"), (-1,), ("M*(N-1)",)),
        (("N-1", 1), (-1,), ("N-1",)),
    ],
)
def test_equal_products_of_extents_have_one_name(operand, shape, want):
    assert reshaped(operand, shape=shape) == want


def test_a_product_less_one_is_no_product():
    assert reshaped(("M*N-1",), shape=("M", -1))[1].startswith("?")
