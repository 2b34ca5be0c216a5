"""What works on the ops of a kernel together: its function, the emitter and the shared rewrites."""
