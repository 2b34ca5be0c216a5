"""A compiler for dense layers. It has a dialect of its own, and borrows the schedules of xtir."""
