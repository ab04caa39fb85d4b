"""The programs that no case file can hold: Python functions, generated programs and networks."""
