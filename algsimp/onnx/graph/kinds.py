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
RESHAPES = _names("Reshape Squeeze Unsqueeze Flatten")
READ_ONLY_SHAPE = _names("Shape Size")
QUANTISERS = _names("QuantizeLinear DynamicQuantizeLinear")
BOUNDARIES = QUANTISERS | {"DequantizeLinear"}
LAYERS = _names("Conv ConvTranspose Gemm MatMul Einsum LSTM GRU RNN")
DROPS_NAN = _names(
    "ReduceMax ReduceMin MaxPool GlobalMaxPool ArgMax ArgMin TopK Hardmax Shrink ThresholdedRelu NonZero"
)
"""Steps aside, the operators that may turn a NaN into a number in ONNX Runtime."""
RANDOM = _names("RandomUniform RandomNormal RandomUniformLike RandomNormalLike Multinomial Bernoulli Dropout")
