"""The CUDA back end: kernels to the `llvm` and `nvvm` dialects, those to PTX, and the launcher."""
