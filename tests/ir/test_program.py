import pytest

from algsimp import AlgsimpError, Spec


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (((1,) * 70,), "64 axes, not 70"),
        (((10**23,),), "too large"),
        (((2**32,) * 3,), "too large"),
        (((3,), "int8", (0.2, 0.4)), "holds no value of int8"),
    ],
)
def test_a_declaration_that_no_array_can_meet_is_refused(arguments, message):
    with pytest.raises(AlgsimpError, match=message):
        Spec(*arguments)


@pytest.mark.parametrize("bounds", [(0.2, 1), (3, 3), (None, 0.5), (0.5, None)])
def test_a_range_needs_only_one_integer(bounds):
    assert Spec((3,), "int8", bounds).range
