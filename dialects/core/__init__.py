"""What the dialects' ops are built on: traits, index operands, syntax, parsing and the elementary edits."""

from xtir.dialects.support.errors import report_as_diagnostics

report_as_diagnostics()
