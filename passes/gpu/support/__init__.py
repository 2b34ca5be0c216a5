"""What the GPU passes share: convergence, barriers, and the memory of a kernel."""
