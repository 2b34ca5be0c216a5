"""Rounding of plain integers."""


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


def next_power_of_two(value: int) -> int:
    """The smallest that is not below a positive `value`."""
    return 1 << (value - 1).bit_length()


def power_of_two(number: float) -> int:
    """The largest that is not above `number`, and at least one."""
    return 1 << max(int(number), 1).bit_length() - 1


def alignment_of(value: int) -> int:
    """The largest power of two that divides `value`; zero for zero."""
    return value & -value
