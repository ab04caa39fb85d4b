"""The tools that algsimp is measured against."""
