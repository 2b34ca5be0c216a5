"""What can be proved about a function's accesses. Every answer errs on the side that keeps results."""
