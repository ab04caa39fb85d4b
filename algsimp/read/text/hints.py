"""The right spelling, for text in another notation and for misspelt names.

A hint gives the same mathematics, never a function that only looks alike.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable

_LATEX = r"LaTeX is not read; write \frac{a}{b} as (a)/(b), x^{n} as x**(n), \sqrt{x} as sqrt(x)"
_TRANSPOSE = "for a transpose, write x.T"
_FOR_TOKENS = {
    "and": "write (a) & (b)",
    "or": "write (a) | (b)",
    "not": "write ~(a)",
    "if": "write where(condition, a, b)",
    "for": "there are no loops; write sum(x), or another operation on whole arrays",
    "lambda": "Python reserves it, so write lambda_ or λ",
    "return": "the last line is the result, and needs no `return`",
    "def": "write the function's body alone, or pass the function itself to simplify",
    **dict.fromkeys(("import", "from"), "NumPy's and SciPy's functions need no import"),
    "=": "a line is `name = expression`, and a comparison is ==",
    "{": _LATEX,
    "$": _LATEX,
    "°": "write deg2rad(x)",
    "±": "write the two values as a tuple, (a + b, a - b)",
    **dict.fromkeys("∑Σ", "write sum(x)"),
}
_FOR_PAIRS = {
    ".^": "write ** for MATLAB's .^",
    ".*": "write * for MATLAB's .*, and @ for its matrix product",
    "./": "write / for MATLAB's ./",
    ".'": _TRANSPOSE,
    "~=": "write != for MATLAB's ~=",
    "&&": "write (a) & (b)",
    "||": "write (a) | (b)",
    "<>": "write !=",
    ")=": "write the function's right side alone, or define it in a rule file",
    ":=": "a line is `name = expression`",
    **{f"{sign}=": f"write x = x {sign} (...)" for sign in "+-*/"},
}
_IN_PLACE_OF_A_VALUE = {
    "|": "write abs(x) for |x|",
    "!": "write ~(a)",
    **dict.fromkeys(("%", "//"), "a comment starts with #"),
}
_IN_PLACE_OF_AN_OPERATOR = {
    "!": "for a factorial, write factorial(n)",
    "'": _TRANSPOSE,
    "\\": "write solve(A, b) for MATLAB's A\\b. " + _LATEX,
    ":": "a slice belongs in square brackets",
}
_EQUIVALENTS = {
    "ln": "log(x)", "sgn": "sign(x)", "ceiling": "ceil(x)", "numel": "size(x)",
    "sqr": "x**2 for a square, or sqrt(x) for a root", "rsqrt": "1/sqrt(x)", "cube": "x**3",
    "relu": "maximum(x, 0)", "softplus": "logaddexp(0, x)", "logistic": "sigmoid(x)", "silu": "x*sigmoid(x)",
    "clamp": "clip(x, low, high)", "lgamma": "gammaln(x)", "normcdf": "ndtr(x)", "rem": "fmod(a, b)",
    "sec": "1/cos(x)", "csc": "1/sin(x)", "cot": "1/tan(x)", "tg": "tan(x)", "arctg": "arctan(x)",
    "sech": "1/cosh(x)", "csch": "1/sinh(x)", "coth": "1/tanh(x)",
    "arsinh": "arcsinh(x)", "arcosh": "arccosh(x)", "artanh": "arctanh(x)",
    "sind": "sin(deg2rad(x))", "cosd": "cos(deg2rad(x))", "tand": "tan(deg2rad(x))",
    "re": "real(z)", "im": "imag(z)", "arg": "angle(z)", "tr": "trace(A)", "inverse": "inv(A)",
    "max": "maximum(a, b) for the larger of two, or max(x) for the largest element",
    "min": "minimum(a, b) for the smaller of two, or min(x) for the smallest element",
    "if": "where(condition, a, b)", "piecewise": "where(condition, a, b)", "rational": "p/q",
    "dict": '{"name": value}',
}  # fmt: skip


def for_token(before: str, token: str, after: str, wants_value: bool) -> str:
    """What to write for a token that does not parse between its neighbours, or nothing."""
    if hint := _FOR_PAIRS.get(token + after[:1]) or _FOR_PAIRS.get(before + token) or _FOR_TOKENS.get(token):
        return hint
    if token == "\\" and (wants_value or len(after) > 2):  # MATLAB's right-hand sides have short names
        return _LATEX
    if hint := (_IN_PLACE_OF_A_VALUE if wants_value else _IN_PLACE_OF_AN_OPERATOR).get(token[0]):
        return hint
    plain = unicodedata.normalize("NFKC", token)
    if "<super>" in unicodedata.decomposition(token[0]):
        return "write a power with **"
    if not token.isidentifier() and plain.isidentifier():
        return f"write {plain}"
    if not wants_value and (token.isidentifier() or token[0].isdecimal() or token == "√"):
        return "write * for a product, brackets for a call, or a comma between items"
    return ""


def for_name(name: str, known: Iterable[str]) -> str:
    """A clause that says what to write for an unknown name, or nothing."""
    if (normalised := _normalised(name)) in _EQUIVALENTS:
        return f"; write {_EQUIVALENTS[normalised]}"
    corrections = {normalised, re.sub(r"(\D)\1", r"\1", normalised)}
    corrections |= {
        normalised[:k] + normalised[k + 1] + normalised[k] + normalised[k + 2 :]
        for k in range(min(len(normalised), 40) - 1)
    }
    near = sorted(
        (other for other in known if _normalised(other) in corrections),
        key=lambda x: _normalised(x) != normalised,
    )
    return f"; did you mean {near[0]}?" if near else ""


def for_square_brackets(name: str, functions: Iterable[str]) -> str:
    """The call that Mathematica's `name[...]` stands for, or nothing."""
    if len(name) < 2 or not name[0].isupper() or name.isupper():
        return ""
    calls = (f"{other}(...)" for other in functions if _normalised(other) == _normalised(name))
    return _EQUIVALENTS.get(_normalised(name)) or next(calls, "")


def _normalised(name: str) -> str:
    return name.lower().replace("_", "")
