"""PTX's loads, stores, atomics, fences and address conversions."""

from __future__ import annotations

from typing import Final

from gass.errors import CompileError
from gass.frontend.emitter import address_type, constant
from gass.frontend.ptx.use import Use, meaning
from gass.ir.generic import bit_width, is_integer, type_of
from gass.isa.operands import Operand

SPACES: Final = {
    **{name: name for name in ("global", "shared", "local", "param")},
    **{"const": "constant", "shared::cta": "shared", "param::entry": "param"},
    "param::func": "param",
}
_SCOPES: Final = {"cta": "cta", "cluster": "gpu", "gpu": "gpu", "sys": "sys"}
_ORDERINGS: Final = ("relaxed", "acquire", "release", "acq_rel")
# Programs rely on these three to bypass L1. The other cache operators are only hints.
_CACHE_OPERATORS: Final = {
    **{"cg": "relaxed.gpu", "cv": "volatile", "wt": "volatile"},
    **dict.fromkeys(["ca", "cs", "lu", "wb", "weak"], ""),
}


def space_of(use: Use) -> str:
    return SPACES.get(use.choice(SPACES, ""), "generic")


def lanes_of(use: Use) -> int:
    return int(use.choice(("v2", "v4", "v8"), "v1")[1:])


def _ordering(use: Use, space: str) -> str:
    use.ignore("L1::", "L2::")
    if order := use.choice(_ORDERINGS, ""):
        mods = f"{order}.{_SCOPES[use.choice(_SCOPES)]}"
        mods = "volatile" if use.flag("mmio") else mods
    else:
        mods = use.flag("volatile") or _CACHE_OPERATORS[use.choice(_CACHE_OPERATORS, "weak")]
    return mods if space in ("generic", "global", "shared") else ""


def _aligned(use: Use, lanes: int = 1) -> dict[str, int | str]:
    use.require(use.kind != "i1")
    return {"align": lanes * bit_width(use.kind) // 8}


@meaning("ld", "ldu", sources=(1, 2), pure=False)
def _load(use: Use) -> list[Operand]:
    address, space = use.address(0, space_of(use))
    lanes, mods = lanes_of(use), _ordering(use, space)
    if (use.flag("nc") or use.opcode == "ldu") and space == "global":
        mods = "invariant"
    return use.e.emit(f"load.{space}.{mods}", [use.kind] * lanes, [address], _aligned(use, lanes))


@meaning("st", sources=(2, 3), writes=False)
def _store(use: Use) -> None:
    address, space = use.address(0, space_of(use))
    data = use.vector(1)
    use.require(len(data) == lanes_of(use) and space not in ("param", "constant"))
    name = f"store.{space}.{_ordering(use, space)}"
    use.e.emit(name, (), [address, *data], _aligned(use, len(data)))


_ATOMICS: Final = ("add", "and", "or", "xor", "inc", "dec", "min", "max", "exch", "cas")


@meaning("atom", sources=(2, 4), pure=False)
@meaning("red", sources=(2, 3), writes=False)
def _atomic(use: Use) -> list[Operand]:
    e, kind, name = use.e, use.kind, use.choice(_ATOMICS)
    address, space = use.address(0, space_of(use))
    order = f"{use.choice(_ORDERINGS, 'relaxed')}.{_SCOPES[use.choice(_SCOPES, 'gpu')]}"
    use.ignore("L2::", "noftz")
    if name == "cas":
        sources = [address, use.source(1), use.source(2)]
        return e.emit(f"cas.{space}.{order}", [kind], sources, _aligned(use))
    if name == "exch":
        name = "xchg"
    elif not is_integer(kind):
        use.require(name in ("add", "min", "max"))
        name = f"f{name}"
    elif name in ("min", "max"):
        name = use.sign + name
    data, lanes = use.vector(1), lanes_of(use)
    use.require(len(data) == lanes)
    if paired := kind in ("f16", "bf16") and lanes > 1:
        data = e.regroup(data, [f"{kind}x2"])
    kinds, notes = [*map(type_of, data)], _aligned(use, lanes)
    old = e.emit(f"atomic.{space}.{name}.{order}", kinds, [address, *data], notes)
    return e.regroup(old, [kind]) if paired else old


@meaning("membar", sources=0, writes=False)
def _memory_barrier(use: Use) -> None:
    level = use.choice(("cta", "gl", "sys"))
    use.e.effect(f"fence.seq_cst.{'gpu' if level == 'gl' else level}")


@meaning("fence", sources=0, writes=False)
def _fence(use: Use) -> None:
    use.require(not use.flag("proxy"))
    order = "seq_cst" if use.choice(("sc", *_ORDERINGS[1:]), "") == "sc" else "acq_rel"
    use.e.effect(f"fence.{order}.{_SCOPES[use.choice(_SCOPES)]}")


@meaning("prefetch", "prefetchu", "applypriority", "discard", sources=(1, 2), writes=False)
def _cache_hint(use: Use) -> None:
    use.ignore("")


@meaning("createpolicy", sources=(0, 3))
def _cache_policy(use: Use) -> Operand:
    """Accesses ignore their policies, so any value will do."""
    use.ignore("")
    return constant(0, "i64")


@meaning("cvta", sources=1)
def _convert_address(use: Use) -> Operand:
    space = SPACES[use.choice(SPACES)]
    source, to = ("generic", space) if use.flag("to") else (space, "generic")
    return use.e.cast_address(use.source(0, address_type(source)), source, to)


@meaning("isspacep", sources=1)
def _is_in_space(use: Use) -> Operand:
    return use.e.make(f"in_space.{SPACES[use.choice(SPACES)]}", "i1", use.source(0, "i64"))


@meaning("tex", "tld4", "suld", "sust", "sured", sources=(0, 8), writes=False)
def _texture(use: Use) -> None:
    raise CompileError(f"textures and surfaces are not supported ('{use.name}')")
