"""Chooses between libdevice and the hardware's approximations. All text here is masked."""

from __future__ import annotations

import re
from typing import Final

from gass.frontend.llvm.masking import Mask
from gass.frontend.llvm.metadata import module_flags

_LIBRARY_MATHS: Final = "a?sin|a?cos|a?tan|atan2|sinh|cosh|tanh|exp|exp2|exp10|log|log2|log10|pow"
_APPROXIMATED: Final = frozenset({"sin", "cos", "tanh", "exp", "log", "log2"})
_TYPES: Final = {"f16": "half", "bf16": "bfloat", "f32": "float", "f64": "double"}

_CALL: Final = r" call (?P<flags>[^@\n]*)"
_INTRINSIC_CALL = re.compile(
    rf"{_CALL}@llvm\.(?P<name>{_LIBRARY_MATHS})\.(?:v(?P<lanes>\d+))?(?P<kind>b?f16|f32|f64)\("
)
_SQRT_CALL = re.compile(rf"{_CALL}@__nv_sqrtf\(")


def _may_approximate(call: re.Match[str]) -> bool:
    return not {"afn", "fast"}.isdisjoint(call["flags"].split())


def with_approximate_roots(code: str, mask: Mask) -> str:
    """libdevice's `sqrtf` is exact, so a call that asks for less goes to the hardware instead."""
    if "@__nv_sqrtf(" not in code:
        return code
    flags = module_flags(code, mask)
    callee = f"@llvm.nvvm.sqrt.approx{'.ftz' * (flags.get('nvvm-reflect-ftz', '0') != '0')}.f"

    def call(match: re.Match[str]) -> str:
        wanted = _may_approximate(match) or flags.get("nvvm-reflect-prec-sqrt") == "0"
        return f" call {match['flags']}{callee}(" if wanted else match[0]

    return _SQRT_CALL.sub(call, code)  # an intrinsic needs no declaration


def with_library_calls(code: str) -> str:
    """Send LLVM's maths intrinsics to libdevice, unless the hardware's approximation will do."""
    added: dict[str, str] = {}

    def call(match: re.Match[str]) -> str:
        name, kind, lanes = match["name"], match["kind"], int(match["lanes"] or 0)
        # libdevice's own exp2f is the hardware's.
        approximate = name == "exp2" or (name in _APPROXIMATED and _may_approximate(match))
        if approximate and kind != "f64":
            return match[0]
        wide = "double" if kind == "f64" else "float"
        callee, count = f"@__nv_{name}{'f' * (wide == 'float')}", 1 + (name in ("pow", "atan2"))
        added[callee] = f"declare {wide} {callee}({', '.join([wide] * count)})\n"
        if lanes or _TYPES[kind] != wide:
            scalar, callee = callee, f"@gass.{name}.v{lanes}{kind}"
            added[callee] = _lane_by_lane(callee, scalar, count, lanes, _TYPES[kind], wide)
        return f" call {match['flags']}{callee}("

    rewritten = _INTRINSIC_CALL.sub(call, code)
    return rewritten + "".join(text for callee, text in added.items() if f"{callee}(" not in code)


def _lane_by_lane(name: str, scalar: str, count: int, lanes: int, lane: str, wide: str) -> str:
    """A function that applies `scalar`, which works on `wide`, to narrower floats or to vectors."""

    def vector(element: str) -> str:
        return f"<{lanes or 1} x {element}>"

    type_, arguments = vector(lane) if lanes else lane, [f"%x{n}" for n in range(count)]
    widen, narrow = ("bitcast", "bitcast") if lane == wide else ("fpext", "fptrunc")
    lines, result = [], "poison"
    for x in arguments:
        lines.append(f"{x}.v = bitcast {type_} {x} to {vector(lane)}")
        lines.append(f"{x}.w = {widen} {vector(lane)} {x}.v to {vector(wide)}")
    for at in range(lanes or 1):
        lines += [f"{x}.{at} = extractelement {vector(wide)} {x}.w, i32 {at}" for x in arguments]
        operands = ", ".join(f"{wide} {x}.{at}" for x in arguments)
        lines.append(f"%y.{at} = call {wide} {scalar}({operands})")
        lines.append(f"%r.{at} = insertelement {vector(wide)} {result}, {wide} %y.{at}, i32 {at}")
        result = f"%r.{at}"
    lines.append(f"%r.v = {narrow} {vector(wide)} {result} to {vector(lane)}")
    lines += [f"%r = bitcast {vector(lane)} %r.v to {type_}", f"ret {type_} %r"]
    parameters = ", ".join(f"{type_} {x}" for x in arguments)
    body = "".join(f"  {line}\n" for line in lines)
    return f"define internal {type_} {name}({parameters}) alwaysinline {{\n{body}}}\n"
