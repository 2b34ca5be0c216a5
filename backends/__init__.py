"""Lowers flat `tirx` to machine code, and runs it."""
