"""What generated code and the run time agree on. Loading an artifact needs no more of the back end."""

from urllib.parse import quote

FAILURES = "xtir.failures"
FAILURE_BITS = 16
CONTEXT_WORDS = 3
CONSTANTS, FAILED_LAUNCH, DEPTH = range(CONTEXT_WORDS)


def symbol_for(name: str) -> str:
    """The entry point of a function. It is percent-encoded, as a symbol cannot hold every character."""
    return "xtir.kernel." + quote(name, safe="", errors="surrogatepass")


COLLECTIVE = "xtir_collective"
"""What a plan calls to communicate: a kind, a mesh axis, a dtype, two addresses and the first's bytes."""
