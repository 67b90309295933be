"""PTX's loads, stores, atomics and address conversions."""

from __future__ import annotations

from typing import Final

from gass.frontend.emitter import address_type, aligned_to, constant
from gass.frontend.ptx.use import Use, lowers
from gass.ir.generic import bit_width, is_integer, type_of
from gass.isa.attributes import Notes
from gass.isa.operands import Operand

SHARED: Final = ("shared", "shared::cta", "shared::cluster")
"""A cluster is one block, since whatever could reach another is refused."""
SPACES: Final = {
    **{"global": "global", "local": "local", "const": "constant"},
    **dict.fromkeys(SHARED, "shared"),
    **dict.fromkeys(("param", "param::entry", "param::func"), "param"),
}
SCOPES: Final = {"cta": "cta", "cluster": "gpu", "gpu": "gpu", "sys": "sys"}
_ORDERINGS: Final = ("relaxed", "acquire", "release", "acq_rel")
# Programs rely on these to reach the cache that they name. The other operators are only hints.
_CACHE_OPERATORS: Final = {
    **dict.fromkeys(("ca", "wb"), "relaxed.cta"),
    "cg": "relaxed.gpu",
    **dict.fromkeys(("cv", "wt"), "volatile"),
}


def space_of(use: Use) -> str:
    return SPACES.get(use.choice(SPACES, ""), "generic")


def lanes_of(use: Use) -> int:
    return int(use.choice(("v2", "v4", "v8"), "v1")[1:])


def _ordering(use: Use, space: str) -> str:
    """Memory that no other thread can write needs none."""
    order = use.choice((*_ORDERINGS, "volatile", "weak"), "weak")
    if order == "weak":
        mods = _CACHE_OPERATORS.get(use.choice(_CACHE_OPERATORS, ""), "")
    elif order == "volatile":
        mods = order
    else:
        mods = f"{order}.{SCOPES[use.choice(SCOPES)]}"
    if mods == "relaxed.sys" and use.flag("mmio"):
        mods = "volatile.mmio"
    return mods if space in ("generic", "global", "shared") else ""


def _aligned(use: Use, lanes: int = 1) -> Notes:
    use.require(use.kind != "i1")
    return aligned_to(lanes * bit_width(use.kind) // 8)


@lowers("ld", "ldu", sources=(1, 2), pure=False)
def _load(use: Use) -> list[Operand]:
    address, space = use.address(0, space_of(use))
    lanes, mods = lanes_of(use), _ordering(use, space)
    if use.flag("nc") and space == "global":
        mods = "invariant"
    return use.e.emit(f"load.{space}.{mods}", [use.kind] * lanes, [address], _aligned(use, lanes))


@lowers("st", sources=(2, 3), writes=False)
def _store(use: Use) -> None:
    address, space = use.address(0, space_of(use))
    data = use.vector(1)
    use.require(len(data) == lanes_of(use) and space not in ("param", "constant"))
    name = f"store.{space}.{_ordering(use, space)}"
    use.e.emit(name, (), [address, *data], _aligned(use, len(data)))


_ATOMICS: Final = ("add", "and", "or", "xor", "inc", "dec", "min", "max", "exch", "cas")


@lowers("atom", sources=(2, 4), pure=False, implied="noftz")
@lowers("red", sources=(2, 3), writes=False, implied="noftz")
def _atomic(use: Use) -> list[Operand]:
    e, kind, name = use.e, use.kind, use.choice(_ATOMICS)
    address, space = use.address(0, space_of(use))
    order = f"{use.choice(_ORDERINGS, 'relaxed')}.{SCOPES[use.choice(SCOPES, 'gpu')]}"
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


@lowers("prefetch", "prefetchu", "applypriority", "discard", sources=(1, 2), writes=False)
def _cache_hint(use: Use) -> None:
    """Nothing depends on what a cache holds."""


@lowers("createpolicy", sources=(0, 3))
def _cache_policy(use: Use) -> Operand:
    """Accesses ignore their policies, so any value will do."""
    return constant(0, "i64")


@lowers("cvta", sources=1, implied="u64")
def _convert_address(use: Use) -> Operand:
    space = SPACES[use.choice(SPACES)]
    source, to = ("generic", space) if use.flag("to") else (space, "generic")
    return use.e.cast_address(use.source(0, address_type(source)), source, to)


@lowers("isspacep", sources=1)
def _is_in_space(use: Use) -> Operand:
    return use.e.make(f"in_space.{SPACES[use.choice(SPACES)]}", "i1", use.source(0, "i64"))
