"""Probes for the forms that mean nothing alone: branches, barriers, mbarriers, fences and copies.

Each is a short program, and stands for the forms of its lines that begin with `*`.
A line that begins with `~` waits for no scoreboard. The results are the registers from R48 that it
names. A vote shows which lanes are together. P0 and P1 are random.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import Final

from gass.isa.instruction import INSTRUCTION_BYTES, Instr
from gass.isa.operands import physical
from tools.conformance.census import form_of
from tools.conformance.harness import INPUTS_AT, RESULTS, Probe, control_for, parse

_WHO: Final = "VOTE.ANY R49, PT, PT"
_ARMS: Final = "MOV R48, R8; @P1 BRA {met}; IADD3 R48, R48, R12, RZ; met:"
_AMONG_SOME: Final = (
    "VOTE.ANY R6, PT, P0; MOV R48, R9; MOV R49, RZ; BSSY B0, {end}; @!P0 BRA {out}; "
    f"{_ARMS}; SUBJECT; {_WHO}; out:; BSYNC B0; end:"
)
_NEIGHBOUR: Final = "LOP3.LUT R26, R22, 0x200, RZ, 0x3c, !PT"
"""The cell of the same lane in the next warp, or the one before."""
_SYNC: Final = "BAR.SYNC.DEFER_BLOCKING 0x0"
_ONE_THREAD: Final = "ISETP.{}.AND P3, PT, R0, 0x258, PT"
_PAUSE: Final = "NOP; NOP; NOP"
_THREADS: Final = 512
_GATE: Final = 0x2400
"""The block's mbarrier, beyond its threads' cells."""
_GATES: Final = ["[R28+URZ]", "[UR50]", f"[URZ+{_GATE:#x}]", f"[R28+UR50+{-_GATE:#x}]"]
# These give nothing. A probe shows only that they run, and leave memory and registers as they were.
_QUIET: Final = [
    *("NOP", "YIELD", "NANOSLEEP RZ", "NANOSLEEP 0x20", "NANOSLEEP R21", "ACQBULK", "CCTL.IVALL"),
    *("ERRBAR", "CGAERRBAR", "FENCE.VIEW.ASYNC.S", "FENCE.VIEW.ASYNC.G"),
    *(f"MEMBAR.{kind}.{scope}" for kind in ("ALL", "SC") for scope in ("CTA", "GPU", "SYS")),
]


def _flow() -> Iterator[str]:
    for branch in ("@P0 *BRA {over}", "*BRA P0, {over}", "*BRA !P0, {over}"):
        yield (
            f"MOV R48, R8; *BSSY B0, {{end}}; {branch}; MOV R48, R12; over:; *BSYNC B0; "
            f"end:; {_WHO}"
        )
    yield (
        "MOV R48, RZ; BSSY B0, {end}; BSSY B1, {inner}; @P0 *BREAK B1; @P0 BRA {out}; "
        f"BSYNC B1; inner:; VOTE.ANY R48, PT, PT; out:; BSYNC B0; end:; {_WHO}"
    )
    yield (
        "UMOV UR48, 0xffffffff; MOV R48, RZ; *BRA.DIV UR48, {whole}; MOV R48, 0x1; whole:; "
        "BSSY B0, {end}; @P0 BRA {out}; BRA.DIV UR48, {out}; MOV R48, 0x2; out:; BSYNC B0; end:"
    )
    yield "@P0 *EXIT; VOTE.ANY R48, PT, PT"
    yield f"{_ARMS}; *WARPSYNC.ALL; {_WHO}"
    for name in ("WARPSYNC", "WARPSYNC.EXCLUSIVE"):
        yield _AMONG_SOME.replace("SUBJECT", f"*{name} R6")
    yield (
        f"*LEPC R26, {{far}}; LEPC R28, {{near}}; near:; {_PAUSE}; far:; IADD3 R48, R26, -R28, RZ"
    )


def _barriers() -> Iterator[str]:
    for barrier in (_SYNC, f"{_SYNC}, 0x200"):
        yield f"STS [R22], R8; *{barrier}; {_NEIGHBOUR}; LDS R48, [R26]; {_SYNC}"
    for sign, every, some in (("", "NE", "EQ"), ("!", "EQ", "NE")):
        yield f"*BAR.RED.POPC.DEFER_BLOCKING 0x0, {sign}P0; *B2R.RESULT R48"
        for name, test in (("AND", every), ("OR", some)):  # true in some blocks only
            yield (
                f"{_ONE_THREAD.format(test)}; *BAR.RED.{name}.DEFER_BLOCKING 0x0, {sign}P3; "
                "*B2R.RESULT RZ, P4; SEL R48, RZ, 0x1, !P4"
            )
    for always in ("PT", "!PT"):
        yield f"*BAR.RED.POPC.DEFER_BLOCKING 0x0, {always}; B2R.RESULT R48"
        for name in ("AND", "OR"):
            yield (
                f"*BAR.RED.{name}.DEFER_BLOCKING 0x0, {always}; B2R.RESULT RZ, P4; "
                "SEL R48, RZ, 0x1, !P4"
            )


def _copies() -> Iterator[str]:
    source = f"LDC.64 R26, c[0x0][{INPUTS_AT:#x}]; IMAD.WIDE.U32 R26, R0, 0x10, R26"
    for size in ("", ".64", ".128", ".BYPASS.128"):
        for wanted in ("", ", P0", ", !P0"):
            yield (
                f"STS.128 [R22], R16; {source}; "
                f"*LDGSTS.E{size} [R22], desc[UR4][R26.64+0x10]{wanted}; "
                "*LDGDEPBAR; ~*DEPBAR.LE SB0, 0x0; ~LDS.128 R48, [R22]"
            )


def _with_gate(arrivals: int, *steps: str) -> str:
    """All threads take each step together, and then shift into R48 whether the phase is over."""
    start = (1 << 20) - arrivals
    look = (
        f"SYNCS.PHASECHK.TRANS64 P3, {_GATES[0]}, RZ; SEL R6, RZ, 0x1, !P3; LEA R48, R48, R6, 0x1"
    )
    lines = [
        f"UMOV UR48, {start << 1:#x}; UMOV UR49, {start << 11:#x}; UMOV UR50, {_GATE:#x}",
        f"MOV R28, {_GATE:#x}; MOV R29, 0x10; MOV R30, RZ; MOV R48, 0x1; FENCE.VIEW.ASYNC.S",
        "*SYNCS.EXCH.64 URZ, [UR50], UR48",
        *(f"{_SYNC}; {step}; {_SYNC}; {look}" for step in steps),
    ]
    return "; ".join([*lines, _SYNC, f"SYNCS.CCTL.IV {_GATES[0]}", _SYNC])


def _mbarriers() -> Iterator[str]:
    def arrive(kind: str, amount: str = "R29") -> str:
        return f"SYNCS.ARRIVE.TRANS64{kind} RZ, {_GATES[0]}, {amount}"

    once, done = arrive(".A1T0", "RZ"), arrive(".RED.A0TX")
    for gate, result in product(_GATES, ("RZ", "R26")):
        subject = f"*SYNCS.ARRIVE.TRANS64{{}} {result}, {gate}, {{}}".format
        yield _with_gate(2 * _THREADS, *[subject(".A1T0", "RZ")] * 2)
        yield _with_gate(32 * _THREADS, *[subject(".ART0", "R29")] * 2)
        yield _with_gate(_THREADS, subject("", "R29"), done)
        if result == "RZ":
            yield _with_gate(_THREADS, subject(".RED.A0TR", "R29"), once, done)
            yield _with_gate(_THREADS, arrive(""), subject(".RED.A0TX", "R29"))
    for gate, tries, parity in product(_GATES, ("", ".TRYWAIT"), ("RZ", "R30")):
        test = f"*SYNCS.PHASECHK.TRANS64{tries} P4, {gate}, {parity}; SEL R49, RZ, 0x1, !P4"
        yield _with_gate(_THREADS, once, test)
    for gate in _GATES:
        reused = f"*SYNCS.CCTL.IV {gate}; {_SYNC}; STS [R28], R29; {_SYNC}; LDS R49, [R28]; {_SYNC}"
        yield _with_gate(_THREADS, once).replace(f"SYNCS.CCTL.IV {_GATES[0]}; {_SYNC}", reused)


def _bulk_copies() -> Iterator[str]:
    """Each warp copies its 32 cells, between global and shared memory."""
    ends = (
        "LOP3.LUT R6, R22, 0xfffffe00, RZ, 0xc0, !PT; R2UR UR56, R6; UMOV UR58, 0x20; "
        "SHFL.IDX PT, R6, R24, 0x0, 0x1f; R2UR UR54, R6; "
        "SHFL.IDX PT, R6, R25, 0x0, 0x1f; R2UR UR55, R6; "
        "STG.E.128 desc[UR4][R24.64], R8; STS.128 [R22], R12; "
        "MEMBAR.ALL.GPU; FENCE.VIEW.ASYNC.S; FENCE.VIEW.ASYNC.G"
    )
    load = (
        f"SYNCS.ARRIVE.TRANS64 RZ, {_GATES[0]}, R29; UMOV UR57, {_GATE:#x}; "
        f"*UBLKCP.S.G [UR56], [UR54], UR58; again:; SYNCS.PHASECHK.TRANS64.TRYWAIT P4, {_GATES[0]}"
        ", RZ; @!P4 BRA {again}; LDS.128 R52, [R22]"
    )
    yield f"{ends}; {_with_gate(_THREADS, load)}"
    yield (
        f"{ends}; {_SYNC}; *UBLKCP.G.S [UR54], [UR56], UR58; *UTMACMDFLUSH; DEPBAR.LE SB0, 0x0; "
        "CCTL.IVALL; LDG.E.128 R48, desc[UR4][R24.64]"
    )


def _roles() -> Iterator[str]:
    elect = "ELECT P3, URZ, PT; VOTE.ANY R6, PT, P3; POPC R48, R6"
    yield f"*{elect}; BSSY B0, {{end}}; @P0 BRA {{out}}; {elect}; out:; BSYNC B0; end:"
    yield (
        f"MOV R48, R8; {_SYNC}; *USETMAXREG.DEALLOC.CTAPOOL 0x38; {_SYNC}; again:; "
        "*USETMAXREG.TRY_ALLOC.CTAPOOL UP3, 0x40; PLOP3.LUT P3, PT, PT, PT, UP3, 0x80, 0x0; "
        "@!P3 BRA {again}; MOV R61, R12"
    )
    for barrier in ("R26", "0x1"):  # the even warps let the odd ones go
        number = "MOV R26, 0x1"
        yield (
            f"STS [R22], R8; {number}; LOP3.LUT P3, RZ, R0, 0x20, RZ, 0xc0, !PT; MOV R48, RZ; "
            f"@P3 BRA {{odd}}; *BAR.ARV {barrier}, 0x200; BRA {{end}}; odd:; "
            f"*BAR.SYNC.DEFER_BLOCKING {barrier}, 0x200; {_NEIGHBOUR}; LDS R48, [R26]; "
            f"end:; {_SYNC}"
        )


def _windows() -> Iterator[str]:
    for read in ("*S2R R27, SR_SWINHI", "*S2UR UR48, SR_SWINHI; MOV R27, UR48"):
        yield f"STS [R22], R8; MOV R26, R22; {read}; LD.E R48, desc[UR4][R26.64]"
    for space in "GSL":
        yield (
            "S2R R27, SR_SWINHI; SEL R26, R22, R24, P0; SEL R27, R27, R25, P0; "
            f"*QSPC.E.{space} P3, RZ, [R26]; SEL R48, RZ, 0x1, !P3"
        )


def _clocks() -> Iterator[str]:
    """Time goes forwards."""
    for name in ("CS2R", "CS2R.32"):
        yield (
            f"*{name} R26, SR_CLOCKLO; {_PAUSE}; {name} R28, SR_CLOCKLO; {_PAUSE}; "
            "IADD3 R6, R28, -R26, RZ; ISETP.GT.AND P3, PT, R6, RZ, PT; SEL R48, RZ, 0x1, !P3"
        )


def _quiet() -> Iterator[str]:
    for text in _QUIET:
        yield (
            f"STG.E desc[UR4][R24.64], R8; STS [R22], R12; MOV R50, R16; *{text}; WARPSYNC.ALL; "
            "LDG.E.STRONG.GPU R48, desc[UR4][R24.64]; LDS R49, [R22]"
        )


def _probes(script: str) -> Iterator[Probe]:
    lines: list[str] = []
    labels = {}
    for line in script.split("; "):
        if line.endswith(":"):
            labels[line[:-1]] = hex(len(lines) * INSTRUCTION_BYTES)
        else:
            lines.append(line)
    code = [parse(re.sub("[*~]", "", line).format_map(labels)).copy() for line in lines]
    for line, instr in zip(lines, code):
        if line.startswith("~"):
            instr.control = control_for(instr, wait=0)
    written = {reg.index for instr in code for reg in instr.written() if reg.kind == "R"}
    outputs = [physical("R", index) for index in sorted(written) if index >= RESULTS["R"]]
    return (Probe(i, "int", code, outputs) for line, i in zip(lines, code) if "*" in line)


@cache
def _by_form() -> dict[str, Probe]:
    found: dict[str, Probe] = {}
    hopper = _mbarriers, _bulk_copies, _roles
    for family in (_flow, _barriers, _copies, *hopper, _windows, _clocks, _quiet):
        for probe in (probe for script in family() for probe in _probes(script)):
            found.setdefault(form_of(probe.subject), probe)
    return found


def probe_of(example: Instr) -> Probe | None:
    return _by_form().get(form_of(example))
