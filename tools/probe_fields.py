"""Derive the fields of instruction words by flipping their bits under nvdisasm.

    python -m tools.probe_fields sm_90 0x000fe200000000000000000302007221 ...

Each seed should be a word that ptxas wrote. For each, this prints the bits that move each operand,
every value of each modifier field, and the set bits that the text does not show.
"""

import re
import sys
from itertools import groupby

from tools.support.disassembler import disassemble

BITS = range(16, 105)  # between the guard and the control code
LONGEST_FIELD = 6
ILLEGAL = "!"
VALUE = re.compile(r"0x\w+|(?<![\w.])\d[\d.e+-]*|(?<=[RPB])(\d+|Z|T)\b")


def tokens(text, address):
    """The mnemonic's parts and the operands of a line, with any branch target made relative."""
    if text is None:
        return None
    name, _, rest = re.sub(r"^@\S+ ", "", text).partition(" ")
    if re.match(r"BRA|BSSY|CALL.REL|RET.REL|LEPC|WARPSYNC.COLL", name):
        rest = re.sub(r"-?0x\w+$", lambda found: hex(int(found[0], 16) - address), rest)
    return name.split("."), rest.split(", ")


def read(groups, arch):
    """The tokens of each word in each group, from one run of nvdisasm."""
    texts = enumerate(disassemble([word for group in groups for word in group], arch))
    return [[tokens(text, 16 * at) for _, (at, text) in zip(group, texts)] for group in groups]


def modifiers_changed(seed, other):
    return set(seed[0]) ^ set(other[0]) if other else {ILLEGAL}


def modifier_fields(seed, flips, pairs):
    """Runs of bits that change the mnemonic. Neighbours belong together if their effects clash."""
    fields = []
    for bit in BITS:
        mine = modifiers_changed(seed, flips[bit])
        if not mine:
            continue
        if fields and fields[-1][-1] == bit - 1 and len(fields[-1]) < LONGEST_FIELD:
            below = modifiers_changed(seed, flips[bit - 1])
            if mine & below or modifiers_changed(seed, pairs[bit - 1]) != mine | below:
                fields[-1].append(bit)
                continue
        fields.append([bit])
    return fields


def span(bits):
    return f"{bits[0]}-{bits[-1]}" if len(bits) > 1 else str(bits[0])


def operand_changes(word, seed, flips):
    def effect(bit):
        if modifiers_changed(seed, flips[bit]):
            return None
        old, new = seed[1], flips[bit][1]
        if old == new:
            return "hidden" if word >> bit & 1 else None
        at = next((i for i, (a, b) in enumerate(zip(old, new)) if a != b), min(len(old), len(new)))
        shape = VALUE.sub("#", "".join(new[at : at + 1]))
        return f"{'+' * (len(new) > len(old))}{at}:{re.sub(r'SR.*', 'SR', shape)}"

    return [f"{span(list(bits))}={what}" for what, bits in groupby(BITS, effect) if what]


def spelled(word, field, readings):
    """Each value of a modifier field, as the parts that the other values lack."""
    legal = [reading for reading in readings if reading]
    common = set.intersection(*(set(reading[0]) for reading in legal))
    names = [
        ".".join(part for part in reading[0] if part not in common) or "-" if reading else ILLEGAL
        for reading in readings
    ]
    names[word >> field[0] & (len(names) - 1)] += "*"
    return f"{span(field)}({re.sub(r'INVALID[0-9]*|[?]{3}[0-9]*', '?', ' '.join(names))})"


def probe(words, arch):
    flipped = [[w, *(w ^ 1 << b for b in BITS), *(w ^ 3 << b for b in BITS)] for w in words]
    found = []
    for word, (seed, *rest) in zip(words, read(flipped, arch)):
        flips, pairs = dict(zip(BITS, rest)), dict(zip(BITS, rest[len(BITS) :]))
        if seed:
            found.append((word, seed, flips, modifier_fields(seed, flips, pairs)))
    sweeps = [
        [
            word & ~((1 << len(field)) - 1 << field[0]) | v << field[0]
            for v in range(1 << len(field))
        ]
        for word, _, _, fields in found
        for field in fields
    ]
    readings = iter(read(sweeps, arch))
    for word, seed, flips, fields in found:
        heading = f"{word & 0xFFF:03x} {'.'.join(seed[0])} {', '.join(seed[1])}"
        modifiers = [spelled(word, field, next(readings)) for field in fields]
        yield heading, " ".join(modifiers + operand_changes(word, seed, flips))


if __name__ == "__main__":
    for heading, fields in probe([int(word, 16) for word in sys.argv[2:]], sys.argv[1]):
        print(f"{heading}\n    {fields}")
