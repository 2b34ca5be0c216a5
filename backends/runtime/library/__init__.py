"""Shared and static libraries with a C interface, which docs/deployment.md describes."""
