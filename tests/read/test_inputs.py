import numpy as np
import pytest

from algsimp import AlgsimpError, Spec
from algsimp.read.inputs import as_spec


@pytest.mark.parametrize("dtype", [np.float32, np.dtype("float32"), "float32"])
def test_a_dtype_declares_an_input_of_unknown_shape(dtype):
    assert as_spec(dtype) == Spec(None, "float32")


def test_other_text_is_no_declaration():
    with pytest.raises(AlgsimpError, match="a shape or a dtype"):
        as_spec("N")
