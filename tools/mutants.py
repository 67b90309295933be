"""Seeded damage to the control codes of working code, chosen without the verifier's checks.

An *aimed* mutant follows a random path from an instruction to the first that depends on it, and
removes all that protects the pair. It is certainly broken. A *blind* mutant changes one field of
one instruction, and is often harmless, since ptxas leaves slack.

The verifier's `Program` serves here only as a decoder and a map of the branches.
"""

from dataclasses import dataclass, replace

from gass.isa.instruction import INSTRUCTION_BYTES, SCOREBOARDS

# Distances at which an H100 reads the old value of an integer or float result.
_TOO_CLOSE = {"operand": 3, "guard": 11}
_PLAIN = {
    "IADD3",
    "LOP3",
    "SHF",
    "MOV",
    "SEL",
    "FSEL",
    "LEA",
    "ISETP",
    "FSETP",
    "FADD",
    "FMUL",
    "FFMA",
}
_SLOW = {"LDG", "LDS", "LDL", "LDC", "LD", "MUFU", "SHFL", "S2R", "F2I", "I2F", "ATOMG"}
_PATH_LIMIT = 300


@dataclass
class Mutant:
    kind: str
    edits: dict
    """New control codes, by instruction index."""
    path: tuple = ()
    """If it is aimed, the instructions from the producer to its victim."""

    def words(self, program):
        """The changed instructions' bytes, by offset."""
        changed = {}
        for index, control in self.edits.items():
            instr, at = program.instrs[index].copy(), index * INSTRUCTION_BYTES
            instr.control = control
            changed[at] = program.codec.encode(instr, at).to_bytes(INSTRUCTION_BYTES, "little")
        return changed


def patched(code, words):
    code = bytearray(code)
    for at, word in words.items():
        code[at : at + len(word)] = word
    return bytes(code)


def _walk(program, start, rng, ends):
    """A random path from `start` to the first instruction that `ends` it, or None."""
    path = [start]
    while len(path) < _PATH_LIMIT and (following := program.successors(path[-1])):
        path.append(rng.choice(following))
        if ends(program.instrs[path[-1]]):
            return tuple(path)
    return None


def _to_first_touch(program, start, regs, rng):
    """A path to the next instruction that names one of `regs`, unless guards keep the two apart."""
    path = _walk(
        program, start, rng, lambda instr: not regs.isdisjoint(instr.read() + instr.written())
    )
    return path if path and program.instrs[start].guard is None else None


def shorter_stalls(program, start, rng):
    producer = program.instrs[start]
    results = set(producer.written())
    path = producer.op in _PLAIN and _to_first_touch(program, start, results, rng)
    if not path:
        return None
    consumer = program.instrs[path[-1]]
    guards = consumer.guard is not None and consumer.guard.regs[0] in results
    if not guards and (consumer.op not in _PLAIN or results.isdisjoint(consumer.read())):
        return None
    spare = _TOO_CLOSE["guard" if guards else "operand"] - len(path[:-1])
    if spare < 0:
        return None
    edits = {index: replace(program.controls[index], stall=1) for index in path[:-1]}
    edits[start].stall += rng.randint(0, min(spare, 10))
    return Mutant("predicate" if guards else "stall", edits, path)


def _without_waits(program, path):
    if any(program.instrs[index].op in ("DEPBAR", "BAR") for index in path):
        return None  # these wait whatever their control code says
    controls = program.controls
    return {index: replace(controls[index], wait=0) for index in path[1:] if controls[index].wait}


def dropped_wait(program, start, rng):
    results = set(program.instrs[start].written())
    path = program.instrs[start].op in _SLOW and _to_first_touch(program, start, results, rng)
    if path and results.intersection(program.instrs[path[-1]].read()):
        edits = _without_waits(program, path)
        return edits and Mutant("wait", edits, path)
    return None


def early_overwrite(program, start, rng):
    store = program.instrs[start]
    if store.opcode.access != "store" or store.guard is not None:
        return None
    sources = {reg for reg in store.read() if reg.kind == "R"}
    path = _walk(program, start, rng, lambda instr: not sources.isdisjoint(instr.written()))
    if path and program.instrs[path[-1]].op in _PLAIN:
        edits = _without_waits(program, path)
        return edits and Mutant("overwrite", edits, path)
    return None


def slotted(program, instr):
    """An instruction's single vector registers, by reuse slot."""
    pairs = zip(program.codec.slots(instr), (src.regs for src in instr.srcs))
    return {s: r[0] for s, r in pairs if s and len(r) == 1 and r[0].kind == "R" and not r[0].fixed}


def _with_reuse(control, slot):
    return replace(control, reuse=control.reuse | slot, yields=False, stall=min(control.stall, 11))


def stale_reuse(program, start, rng):
    """Keep a source that is rewritten before the next use of its slot, which names it again."""
    instr = program.instrs[start]
    if instr.op not in _PLAIN or not slotted(program, instr):
        return None
    slot, reg = rng.choice(list(slotted(program, instr).items()))
    path = _walk(program, start, rng, lambda other: slot in program.codec.slots(other))
    last = path and program.instrs[path[-1]]
    if not path or last.op not in _PLAIN or slotted(program, last).get(slot) is not reg:
        return None
    if any(reg in program.instrs[index].written() for index in path[:-1]):
        return Mutant("reuse", {start: _with_reuse(program.controls[start], slot)}, path)
    return None


AIMED = (shorter_stalls, dropped_wait, early_overwrite, stale_reuse)


def blind(program, index, rng):
    instr, control = program.instrs[index], program.controls[index]
    choices = [
        Mutant("blind wait", {index: replace(control, wait=control.wait ^ 1 << board)})
        for board in range(SCOREBOARDS)
        if control.wait >> board & 1
    ]
    if control.stall > 1 and program.units[index].reuses and not program.units[index].variable:
        stall = rng.choice((control.stall - 1, rng.randrange(1, control.stall)))
        choices.append(Mutant("blind stall", {index: replace(control, stall=stall)}))
    if instr.op in _PLAIN and 1 <= control.stall <= 11:
        slots = [slot for slot in slotted(program, instr) if not control.reuse & slot]
        if slots:
            choices.append(Mutant("blind reuse", {index: _with_reuse(control, rng.choice(slots))}))
    return rng.choice(choices) if choices else None


def mutants(program, makers, rng):
    """All that these makers can do to a kernel, once an instruction, in a random order."""
    made = [make(program, index, rng) for index in program.reachable() for make in makers]
    made = [mutant for mutant in made if mutant]
    rng.shuffle(made)
    return made
