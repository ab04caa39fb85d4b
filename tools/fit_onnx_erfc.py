"""Writes algsimp/write/onnx/coefficients.py: python tools/fit_onnx_erfc.py

The fit is done in arbitrary precision, so every machine gets the same numbers.
"""

from __future__ import annotations

import textwrap
from pathlib import Path

import mpmath as mp

OUTPUT = Path(__file__).parent.parent / "algsimp/write/onnx/coefficients.py"
CENTRE = 3
TERMS = {4: 11, 8: 25}
"""By item size: the fewest that leave an error below the dtype's rounding."""


def scaled_erfc(t: mp.mpf) -> mp.mpf:
    if t == 1:  # the limit at infinity
        return 1 / mp.sqrt(mp.pi)
    x = CENTRE * (1 + t) / (1 - t)
    return (x + CENTRE) * mp.exp(x * x) * mp.erfc(x)


def main() -> None:
    mp.mp.dps = 60
    lines = [
        '"""Written by tools/fit_onnx_erfc.py."""\n',
        f"ERFC_CENTRE = {CENTRE}",
        "ERFC = {",
    ]
    for size, terms in TERMS.items():
        row = ", ".join(repr(float(c)) for c in mp.chebyfit(scaled_erfc, [-1, 1], terms))
        lines += [f"    {size}: (", textwrap.indent(textwrap.fill(f"{row},", 100), " " * 8), "    ),"]
    lines += [
        "}  # fmt: skip",
        '"""By item size: (x + c) exp(x**2) erfc(x) in powers of (x - c)/(x + c), highest first."""',
    ]
    OUTPUT.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
