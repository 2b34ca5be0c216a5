"""Conversions from and to the dialects of upstream MLIR. Each `convert_` file is a pass."""
