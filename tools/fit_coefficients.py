"""Writes algsimp/kernel/codegen/maths/coefficients.py: python tools/fit_coefficients.py

It prints each fit's largest error, in units of the dtype's epsilon.
"""

from __future__ import annotations

import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import mpmath as mp

OUTPUT = Path(__file__).parent.parent / "algsimp/kernel/codegen/maths/coefficients.py"
ROUNDS = 5
"""Of a rational fit, which settles in three or four."""
T = TypeVar("T")
Real = mp.mpf | float
Function = Callable[[Real], Real]
Row = tuple[float, ...]
Table = Row | tuple[Row, ...]


class Fitter:
    """Makes the constants of one dtype."""

    def __init__(self, bits: int) -> None:
        self.bits = bits
        self.precision = self.either(24, 53)
        self.error = 0.0

    def either(self, single: T, double: T) -> T:
        return single if self.bits == 32 else double

    def rounded(self, value: Real) -> float:
        with mp.workprec(self.precision):
            return float(+mp.mpf(value))

    def fit(self, f: Function, low: Real, high: Real, counts: tuple[int, int], weight: Function) -> Row:
        """The polynomial `p` that makes `weight * (p - f)` small between `low` and `high`.

        Least squares at Chebyshev nodes is close to minimax. Coefficients are rounded one at a time, and
        those that remain make up for it.
        """
        count = self.either(*counts)
        nodes = 4 * count
        xs = [low + (high - low) * mp.sinpi((k + 0.5) / mp.mpf(2 * nodes)) ** 2 for k in range(nodes)]
        basis = mp.matrix([[weight(x) * x**k for k in range(count)] for x in xs])
        residual = mp.matrix([weight(x) * f(x) for x in xs])
        gram, result = basis.T * basis, []
        for k in range(count):
            result.append(self.rounded(mp.lu_solve(gram[k:, k:], basis[:, k:].T * residual)[0]))
            residual -= basis[:, k] * result[-1]
        self.error = max(self.error, float(mp.norm(residual, mp.inf)) * 2 ** (self.precision - 1))
        return tuple(result)

    def ratio(self, f: Function, low: Real, high: Real, counts: tuple[int, int]) -> tuple[Row, Row]:
        """Polynomials `p` and `q`, with `q(0) = 1`, that make the relative error of `p/q` small.

        Each round solves the linear problem `p = f*q`, weighted by the last round's `q`.
        """
        count = self.either(*counts)
        nodes = 6 * count
        xs = [low * (high / low) ** (mp.sinpi((k + 0.5) / mp.mpf(2 * nodes)) ** 2) for k in range(nodes)]
        values, q = [f(x) for x in xs], [1]
        for _ in range(ROUNDS):
            weights = [1 / (y * mp.polyval(q[::-1], x)) for x, y in zip(xs, values, strict=True)]
            points = list(zip(xs, values, weights, strict=True))
            rows = [
                [w * x**k for k in range(count)] + [-w * y * x**k for k in range(1, count)]
                for x, y, w in points
            ]
            solution = list(mp.qr_solve(mp.matrix(rows), mp.matrix([w * y for _, y, w in points]))[0])
            p, q = solution[:count], [1, *solution[count:]]
        p, q = tuple(map(self.rounded, p)), tuple(map(self.rounded, q))
        errors = [
            mp.polyval(p[::-1], x) / mp.polyval(q[::-1], x) / y - 1 for x, y in zip(xs, values, strict=True)
        ]
        self.error = max(self.error, float(max(map(abs, errors))) * 2 ** (self.precision - 1))
        return p, q

    def odd(self, f: Function, end: Real, counts: tuple[int, int], slope: int = 1) -> Row:
        """`p` with `f(x) = slope*x + x**3 * p(x**2)`."""
        return self.fit(
            lambda z: (f(mp.sqrt(z)) / mp.sqrt(z) - slope) / z,
            0, end**2, counts,
            lambda z: z * mp.sqrt(z) / f(mp.sqrt(z)),
        )  # fmt: skip

    def even(self, f: Function, end: Real, counts: tuple[int, int]) -> Row:
        """`p` with `f(x) = 1 + x**2 * p(x**2)`."""
        return self.fit(lambda z: (f(mp.sqrt(z)) - 1) / z, 0, end**2, counts, lambda z: z / f(mp.sqrt(z)))

    def exp(self, end: Real, counts: tuple[int, int], relative_to: Function) -> Row:
        """`p` with `exp(r) = 1 + r + r**2 * p(r)`."""
        return self.fit(
            lambda r: (mp.expm1(r) - r) / r**2, -end, end, counts, lambda r: r**2 / relative_to(r)
        )

    def high_and_low(self, value: Real) -> Row:
        """The high part leaves room to add any exponent's multiple of ln(2) without rounding."""
        quantum = mp.mpf(2) ** self.either(-15, -41)
        high = mp.nint(value / quantum) * quantum
        return float(high), self.rounded(value - high)

    def half_pi(self, widths: list[int]) -> Row:
        """Pieces of so many bits. All are positive, so that the reduction keeps the sign of zero."""
        pieces: list[float] = []
        for width in widths:
            pieces.append(float(mp.fsub(mp.pi / 2, mp.fsum(pieces), prec=width, rounding="d")))
        return tuple(pieces)

    def log_table(self) -> tuple[Row, ...]:
        """For `m` near `k/15`, an inverse so short that `m*inverse - 1` is exact, and minus its logarithm."""
        rows = {15: 1.0, 30: 0.5}
        for k in range(16, 30):
            ends = (k - 0.501) / 15, (k + 0.501) / 15
            reach = {n: max(abs(m * n / 64 - 1) for m in ends) for n in range(32, 65)}
            rows[k] = min((n for n in reach if reach[n] < (1 / 32 if n % 2 else 1 / 16)), key=reach.get) / 64
        inverses = [rows[k] for k in sorted(rows, key=lambda k: k % 16)]
        return tuple(zip(*[(c, *self.high_and_low(-mp.log(c))) for c in inverses], strict=True))

    def erf_table(self, width: float) -> tuple[Row, ...]:
        """Column `k` holds the coefficient of `d**k` in `erf(slot*width + d)`, for each of 16 slots."""
        counts, end = (6, 13), mp.mpf(width) * 0.501
        shorter = (counts[0] - 1, counts[1] - 1)
        rows = [(0.0, *self.fit(lambda d: mp.erf(d) / d, 0, end, shorter, lambda d: d / mp.erf(d)))]
        for centre in (slot * width for slot in range(1, 16)):
            rows.append(self.fit(lambda d, c=centre: mp.erf(c + d), -end, end, counts, lambda _: 1))
        return tuple(zip(*rows, strict=True))

    def erf_tail(self, end: float) -> Row:
        """`p` with `erf(1 + t) = 1 - p(t)**8`, up to `erf(end)`."""

        def root(t: Real) -> Real:
            return mp.root(mp.erfc(1 + t), 8)

        return self.fit(root, 0, mp.mpf(end) - 1, (7, 19), lambda t: 8 * root(t) ** 7)

    def erfc(self, centre: float, end: float) -> Row:
        """`p` with `erfc(a) = exp(-a**2) / (1 + 2*a) * (1 + w*p(w - 1/2))` and `w = a / (a + centre)`."""

        def scaled(t: Real) -> Real:
            a = centre * (0.5 + t) / (0.5 - t)
            return (mp.erfc(a) * mp.exp(a * a) * (1 + 2 * a) - 1) / (0.5 + t)

        return self.fit(scaled, -0.5, mp.mpf(end) / (end + centre) - 0.5, (9, 21), lambda t: 0.5 + t)

    def stirling(self, start: float) -> Row:
        """`p` with `gammaln(x) = (x - 1/2)*log(x) - x + log(2*pi)/2 + p(1/x**2)/x`, from `start` on."""

        def rest(z: Real) -> Real:
            x = 1 / mp.sqrt(z)
            return (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2) * x

        return self.fit(rest, 0, 1 / mp.mpf(start) ** 2, (2, 6), mp.sqrt)


def recipes(fitter: Fitter) -> dict[str, Callable[[], Table]]:
    # The margins cover a reduction that rounds to the wrong side.
    half_ln2, eighth_turn = mp.ln2 / 2 * 1.001, mp.pi / 4 * fitter.either(1.015, 1.001)
    erf_width, erfc_span = fitter.either(17 / 64, 25 / 64), fitter.either((2.0, 10.5), (4.0, 27.5))
    erf_end = fitter.either(4.0, 6.0)  # beyond it, erfc is lost beside 1
    stirling_from = 8.0
    return {
        "LN2": lambda: fitter.high_and_low(mp.ln2),
        "EXP": lambda: fitter.exp(half_ln2, (5, 10), mp.expm1),
        "EXP_NARROW": lambda: fitter.exp(half_ln2 / 16, (2, 5), mp.exp),
        "EXP_TABLE": lambda: tuple(fitter.rounded(2 ** (mp.mpf(k) / 16)) for k in range(16)),
        "SINH": lambda: fitter.odd(mp.sinh, half_ln2, (2, 5)),
        "COSH": lambda: fitter.even(mp.cosh, half_ln2, (3, 5)),
        "TANH": lambda: fitter.odd(mp.tanh, half_ln2 / 2, (2, 6)),
        "LOG": lambda: fitter.odd(lambda s: 2 * mp.atanh(s), mp.mpf(1) / 5, (3, 7), slope=2),
        "LOG_WIDE": lambda: fitter.odd(lambda s: 2 * mp.atanh(s), mp.mpf(1) / 3, (4, 10), slope=2),
        "LOG_TABLE": fitter.log_table,
        "LOG_NARROW": lambda: fitter.fit(
            lambda r: (mp.log1p(r) - r + r * r / 2) / r**3, -0.041, mp.mpf(0.041), (4, 9), lambda r: r * r
        ),
        "CBRT": lambda: fitter.fit(mp.cbrt, 1, 2, (3, 6), lambda _: 1),
        "HALF_PI": lambda: fitter.half_pi([fitter.precision] * 3),
        "HALF_PI_UNFUSED": lambda: fitter.half_pi(fitter.either([12, 12, 12, 12, 24], [33, 33, 33, 53])),
        "SIN": lambda: fitter.odd(mp.sin, eighth_turn, (3, 6)),
        "COS": lambda: fitter.even(mp.cos, eighth_turn, (3, 6)),
        "ARCSIN": lambda: fitter.odd(mp.asin, mp.mpf(0.5), (5, 12)),
        "ARCTAN": lambda: fitter.odd(mp.atan, mp.tan(mp.pi / 8) * 1.001, (4, 11)),
        "ERF": lambda: fitter.fit(lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1, 0, 1, (7, 12), lambda _: 1),
        "ERF_END": lambda: (erf_end,),
        "ERF_TAIL": lambda: fitter.erf_tail(erf_end),
        "ERF_WIDTH": lambda: (erf_width,),
        "ERF_TABLE": lambda: fitter.erf_table(erf_width),
        "ERFC_SPAN": lambda: erfc_span,
        "ERFC": lambda: fitter.erfc(*erfc_span),
        "STIRLING_FROM": lambda: (stirling_from,),
        "STIRLING": lambda: fitter.stirling(stirling_from),
        "GAMMALN": lambda: fitter.ratio(
            lambda x: mp.loggamma(x) / ((x - 1) * (x - 2)), mp.mpf(0.5), mp.mpf(stirling_from), (6, 11)
        ),
        "INVERSE_GAMMA": lambda: fitter.fit(lambda f: (mp.rgamma(1 + f) - 1) / f, 0, 1, (8, 15), lambda f: f),
    }


def spelled(value: float | Table, bits: int) -> str:
    """Nine digits are enough for a float32."""
    if isinstance(value, tuple):
        return f"({', '.join(spelled(item, bits) for item in value)}{',' * (len(value) == 1)})"
    return repr(float(f"{value:.9g}") if bits == 32 else value)


def main() -> None:
    mp.mp.prec = 400
    fitters = [Fitter(32), Fitter(64)]
    lines = [
        '"""Written by tools/fit_coefficients.py. The keys are the bits of a float."""',
        "",
        "# fmt: off",
    ]
    for name in recipes(fitters[0]):
        lines.append(f"{name} = {{")
        for fitter in fitters:
            fitter.error = 0
            entry = f"{fitter.bits}: {spelled(recipes(fitter)[name](), fitter.bits)},"
            lines += textwrap.wrap(
                entry, 110, initial_indent=" " * 4, subsequent_indent=" " * 9, break_on_hyphens=False
            )
            if fitter.error:
                print(f"{name:12} float{fitter.bits}  {fitter.error:.2g}")
        lines.append("}")
    OUTPUT.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
