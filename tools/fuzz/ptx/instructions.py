"""The register-to-register instructions that random PTX uses, and its registers' names."""

from __future__ import annotations

from typing import Final

_INTEGER: Final = "{.s,.u}{16,32,32,64}"
_BITS: Final = ".b{16,32,32,64}"
_ROUND: Final = "{.rn,.rn,.rz,.rm,.rp}"
_WHOLE: Final = "{.rni,.rzi,.rmi,.rpi}"
_FTZ, _SAT, _NAN = "{,,.ftz}", "{,,.sat}", "{,.NaN}"
_ORDER: Final = "{.eq,.ne,.lt,.le,.gt,.ge}"
_FLOAT_ORDER: Final = "{.eq,.ne,.lt,.le,.gt,.ge,.equ,.neu,.ltu,.leu,.gtu,.geu,.num,.nan}"
_JOINED: Final = "{,,,.and,.or,.xor}"
_ANY_INTEGER: Final = "{.s,.u}{8,16,32,32,64}"

# Patterns for `Generator.choose`. Float sums and products name a rounding, so that they never fuse.
FAMILIES: Final = {
    "plain": """
        {add,add,sub}.s32 add.s32 {and,or,xor,xor}.b32 mad.lo.s32 mul.lo.u32 {shl.b,shr.u,shr.s}32
        mov.b32 selp.b32 {min,max}{.s,.u}32 setp{.eq,.ne,.lt,.ge}{.s,.u}32""",
    "integer": f"""
        {{add,sub,min,max,mul.lo,mul.hi,mad.lo,mad.hi}}{_INTEGER} {{add,sub,sad}}{_INTEGER}
        {{mul,mad}}.wide{{.s,.u}}{{16,32}} {{add,sub,mad.hi}}.sat.s32 {{abs,neg}}.s{{16,32,64}}
        {{mul24,mad24}}{{.lo,.hi}}{{.s,.u}}32 {{div,rem}}{{.s,.u}}{{16,32,32,32,64}}
        {{and,or,xor,not,cnot,shl,selp,mov}}{_BITS} shr{_INTEGER} shf{{.l,.r}}{{.wrap,.clamp}}.b32
        {{popc,clz,brev,bfi}}.b{{32,64}} {{bfe,bfind,bfind.shiftamt}}{{.s,.u}}{{32,64}}
        {{szext.wrap.s,szext.clamp.s,szext.wrap.u,szext.clamp.u,bmsk.wrap.b,bmsk.clamp.b}}32
        prmt.b32{{,,,.f4e,.b4e,.rc8,.ecl,.ecr,.rc16}} lop3.b32 slct{_BITS}.s32
        {{dp4a,dp2a.lo,dp2a.hi}}{{.s,.u}}32{{.s,.u}}32 setp{_ORDER}{_JOINED}{_INTEGER}
        set{_ORDER}{_JOINED}{{.u32,.s32}}{_INTEGER} {{and,or,xor,not}}.pred
        cvt{_ANY_INTEGER}{_ANY_INTEGER} cvt{_ANY_INTEGER}{_ANY_INTEGER}
        cvt.sat.u{{8,16,32,64}}.s{{8,16,32,64}} cvt.sat{{.s,.u}}{{8,16}}{{.s,.u}}{{32,64}}
        cvt.sat.s32{{.u32,.s64,.u64}}""",
    "single": f"""
        {{add,sub,mul}}{_ROUND}{_FTZ}{_SAT}.f32 {{fma,fma,mad}}{_ROUND}{_FTZ}{_SAT}.f32
        {{add,mul,fma,div,rcp,sqrt}}{_ROUND}{_FTZ}.f32 {{abs,neg,min,max}}{_FTZ}.f32
        {{min,max}}{_FTZ}{_NAN}.f32@80 {{copysign,selp,mov}}.f32 slct{_FTZ}{{.f32,.b32}}.f32
        setp{_FLOAT_ORDER}{_JOINED}{_FTZ}.f32 set{_FLOAT_ORDER}{_JOINED}{_FTZ}{{.f32,.u32}}.f32
        testp{{.finite,.infinite,.number,.notanumber,.normal,.subnormal}}.f32
        cvt{_ROUND}{_FTZ}{_SAT}.f32{_ANY_INTEGER} cvt{_WHOLE}{_FTZ}{_SAT}{_ANY_INTEGER}.f32
        cvt{{,.rni,.rzi,.rmi,.rpi}}{_FTZ}{_SAT}.f32.f32""",
    "double": f"""
        {{add,sub,mul,fma}}{_ROUND}.f64 {{add,mul,fma,mad,add,mul,div,rcp,sqrt}}{_ROUND}.f64
        {{abs,neg,min,max,copysign,selp,mov}}.f64 setp{_FLOAT_ORDER}{_JOINED}.f64
        testp{{.finite,.infinite,.number,.notanumber,.normal,.subnormal}}.f64
        cvt{_ROUND}{_SAT}.f64{_ANY_INTEGER} cvt{_WHOLE}{_SAT}{_ANY_INTEGER}.f64
        cvt{{,.rni,.rzi,.rmi,.rpi}}{_SAT}.f64.f64 cvt{_ROUND}{_FTZ}{_SAT}.f32.f64
        cvt{_FTZ}{_SAT}.f64.f32""",
    "half": f"""
        {{add,sub,mul,fma}}.rn{_FTZ}{_SAT}.f16{{,x2}} {{abs,neg}}{_FTZ}.f16{{,x2}}
        fma.rn{_FTZ}.relu.f16{{,x2}}@80 {{min,max}}{_FTZ}{_NAN}.f16{{,x2}}@80
        fma.rn{{,.relu}}.bf16{{,x2}}@80 {{abs,neg,min,max,min.NaN,max.NaN}}.bf16{{,x2}}@80
        {{add,sub,mul}}.rn.bf16{{,x2}}@90 setp{_FLOAT_ORDER}{_JOINED}{_FTZ}.f16
        cvt{_ROUND}{_SAT}.f16{{.f32,.f32,.f64,.s32,.u16}} cvt{_SAT}{{.f32,.f64}}.f16
        cvt{_WHOLE}{{.f16,.s16,.u32,.s32}}.f16
        cvt{{.rn,.rz}}{{,.relu}}{{.f16,.bf16}}{{,x2}}.f32@80 cvt.f32.bf16@80""",
}

PREFIXES: Final = {"b16": "s", "b32": "r", "b64": "d", "pred": "p", "f32": "f", "f64": "g"}
PREFIXES.update(f16="h", bf16="k", f16x2="hh", bf16x2="kk")
"""A variable's name is "%", then "u" if it is computed from uniform values, this, and a number."""


def kind_of(type_: str) -> str:
    """The key of `PREFIXES` for the variables that hold this type."""
    return type_ if type_ in PREFIXES else f"b{max(16, int(type_[1:]))}"
