"""The ops of the `sched` dialect, one for each primitive. What each requires is told at its pattern."""

# isort: skip_file
from xtir.dialects.sched.ops.queries import *  # noqa: F403
from xtir.dialects.sched.ops.loops import *  # noqa: F403
from xtir.dialects.sched.ops.buffers import *  # noqa: F403
from xtir.dialects.sched.ops.blocks import *  # noqa: F403
