"""Modules, passes, patterns, pipelines, and the context that they run in."""
