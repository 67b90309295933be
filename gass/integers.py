"""Integer arithmetic that rounds up."""


def ceil_div(amount: int, divisor: int) -> int:
    return -(-amount // divisor)


def round_up(amount: int, multiple: int) -> int:
    return ceil_div(amount, multiple) * multiple
