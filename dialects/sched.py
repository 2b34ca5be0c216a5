from xdsl.ir import Dialect

SCHED = Dialect("sched", [])
