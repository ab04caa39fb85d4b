from algsimp.ir.composites import recognise
from algsimp.read.text.reader import read_text


def recognised(text):
    return recognise(read_text(text, {"x": (3, 17), "c": ()}).outputs[0])


def test_softmax_is_recognised_by_its_parts():
    assert recognised("softmax(x, axis=1)")[::2] == ("softmax", (1,))


def test_a_shift_of_another_shape_is_no_softmax():
    assert recognised("x/sum(exp(c - x))") is None
