"""Operands worth testing, as raw bits: the edges of each type, and random ones."""

import itertools
import random

from gass.ir.floats import FORMATS, PAIRS
from gass.ir.generic import bit_width


def edges(type_):
    bits = bit_width(type_)
    if type_ in PAIRS:
        halves = edges(PAIRS[type_])
        return [low | high << 16 for low, high in zip(halves, halves[5:] + halves[:5])]
    if type_ in FORMATS:
        f = FORMATS[type_]
        magnitudes = [0, 1, f.least_normal - 1, f.least_normal, f.one - 1, f.one, f.encode(2.5)]
        magnitudes += [f.infinity - 1, f.infinity, f.nan]
        return [sign | magnitude for magnitude in magnitudes for sign in (0, f.sign)]
    top = 1 << (bits - 1)
    numbers = [0, 1, 2, 3, -1, -2, top, top - 1, top + 1, 1 << bits // 2, (1 << bits // 2) - 1]
    return list(dict.fromkeys(number % (1 << bits) for number in numbers))


def _integer(rng, bits):
    """Of any magnitude, and often with a long run of ones or zeros."""
    value = rng.getrandbits(rng.choice([bits, rng.randint(1, bits)]))
    if rng.random() < 0.3:
        value = (value << rng.randrange(bits)) + rng.randint(-2, 2)
    return (value if rng.random() < 0.7 else -value) % (1 << bits)


def any_value(rng, type_):
    if type_ in PAIRS:
        return any_value(rng, PAIRS[type_]) | any_value(rng, PAIRS[type_]) << 16
    if type_ not in FORMATS:
        return _integer(rng, bit_width(type_))
    f = FORMATS[type_]
    near = min(f.bias, rng.choice([3, 12, 70]))
    exponent = rng.choice(
        [
            f.bias + rng.randint(-near, near),
            f.bias + rng.randint(-near, near),
            rng.randint(0, 2 * f.bias),
            rng.choice([0, 1, 2, 2 * f.bias - 1, 2 * f.bias]),
        ]
    )
    return rng.choice([0, f.sign]) | exponent << f.fraction_bits | _integer(rng, f.fraction_bits)


def operands(types, count, seed=0):
    """`count` rows of operands of these types. Up to two thirds of them are made of edges."""
    rng = random.Random(seed)
    rows = list(itertools.product(*map(edges, types)))
    rows = rng.sample(rows, min(len(rows), 2 * count // 3))
    return rows + [tuple(any_value(rng, t) for t in types) for _ in range(count - len(rows))]


def hard_quotients(type_, count, seed=0):
    """(n, d) for which n/d is on, or as near as can be to, a float or the midpoint of two."""
    f, rng = FORMATS[type_], random.Random(seed)
    p, rows = f.precision, []
    while len(rows) < count:
        d = (1 << (p - 1)) + _integer(rng, p - 1) | 1
        # Solve q*d = n * 2**k + miss, for a q with a float's bits or one more.
        k, miss = p + rng.randint(-1, 1), rng.choice([-3, -1, 1, 3])
        n = (miss * pow(d, -1, 1 << k) % (1 << k) * d - miss) >> k
        d_exponent = rng.randint(-f.bias // 2, f.bias // 2)
        q_exponent = rng.choice(
            [0, 0, -f.bias - rng.randint(-2, p + 1), f.bias + rng.randint(0, 1)]
        )
        if rng.random() < 0.2:  # exact, and so perhaps a tie among the subnormals
            d = rng.getrandbits(p // 2) | 1
            n = d * rng.getrandbits(rng.randint(1, p // 2))
        n_bits = f.round(rng.random() < 0.5, n, d_exponent + q_exponent - n.bit_length())
        rows.append((n_bits, f.round(rng.random() < 0.5, d, d_exponent - d.bit_length())))
    return rows


def hard_squares(type_, count, seed=0):
    """(x,) whose root is on, or as near as can be to, a float or the midpoint of two."""
    f, rng = FORMATS[type_], random.Random(seed)
    rows = []
    while len(rows) < count:
        # Lift a root of `miss` modulo 2**k bit by bit: its square then has about k bits to spare.
        k, miss, root = f.precision + rng.randint(-1, 2), 1 + 8 * rng.randint(-30, 30), 1
        for bit in range(3, k):
            root += ((root * root - miss) >> bit & 1) << (bit - 1)
        root = (rng.choice([root, -root]) + (rng.getrandbits(3) << (k - 1))) % (2 << f.precision)
        exponent = 2 * rng.randint(f.least_exponent // 2 - f.precision, f.bias // 2 - f.precision)
        rows.append((f.round(False, root * root, exponent),))
    return rows


def same(type_, got, expected):
    """Whether two values are equal bit for bit, or both NaN."""
    if type_ in PAIRS:
        return all(
            same(PAIRS[type_], got >> at & 0xFFFF, expected >> at & 0xFFFF) for at in (0, 16)
        )
    f = FORMATS.get(type_)
    return got == expected or (f is not None and f.is_nan(got) and f.is_nan(expected))
