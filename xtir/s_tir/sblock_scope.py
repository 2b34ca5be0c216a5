"""References to statements, and the dependences between blocks."""

from xtir.schedule.core.views import Dependency, DepKind, SBlockScope, StmtSRef

__all__ = ["DepKind", "Dependency", "SBlockScope", "StmtSRef"]
