"""Probes for the forms that mean nothing alone: branches, barriers, fences and copies.

Each is a short program without a loop, and stands for the forms of its lines that begin with `*`.
A line that begins with `~` waits for no scoreboard. The results are the registers from R48 that it
names. A vote shows which lanes are together. P0 and P1 are random.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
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
    for family in (_flow, _barriers, _copies, _windows, _clocks, _quiet):
        for probe in (probe for script in family() for probe in _probes(script)):
            found.setdefault(form_of(probe.subject), probe)
    return found


def probe_of(example: Instr) -> Probe | None:
    return _by_form().get(form_of(example))
