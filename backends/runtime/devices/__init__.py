"""Runs compiled code on a GPU, or on whatever else is a `Device`."""
