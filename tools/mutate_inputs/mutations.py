"""Small random changes to text and to bytes.

Most changes to text keep its syntax, since a parser stops anything cruder and the rest of the
compiler would never see it.
"""

from __future__ import annotations

import re
from random import Random
from typing import Final

_TOKEN: Final = re.compile(r"0[xf][0-9A-Fa-f]+|\d+(?:\.\d+)?|[%@.$]?[A-Za-z_]+\d*|%\d+|\s+|.")
_NUMBERS: Final = (
    *(0, 1, 2, 3, 4, 5, 7, 8, 16, 31, 32, 33, 63, 64, 65, 128, 255, 256, 1025, -1, -8),
    *(1 << 16, 1 << 23, (1 << 31) - 1, 1 << 32, 1 << 40, 1 << 63, 1 << 64, 10**30),
)
_STRAYS: Final = (*"()[]{}<>,;:=\"'\\@%!-|.\n\r\t\0é²\ufeff", "/*", "//", "9" * 5000, "(" * 3000)


def mutate_text(data: bytes, rng: Random) -> bytes:
    text = data.decode()
    for _ in range(rng.choice((1, 1, 1, 2, 3))):
        if rng.random() < 0.25:
            text = "".join(_rearranged(text.splitlines(keepends=True), rng)) or "\n"
        else:
            change = rng.choice((_renumbered, _renumbered, _alike, _alike, _rearranged, _strayed))
            text = "".join(change(_TOKEN.findall(text), rng)) or "\n"
    return text.encode()


def _renumbered(tokens: list[str], rng: Random) -> list[str]:
    """A number becomes an awkward one, even inside a name such as `i32` or `R4`."""
    at = rng.choice([at for at, token in enumerate(tokens) if token[-1] in "0123456789"] or [0])
    tokens[at] = re.sub(r"0x\w+$|[\d.]*\d$", str(rng.choice(_NUMBERS)), tokens[at])
    return tokens


def _alike(tokens: list[str], rng: Random) -> list[str]:
    """A word becomes another that starts the same way: a value, a modifier, a type."""
    words = [at for at, token in enumerate(tokens) if len(token.strip()) > 1] or [0]
    at = rng.choice(words)
    first = tokens[at][0]
    others = [tokens[other] for other in words]
    tokens[at] = rng.choice(
        [word for word in others if word[0] == first or (word[0] + first).isalpha()]
    )
    return tokens


def _rearranged(parts: list[str], rng: Random) -> list[str]:
    a, b = rng.randrange(len(parts)), rng.randrange(len(parts))
    match rng.choice(("drop", "drop", "drop", "repeat", "copy", "copy", "swap", "swap", "cut")):
        case "drop":
            del parts[a : a + rng.choice((1, 1, 2, 3))]
        case "repeat":
            parts.insert(a, parts[a])
        case "copy":
            parts.insert(a, parts[b])
        case "swap":
            parts[a], parts[b] = parts[b], parts[a]
        case "cut":
            del parts[a:]
    return parts


def _strayed(tokens: list[str], rng: Random) -> list[str]:
    tokens.insert(rng.randrange(len(tokens)), rng.choice(_STRAYS))
    return tokens


def mutate_bytes(data: bytes, rng: Random) -> bytes:
    changed = bytearray(data)
    for _ in range(rng.choice((1, 1, 2, 4))):
        at = rng.randrange(len(changed))
        match rng.choice(("bit", "bit", "bit", "byte", "byte", "field", "field", "cut")):
            case "bit":
                changed[at] ^= 1 << rng.randrange(8)
            case "byte":
                changed[at] = rng.randrange(256)
            case "field":
                size = rng.choice((2, 4, 8))
                at -= at % size
                value = rng.choice(_NUMBERS) % (1 << 8 * size)
                changed[at : at + size] = value.to_bytes(size, "little")
            case "cut":
                del changed[at + 1 : at + rng.choice((2, 16, len(changed)))]
    return bytes(changed)
