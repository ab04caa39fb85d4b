"""Cancelled, factored and trigonometric forms of a program's rational parts.

`parts` finds the parts, and `generators` and `expansion` turn one into a quotient of `polynomials`. SymPy
cancels and factors that, in `factors`. `spelling` writes it back in several ways, of which `forms` keeps
those that clause 2 allows. `choice` takes the cheapest that `magnitudes` and `safety` accept. Every
polynomial is bounded in size and degree, so nothing can hang. Before all that, `collapse` shortens the long
sums of sines and cosines that would pass those bounds, and `recurrences` computes a table of polynomials
from its first few.
"""

from algsimp.rewrite.polynomial.proposals.choice import proposals

__all__ = ["proposals"]
