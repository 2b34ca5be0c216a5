"""The GPU executor: runs kernels of the `llvm` and `nvvm` dialects on the CPU, and checks them."""
