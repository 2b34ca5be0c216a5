"""The passes that only a CPU needs, and its pipeline."""
