"""What a machine instruction does besides reading and writing its operands."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Final

from gass.isa.instruction import Instr

_GLOBAL: Final = frozenset({"global"})
_SHARED: Final = frozenset({"shared"})
_LOCAL: Final = frozenset({"local"})
_ALL: Final = _GLOBAL | _SHARED | _LOCAL
_VISIBLE: Final = _GLOBAL | _SHARED


@dataclass(frozen=True, slots=True)
class Effects:
    reads: frozenset[str] = frozenset()
    """The memory spaces that it may read. Constant banks never change, and don't count."""
    writes: frozenset[str] = frozenset()
    convergent: bool = False
    """It involves other lanes, so it stays under the same control flow, and in order."""
    whole_warp: bool = False
    """Every lane is there already, so none waits for another, and the order is free after all."""
    pinned: bool = False
    """Nothing with an effect moves across it."""

    @property
    def removable(self) -> bool:
        """Whether it can go when its results are unused."""
        return not (self.writes or self.convergent or self.pinned)


PURE: Final = Effects()
PINNED: Final = Effects(_ALL, _ALL, pinned=True)


def _rows(names: str, effects: Effects) -> dict[str, Effects]:
    return dict.fromkeys(names.split(), effects)


_TABLE: Final = {
    **_rows("LDG TEX TLD TLD4 TXD TXQ SULD", Effects(_GLOBAL)),
    "LDS": Effects(_SHARED),
    "LDL": Effects(_LOCAL),
    "LD": Effects(_ALL),
    **_rows("STG SUST", Effects(writes=_GLOBAL)),
    "STS": Effects(writes=_SHARED),
    "STL": Effects(writes=_LOCAL),
    "ST": Effects(writes=_ALL),
    **_rows("ATOMG REDG", Effects(_GLOBAL, _GLOBAL)),
    "ATOMS": Effects(_SHARED, _SHARED),
    **_rows("ATOM RED", Effects(_VISIBLE, _VISIBLE)),
    "LDGSTS": Effects(_GLOBAL, _SHARED),
    "LDSM": Effects(_SHARED, convergent=True, whole_warp=True),
    "STSM": Effects(writes=_SHARED, convergent=True, whole_warp=True),
    **_rows("MEMBAR ERRBAR CGAERRBAR CCTL FENCE LDGDEPBAR DEPBAR", Effects(_VISIBLE, _VISIBLE)),
    "ACQBULK": Effects(_ALL, _ALL, pinned=True),
    **_rows(
        "SYNCS ARRIVES UTMALDG UTMASTG UTMAREDG UTMAPF UTMACCTL UTMACMDFLUSH UBLKCP UBLKRED UBLKPF",
        Effects(_VISIBLE, _VISIBLE),
    ),
    **_rows("BAR WARPSYNC", Effects(_VISIBLE, _VISIBLE, convergent=True)),
    **_rows("SHFL VOTE VOTEU MATCH REDUX ELECT", Effects(convergent=True)),
    **_rows("HMMA IMMA BMMA QMMA DMMA MOVM", Effects(convergent=True, whole_warp=True)),
    "B2R": Effects(_VISIBLE, _VISIBLE, convergent=True),
    **_rows(
        "BSSY BSYNC BREAK BMOV ENDCOLLECTIVE WARPGROUP HGMMA IGMMA QGMMA BGMMA USETMAXREG",
        Effects(_ALL, _ALL, convergent=True, pinned=True),
    ),
    **_rows("BRA BRX CALL RET EXIT BPT YIELD NANOSLEEP NOP raw", PINNED),
    **_rows("jump branch exit fallthrough", PINNED),
}


def effects(instr: Instr) -> Effects:
    """The note `volatile` gives a read the weight of a write, and pins a clock read."""
    found = _TABLE.get(instr.op, PURE)
    if "volatile" in instr.notes:
        return Effects(found.reads, found.reads | found.writes) if found is not PURE else PINNED
    if instr.op == "LDG" and "CONSTANT" in instr.mods:
        return _READ_ONLY
    if instr.op == "LDC" and instr.read():
        return _READ_ONLY
    return found


# Not PURE: its address may be bad where it was not meant to run.
_READ_ONLY: Final = Effects(reads=frozenset({"read-only"}))
