"""Stores, loads and calls compiled code. It needs no pass and no converter."""
