"""What generated code and the run time agree on. docs/abi.md describes it."""

from enum import Enum
from urllib.parse import quote, unquote

FAILURES = "xtir.failures"
FAILURE_BITS = 16
COLLECTIVE = "xtir_collective"
"""What a plan calls to communicate: a kind, a mesh axis, a dtype, two addresses and the first's bytes."""

DESCRIPTOR_BYTES = 48
SHAPE_OFFSET = 24
"""The size of a `DLTensor`, and the place of its shape."""
RESULT_DATA_OFFSET = 32
"""The place of the data pointer in a `DLManagedTensorVersioned`."""

_TIMER_PREFIX = "xtir.timer."


class CallField(Enum):
    """The 64-bit words of an `XtirCall`, which an entry passes on to the plans."""

    CONSTANTS = 0
    LAUNCH = 1
    DEPTH = 2
    DETAIL = 3


class Outcome(Enum):
    """What an entry returns."""

    DONE = 0
    REFUSED = 1
    NO_RESULT = 2
    FAILED = 3


def _encoded(name: str) -> str:
    """A symbol cannot hold every character."""
    return quote(name, safe="", errors="surrogatepass")


def entry_symbol(name: str) -> str:
    return "xtir.entry." + _encoded(name)


def symbol_for(name: str) -> str:
    """That of a kernel or a plan, which takes slots and checks nothing."""
    return "xtir.kernel." + _encoded(name)


def timer_symbol(function: str, label: str) -> str:
    return f"{_TIMER_PREFIX}{_encoded(function)}${_encoded(label)}"


def is_timer(symbol: str) -> bool:
    return symbol.startswith(_TIMER_PREFIX)


def timer_names(symbol: str) -> tuple[str, str]:
    """The inverse of `timer_symbol`."""
    function, _, label = symbol.removeprefix(_TIMER_PREFIX).partition("$")
    return unquote(function, errors="surrogatepass"), unquote(label, errors="surrogatepass")
