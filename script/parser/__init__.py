"""Parses TVMScript by walking Python's syntax tree and calling the IR builder."""
