"""What the dialects' ops are built on: traits, index operands, syntax, parsing and the elementary edits."""
