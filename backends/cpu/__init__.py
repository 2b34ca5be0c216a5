"""The back end for CPUs."""
