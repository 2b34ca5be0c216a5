"""The CPU back end: `tirx` to the `llvm` dialect, and that to LLVM text and machine code."""
