"""Cancelled, factored and trigonometric forms of a program's rational parts.

`parts` finds the parts, and `generators` and `expansion` turn one into a quotient of `polynomials`. SymPy
cancels and factors that, in `factors`. `spelling` writes it back in several ways, of which `forms` keeps
those that clause 2 allows. `choice` takes the cheapest that `safety` accepts. Every polynomial is bounded in
size and degree, so nothing can hang.
"""

from algsimp.rewrite.polynomial.proposals.choice import proposals

__all__ = ["proposals"]
