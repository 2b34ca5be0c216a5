"""Finds good schedules: spaces of them, cost models, enumeration, evolution and the database."""
