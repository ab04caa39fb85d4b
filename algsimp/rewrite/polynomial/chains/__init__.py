"""Normal forms for sums and products, which e-graphs handle badly once a chain is long.

`collect` turns nodes into `terms`, by `algebra` and `sums`. `exponentials`, `grids`, `distribute` and
`factor` reshape them, and `emit` turns them back into nodes by way of `plans`.
"""
