"""Loads compiled code into the process, and calls it."""
