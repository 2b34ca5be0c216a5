"""The ops of `tirx` that speak to passes and to the profiler, and compute nothing."""

from __future__ import annotations

from typing import Self

from xdsl.dialects.builtin import StringAttr, i1
from xdsl.irdl import irdl_op_definition, operand_def, prop_def, result_def, traits_def
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from xtir.dialects.core.directives import Text
from xtir.dialects.core.traits import NativeOp
from xtir.dialects.support import dtypes


@irdl_op_definition
class AssumeOp(NativeOp):
    """Promises that a condition holds. Nothing checks it, and only `use-assume-to-reduce-branches` uses it.

    tirx.assume %c
    """

    name = "tirx.assume"
    condition = operand_def(i1)
    assembly_format = "$condition attr-dict"


@irdl_op_definition
class UndefOp(NativeOp):
    """A number whose value does not matter. It is zero, but `remove-store-undef` may leave out its stores.

    %x = tirx.undef : f32
    """

    name = "tirx.undef"
    result = result_def()
    traits = traits_def(Pure())
    assembly_format = "attr-dict `:` type($result)"

    def verify_(self) -> None:
        type = self.result.type
        if not dtypes.supported(type) or dtypes.lanes(type) or type == dtypes.INDEX:
            raise VerifyException("the result is one integer or float")


class TimerOp(NativeOp):
    label = prop_def(StringAttr)
    assembly_format = "custom<Text>($label) attr-dict"
    custom_directives = (Text,)

    @classmethod
    def get(cls, label: str) -> Self:
        return cls.create(properties={"label": StringAttr(label)})


@irdl_op_definition
class StartTimerOp(TimerOp):
    """Reads the clock, for the `tirx.stop_timer` of the same label. The reference executor ignores both.

    tirx.start_timer "rows"
    """

    name = "tirx.start_timer"


@irdl_op_definition
class StopTimerOp(TimerOp):
    """Adds the time since its start, in the same region, to what `Executable.profile` reports.

    tirx.stop_timer "rows"
    """

    name = "tirx.stop_timer"

    def verify_(self) -> None:
        earlier = self.prev_op
        while earlier is not None and not (isinstance(earlier, StartTimerOp) and earlier.label == self.label):
            earlier = earlier.prev_op
        if earlier is None:
            raise VerifyException("this timer has not been started in the same region")
