"""Runs a search: the jobs that build and time candidates, and the loop that hands them out."""
