"""Families of ONNX operators."""

from __future__ import annotations


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


ARITHMETIC_COST = {
    name: cost
    for cost, names in {
        1: "Add Sub Mul Div Neg Abs Reciprocal Floor Ceil Round Sign Sum Mean",
        2: "Sqrt",
        4: "Exp Tanh Sigmoid Erf",
        8: "Log Sin Cos Mod",
        16: "Pow Softplus Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh",
    }.items()
    for name in names.split()
}
"""Rough time per element in ONNX Runtime, in additions. Memory, not arithmetic, paces a division."""

BROADCASTS_FROM = 7
"""Older opsets do not broadcast as NumPy does."""
EXPAND_FROM, CONSTANT_OF_SHAPE_FROM = 8, 9
"""The opsets that brought these operators."""
RESHAPE_OPERAND_FROM, REDUCE_OPERAND_FROM = 5, 18
"""From these opsets, a Reshape's target and a reduction's axes are operands and not attributes."""

COMPARISONS = _names("Less LessOrEqual Greater GreaterOrEqual Equal IsNaN IsInf")
ELEMENTWISE = (
    frozenset(ARITHMETIC_COST)
    | COMPARISONS
    | _names(
        """And Or Xor Not BitwiseAnd BitwiseOr BitwiseXor BitwiseNot BitShift Where Max Min Cast Clip Relu
    LeakyRelu PRelu Elu Selu Celu Gelu Mish HardSigmoid HardSwish Softsign ThresholdedRelu Shrink"""
    )
)
STEPS = COMPARISONS | _names("Floor Ceil Round Sign Mod")
"""They jump, so a change in the last bit of an operand can change the result by any amount."""
RESHAPES = _names("Reshape Squeeze Unsqueeze Flatten")
READ_ONLY_SHAPE = _names("Shape Size")
QUANTISERS = _names("QuantizeLinear DynamicQuantizeLinear")
BOUNDARIES = QUANTISERS | {"DequantizeLinear"}
"""They begin or end a quantised part of a model, and no pass changes them."""
LAYERS = _names("Conv ConvTranspose Gemm MatMul Einsum LSTM GRU RNN")
"""Operators that sum products, in an order that no runtime promises."""
DROPS_NAN = _names(
    "ReduceMax ReduceMin MaxPool GlobalMaxPool ArgMax ArgMin TopK Hardmax Shrink ThresholdedRelu NonZero"
)
"""Steps aside, the operators that may turn a NaN into a number in ONNX Runtime."""
RANDOM = _names("RandomUniform RandomNormal RandomUniformLike RandomNormalLike Multinomial Bernoulli Dropout")
