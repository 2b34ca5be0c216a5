"""The passes on Relax graphs, one to a file."""
