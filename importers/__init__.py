"""Reads the models of other tools into Relax."""
