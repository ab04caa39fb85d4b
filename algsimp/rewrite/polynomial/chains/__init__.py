"""Normal forms for sums and products, which e-graphs handle badly once a chain is long.

`collect` turns nodes into terms, `factor` and `distribute` reshape the terms, and `emit` turns them back.
"""
