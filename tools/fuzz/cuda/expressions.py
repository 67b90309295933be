"""The expressions of random CUDA C++.

A type is a letter, and in a pattern, "$" and that letter stand for an expression of the type.
"""

from __future__ import annotations

from typing import Final

from tools.fuzz.types import DOUBLE, FLOAT, I8, I16, I32, I64

TYPES: Final = {
    "u": ("u32", I32),
    "w": ("u64", I64),
    "f": ("float", FLOAT),
    "g": ("double", DOUBLE),
    "s": ("short", I16),
    "z": ("u8", I8),
    "b": ("bool", I8),
}
"""Each one's name, and what its values are drawn as."""

_ROUND: Final = "{rn,rz,ru,rd}"
_ORDER: Final = "{<,<=,>,>=,==,!=}"


def _floating(t: str, suffix: str) -> str:
    """The idioms of both precisions. Nothing here shows the bits of a NaN."""
    name, x = TYPES[t][0], f"${t}"
    low, high = f"{{0.,0.,-1.}}{suffix}", f"{{1.,1.,6.}}{suffix}"
    return f"""
        {x} {{+,-,*}} {x}; {x} {{+,-,*,*,/}} {x}; {x} {{*,/}} {{2,4,3}}; -{x}; $b ? {x} : {x}
        {{fabs,floor,ceil,trunc,rint,round,sqrt}}{suffix}({x}); f{{min,max,dim}}{suffix}({x}, {x})
        fmin{suffix}(fmax{suffix}({x}, {low}), {high}); fmax{suffix}({x}, {low})
        fmax{suffix}(fmin{suffix}({x}, {high}), {low}); clamp({x}, {low}, {high})
        fma{suffix}({x}, {x}, {x}); copysign{suffix}({x}, tidy({x})); lerp({x}, {x}, {x})
        ({name})({{int,u32}})$u; ({name})({{i64,u64}})$w"""


_PLAIN: Final = """
    $u {+,+,-,*,^,&,|} $u; $u * {3,5,9} + $u; $u {<<,>>} {1,2,5}; $b ? $u : $u; {min,max}($u, $u)"""
# By family and type. Semicolons and line ends separate patterns.
PATTERNS: Final = {
    "plain": {"u": _PLAIN, "b": f"$u {_ORDER} $u; (int)$u {_ORDER} (int)$u; $u & {{1,2,6}}"},
    "integer": {
        "u": f"""{_PLAIN}
            $u {{<<,>>}} ($u & 31); (int)$u >> ($u & 31); $u {{/,%}} {{3,7,8,10,($u | 1)}}; ~$u; -$u
            (int)$u {{/,%}} {{3,-4,100,(int)($u >> 9 | 1)}}; {{__popc,__clz,__ffs,__brev}}($u)
            {{__umulhi,__mulhi,__mul24,__umul24,__hadd,__urhadd}}($u, $u); rotate($u, $u)
            {{__byte_perm,__funnelshift_l,__funnelshift_rc,__sad,__usad,__dp4a}}($u, $u, $u)
            clamp<int>($u, {{0,-128}}, {{127,255}}); {{min,max}}((int)$u, (int)$u)
            $u >> {{3,8,16}} & {{1,15,255}}; $w >> {{0,13,32}}; __{{popc,clz,ffs}}ll($w); $s; $z; $b
            descend($u, $u & 3); turn(Pair($u, $w), $u).sum(); Pair($u, $w).sum()
            abs((int)$u >> 1)""",
        "w": """
            $w {+,-,*,^,&,|} $w; $w {<<,>>} ($u & 63); (i64)$w >> ($u & 63); $w {/,%} {10,($w | 1)}
            (u64)$u * $u + $w; (i64)(int)$u * (int)$u; __{u,}mul64hi($w, $w); (int)$u; $u
            (u64)$u << 32 | $u; {min,max}($w, $w); $b ? $w : $w; ((u128)$w * $w + $w) >> {17,64}
            rotate($w, $u)""",
        "s": "$u; $s {+,-,*} $s; $s >> {1,9}; $s / 3; clamp<int>($u, -32768, 32767)",
        "z": "$u; $z {+,^} $z; ($z + $z + 1) / 2; min($z + $z, 255)",
        "b": f"""$u {_ORDER} $u; (i64)$w {_ORDER} (i64)$w; $w {_ORDER} $w; $s {_ORDER} $s; !$b
            $b {{&&,||,!=}} $b; $u - {{5,48}} < 10""",
    },
    "floating": {
        "f": f"""{_floating("f", "f")}
            __f{{add,sub,mul,div}}_{_ROUND}($f, $f); __fmaf_{_ROUND}($f, $f, $f); __saturatef($f)
            __f{{rcp,sqrt}}_{_ROUND}($f); __double2float_{_ROUND}($g); $g; __uint_as_float($u)
            __{{int,uint}}2float_{_ROUND}($u)""",
        "g": f"""{_floating("g", "")}
            __d{{add,mul}}_{_ROUND}($g, $g); __fma_{_ROUND}($g, $g, $g); $f
            __{{ll,ull}}2double_{_ROUND}($w); __longlong_as_double($w)""",
        "u": f"""$u + $u; __float2{{int,uint}}_{_ROUND}($f); __double2{{int,uint}}_{_ROUND}($g)
            __float_as_uint(tidy($f)); __double2{{hi,lo}}int(tidy($g))
            (int)fminf(fabsf($f), 255)""",
        "w": f"$w + $w; __float2{{ll,ull}}_{_ROUND}($f); __double2{{ll,ull}}_{_ROUND}($g)",
        "b": f"$f {_ORDER} $f; $g {_ORDER} $g; !($f < $f); is{{nan,inf,finite}}(${{f,g}})",
    },
}
