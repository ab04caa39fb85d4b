"""Reads the programs that experiments run on."""
