"""Reads functions that are written in upstream's dialects, for `convert-linalg-to-stir`."""
