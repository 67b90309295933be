"""What a listing promises about order, scope and caches, which no run in the simulator shows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final

from gass.cubin.image import Image
from gass.isa.codec import RAW, codec_for
from gass.isa.instruction import Instr

_SCOPES: Final = ("CTA", "GPU", "SYS")
_ATOMICS: Final = ("ATOM", "ATOMG", "ATOMS", "RED", "REDG")
_ACCESSES: Final = (
    *_ATOMICS,
    "SYNCS",
    "LD",
    "LDG",
    "LDS",
    "LDL",
    "ST",
    "STG",
    "STS",
    "STL",
)
# Operations that count for being there, each with those of its modifiers that do not matter.
_SIGNS: Final = {
    "BAR": ("DEFER_BLOCKING",),
    "LDGSTS": ("E", "ZFILL"),
    **dict.fromkeys(("PMTRIG", "PREEXIT", "ACQBULK", "BPT", "UTMACCTL", "UTMACMDFLUSH"), ()),
    **dict.fromkeys(("UTMALDG", "UTMASTG", "UBLKCP", "HGMMA", "IGMMA", "QGMMA"), ()),
}


def promises(image: Image, kernel: str) -> set[str]:
    """Each comes with all the weaker ones, so that stronger code has a larger set."""
    found, side = set(), "before"
    code = codec_for(image.target).decode_all(image.kernels[kernel].code)
    # A loop that stands for an atomic begins with a load, which may be on either side of a fence.
    pivots = _ATOMICS if any(instr.op in _ATOMICS for instr in code) else _ACCESSES
    for instr in code:
        found.update(f"{fence} {side}" for fence in _fences(instr))
        if instr.op in _ACCESSES:
            found.update(_coherence(instr))
            side = "after" if instr.op in pivots else side
        elif instr.op == RAW:
            found.add("an instruction that gass cannot decode")
        elif instr.op in _SIGNS:
            mods = (mod for mod in instr.mods if mod not in _SIGNS[instr.op])
            operand = f" {instr.srcs[0]}" if instr.op == "PMTRIG" else ""
            found.add(".".join((instr.op, *mods)) + operand)
    if not any("CONSTANT" in instr.mods for instr in code):
        found.add("no read-only cache")
    return found


def _scopes_within(instr: Instr) -> tuple[str, ...]:
    scope = instr.mods[-1] if instr.mods[-1] in _SCOPES else "CTA"  # or SM
    return _SCOPES[: _SCOPES.index(scope) + 1]


def _fences(instr: Instr) -> Iterator[str]:
    if instr.op == "MEMBAR":
        kinds = ("SC", "ALL") if "SC" in instr.mods else ("ALL",)
        yield from (f"MEMBAR.{kind}.{scope}" for kind in kinds for scope in _scopes_within(instr))
    elif instr.op in ("ERRBAR", "CGAERRBAR", "FENCE") or instr.name == "CCTL.IVALL":
        yield instr.name


def _coherence(instr: Instr) -> Iterator[str]:
    if "MMIO" in instr.mods:
        yield "MMIO"
    if "MMIO" in instr.mods or "STRONG" in instr.mods:
        yield from (f"STRONG.{scope}" for scope in _scopes_within(instr))
