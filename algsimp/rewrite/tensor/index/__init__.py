"""The index form: sums, products and diagonals as sums of terms, each a product of indexed factors."""
