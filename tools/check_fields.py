"""Hold the instruction table against nvdisasm.

    python -m tools.check_fields sm_90a [--rounds N] [OPERATION ...]

For each form and each way to supply its sources, this makes words that sweep every modifier over
all its spellings and every operand over its range, with random values in the rest. nvdisasm must
print each word as the codec does, and the codec must get the same word back from the instruction
and from its complete text.
"""

import argparse
import random
from itertools import zip_longest

from gass.errors import CompileError
from gass.isa.codec import RAW, codec_for
from gass.isa.fields import Misfit, Named, Register, Value
from gass.isa.form import read_mods
from gass.isa.instruction import INSTRUCTION_BYTES, Control
from gass.isa.layout import Layout, encode_control
from gass.isa.target import TARGETS
from tools.support.disassembler import disassemble


def field_bits(field, rng):
    """Legal bits for a field: often an edge of its range, and otherwise anything."""
    mask = field.mask
    places = [1 << at for at in range(mask.bit_length()) if mask >> at & 1] or [0]
    while True:
        anything = rng.getrandbits(128) & mask
        bits = rng.choice([0, mask, rng.choice(places), anything, anything])
        if isinstance(field, Named):
            return rng.choice(list(field.names.names))
        if isinstance(field, Value):
            signs = sum(1 << at for at in (field.neg, field.abs) if at is not None)
            bits &= ~(signs | field.select.mask)
            bits |= rng.getrandbits(128) & signs | rng.choice(list(field.select.names))
        try:
            operand = field.decode(bits)
            if isinstance(field, Register):
                field.check_alignment(operand.regs[0])
        except Misfit:
            continue
        return bits


def operand_bits(layout, rng):
    """Legal bits for all the operands together."""
    while True:
        word = 0
        for field in (layout.guard, *layout.fields):
            word = word & ~field.mask | field_bits(field, rng)  # the later of two tied fields wins
        try:
            layout.check_registers([decoder[word & mask] for mask, decoder in layout.decoders])
        except Misfit:
            continue
        return word


def sample_word(layout, rng):
    word = layout.fixed | operand_bits(layout, rng)
    scoreboards = {
        kind: rng.choice([None, rng.randrange(6)]) for kind in layout.form.scoreboards.split()
    }
    reuse = rng.getrandbits(3) & layout.reusable
    wait = rng.getrandbits(6) * layout.form.waits
    control = Control(rng.randint(1, 11), wait=wait, reuse=reuse, **scoreboards)
    return word | encode_control(control)


def sample_words(target, ops=(), rounds=1, seed=0):
    """For each variant of each form, enough words to use every spelling of every modifier."""
    rng = random.Random(seed)
    for form in codec_for(target).forms:
        if ops and form.op not in ops:
            continue
        choices = form.choices(target)
        for fixed, srcs in list(form.variants()) * rounds:
            shuffled = [rng.sample(list(one.names), len(one.names)) for one in choices]
            for picks in zip_longest(*shuffled, range(2)):
                bits = 0
                for pick, spellings in zip(picks, shuffled):
                    bits |= rng.choice(spellings) if pick is None else pick
                yield sample_word(Layout(form, read_mods(choices, bits), fixed | bits, srcs), rng)


def disagreement(codec, word, address, text):
    """What is wrong with the codec's view of a word that nvdisasm prints as `text`, or None."""
    instr = codec.decode(word, address)
    if instr.op == RAW:
        return "is not in the table"
    ours = codec.format(instr, address=address)
    if ours != text:
        return f"prints as {ours}"
    if codec.encode(instr, address) != word:
        return f"encodes as {codec.encode(instr, address):#034x}"
    complete = codec.format(instr, complete=True)
    try:
        parsed = codec.parse(complete)
        if codec.format(codec.parse(ours), address=address) != ours:
            return "changes when its text is parsed"
    except CompileError as error:
        return f"does not parse: {error}"
    if (parsed.control.reuse if parsed.control else 0) != instr.control.reuse:
        return f"loses reuse flags in {complete}"
    parsed.control = instr.control
    return None if codec.encode(parsed, address) == word else f"loses bits in {complete}"


def disagreements(target, words):
    codec, words = codec_for(target), list(words)
    for index, (word, text) in enumerate(zip(words, disassemble(words, target.name))):
        if wrong := disagreement(codec, word, index * INSTRUCTION_BYTES, text):
            yield f"{word:#034x} {text or 'ILLEGAL'}  {wrong}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("arch", choices=TARGETS)
    parser.add_argument("ops", nargs="*")
    parser.add_argument("--rounds", type=int, default=8)
    options = parser.parse_intermixed_args()
    chosen = TARGETS[options.arch]
    found = list(disagreements(chosen, sample_words(chosen, options.ops, options.rounds)))
    print(*found, f"{len(found)} disagreements", sep="\n")
    raise SystemExit(bool(found))
