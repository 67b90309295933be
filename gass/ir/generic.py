"""The generic operations: one meaning each, whichever front end asked for it.

Values are scalars; readers take vectors and aggregates apart. A type is `i1`, `iN` for any N,
`f16`, `bf16`, `f32`, `f64`, or a packed pair, `f16x2` or `bf16x2`. An address is an i64 in the
generic and global spaces, and an i32 in the shared, local, constant and param spaces. A source is a
plain `Reg`, an `Imm` with a type, or a `Symbol`; only a phi or a copy may have `UNDEF`.

Selection takes *legal* IR: only the operations marked legal here, with no integer type other than
i1, i32 and i64. On i1, only `and`, `or`, `xor`, `select`, `zext`, `sext`, `copy` and `phi` are
legal.

Modifiers:

    nsw nuw         add, sub, mul, shl, trunc: no signed, or no unsigned, overflow
    disjoint        or: no bit is set in both
    nneg            zext: the source is not negative
    rn rz rm rp     rounding, where it is not the default: rz for float to integer, else rn
    ftz, sat        flush subnormals (`FlushingFormat`), but no f16 in fcvt; clamp to [0, 1]
    oob             fma on halves: zero if a factor is the NaN that pads a tensor copy
    contract        fadd, fsub, fmul: may fuse with another that has it

A memory operation's first modifier is its space: global, shared, local, constant, param or generic.
Further ones:

    u8 s8 u16 s16                               a narrow access to or from an i32
    volatile, and with it mmio                  as in PTX
    relaxed acquire release acq_rel seq_cst     with one of the scopes cta, gpu and sys. Only
                                                `relaxed` is legal: fences stand for the others
    invariant                                   load: nothing writes there while the kernel runs

A modifier that no rule honours is an error, unless it is a hint: see `passes.analysis.honoured`.

Alignments, objects and source locations are attributes: see `gass.isa.attributes`.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Final, Literal

from gass.isa.operands import Operand

Effect = Literal["pure", "reads", "writes", "convergent"]
"""`convergent` involves other lanes: it stays under the same control flow, and in order."""


@dataclass(frozen=True, slots=True)
class Operation:
    signature: str
    """Results = sources. T and U stand for any one type each, A for an address, ... for more."""
    effect: Effect = "pure"
    legal: bool = True
    commutes: bool = False
    """Whether the first two sources may be swapped."""


_UNARY = Operation("T = T")
_BINARY = Operation("T = T T")
_COMMUTATIVE = Operation("T = T T", commutes=True)
_CONVERSION = Operation("U = T")
_SHIFT = Operation("T = T i32")
_EXPANDED_UNARY = Operation("T = T", legal=False)
_EXPANDED_BINARY = Operation("T = T T", legal=False)

OPERATIONS: Final[dict[str, Operation]] = {
    # Integers. Arithmetic wraps.
    **dict.fromkeys(["add", "mul", "and", "or", "xor"], _COMMUTATIVE),
    **dict.fromkeys(["smin", "smax", "umin", "umax"], _COMMUTATIVE),
    **dict.fromkeys(["smulhi", "umulhi"], _COMMUTATIVE),  # the high half of the full product
    "sub": _BINARY,
    "addc": Operation("i32 i1 = i32 i32 i1"),  # with a carry in and a carry out
    **dict.fromkeys(["sdiv", "udiv", "srem", "urem"], _EXPANDED_BINARY),  # never trap
    # The amount is unsigned. At the type's width or more, every bit is shifted out.
    **dict.fromkeys(["shl", "lshr", "ashr"], _SHIFT),
    # Funnel shifts of (high, low), by the amount modulo the width. Legal on i32.
    **dict.fromkeys(["fshl", "fshr"], Operation("T = T T i32")),
    # Legal on i32. clz of 0 is the width.
    **dict.fromkeys(["abs", "popc", "clz", "brev"], _UNARY),
    **dict.fromkeys(["ctz", "bswap"], _EXPANDED_UNARY),
    "prmt": Operation("i32 = i32 i32 i32"),  # PTX's prmt, default mode: a, b, selector
    "dot4": Operation("i32 = i32 i32 i32"),  # PTX's dp4a. dot4.s.u: a's bytes signed, b's not
    "icmp": Operation("i1 = T T"),  # .eq .ne .slt .sle .sgt .sge .ult .ule .ugt .uge
    "select": Operation("T = i1 T T"),
    **dict.fromkeys(["zext", "sext", "trunc"], _CONVERSION),
    # Between types of one width. Legal too: i32 to and from f16 and bf16, in the low half. The
    # high half is ignored one way, and undefined the other.
    "bitcast": _CONVERSION,
    # Low part first. Legal: an i64 or f64 from two i32, a packed pair from its two halves.
    "pack": Operation("U = T ..."),
    "unpack": Operation("T ... = U"),
    # Floats, as IEEE 754 defines them. fneg, fabs and copysign only touch the sign bit.
    **dict.fromkeys(["fadd", "fmul"], _COMMUTATIVE),
    "fsub": _BINARY,
    "fma": Operation("T = T T T", commutes=True),
    **dict.fromkeys(["fneg", "fabs"], _UNARY),
    **dict.fromkeys(["fdiv", "frem", "copysign"], _EXPANDED_BINARY),
    "fsqrt": _EXPANDED_UNARY,
    # A NaN loses to a number, and -0 is below +0. Not legal on f64.
    **dict.fromkeys(["fmin", "fmax"], _COMMUTATIVE),
    # A NaN wins. Legal where those are, on a target with an instruction for it.
    **dict.fromkeys(["fminimum", "fmaximum"], _COMMUTATIVE),
    "fround": _UNARY,  # to a whole number, in the rounding mode
    "fcmp": Operation("i1 = T T"),  # .oeq .one .olt .ole .ogt .oge .ord, and .ueq to .uno
    "fcvt": _CONVERSION,  # float to float; to the same type, it only applies ftz and sat
    **dict.fromkeys(["fptosi", "fptoui"], _CONVERSION),  # saturating; NaN as the hardware has it
    **dict.fromkeys(["sitofp", "uitofp"], _CONVERSION),
    # A pair of .e4m3 or .e5m2 in the low 16 bits, on a target that converts them. Narrowing takes
    # the high one first, rounds to nearest, saturates, and clears the other bits.
    "to_fp8": Operation("i32 = f32 f32"),
    "from_fp8": Operation("f16x2 = i32"),
    # The hardware's estimates, which flush subnormals. On f32: .rcp .rsq .sqrt .ex2 .lg2 .tanh,
    # and .sin and .cos of turns, not radians. On the i32 high word of an f64: .rcp64h .rsq64h.
    "mufu": _UNARY,
    # Memory. Several values make one vector access, lowest address first. A legal access is 1, 2,
    # 4, 8 or 16 bytes (at most 8 in the constant and param spaces), naturally aligned, and has
    # one i32 if narrow, else values of 32 or 64 bits.
    "load": Operation("T ... = A", "reads"),
    "store": Operation("= A T ...", "writes"),
    # Gives the old value. After the space: .add .and .or .xor .xchg .smin .smax .umin .umax .inc
    # .dec .fadd, and the ones that only a `cas` loop can do.
    # Several values are a vector, atomic element by element; or in a legal exchange, an i128's
    # halves. With the note `awaited`, a fence will wait for it, even if its result is unused.
    "atomic": Operation("T ... = A T ...", "writes"),
    "cas": Operation("T ... = A T T ...", "writes"),  # expected, replacement
    "fence": Operation("=", "writes"),  # .acquire .release .acq_rel or .seq_cst, and a scope
    "to_generic": Operation("i64 = A"),  # these three name a space
    "from_generic": Operation("A = i64"),
    "in_space": Operation("i1 = i64"),
    # Threads. `sreg` names one of PTX's special registers: sreg.tid.x, sreg.laneid.
    "sreg": Operation("T ="),
    "clock": Operation("T =", "writes"),  # cycles; with .global, nanoseconds
    "sleep": Operation("= i32", "writes"),
    "griddepcontrol_wait": Operation("=", "writes"),  # PTX's griddepcontrol.wait
    "griddepcontrol_launch": Operation("=", "writes"),  # and griddepcontrol.launch_dependents
    "event": Operation("= i32", "writes"),  # PTX's pmevent.mask, of a constant
    # Barrier number, thread count (0: the whole block). .sync or .arrive. A last modifier
    # .aligned promises that all the lanes of a warp reach the very same instruction.
    "barrier": Operation("= i32 i32", "convergent"),
    "barrier_reduce": Operation("T = i32 i32 i1", "convergent"),  # .popc (i32), .and, .or (i1)
    # The last source of these is the mask of lanes that take part.
    "warpsync": Operation("= i32", "convergent"),
    # Value (32 bits), lane, PTX's clamp. .idx .up .down .bfly; also gives "the lane was in range".
    "shfl": Operation("T i1 = T i32 i32 i32", "convergent"),
    "vote": Operation("T = i1 i32", "convergent"),  # .all .any .uni (i1), .ballot (i32)
    "match": Operation("i32 = T i32", "convergent"),  # .any; .all gives the mask, or 0
    "redux": Operation("i32 = i32 i32", "convergent"),  # .add .and .or .xor .smin to .umax
    "activemask": Operation("i32 =", "convergent"),
    "elect": Operation("i32 i1 =", "convergent"),  # among the whole warp: the leader; "it is I"
    # PTX's setmaxnreg, to a constant count. A claim tells whether it was granted.
    "setmaxnreg_dec": Operation("= i32", "convergent"),
    "setmaxnreg_inc": Operation("i1 = i32", "convergent"),
    # Matrices, as the words that each lane holds: see `gass.ir.fragments`. All lanes take part.
    # A, B, then C. mma.m16n8k16.f32.f16.f16 names the sum's type, A's and B's; then .sat, a
    # rounding, or for single bits .and or .xor.
    "mma": Operation("i32 ... = i32 ...", "convergent"),
    # PTX's ldmatrix, stmatrix and movmatrix, in shared memory. The first two may be .trans.
    "ldmatrix": Operation("i32 ... = i32", "convergent"),
    "stmatrix": Operation("= i32 i32 ...", "convergent"),
    "movmatrix": Operation("i32 = i32", "convergent"),
    # Address, and stride in elements. After the space comes the `Fragment`; then .rows if its tiles
    # go row by row, and .trans if its columns, not its rows, are contiguous in memory.
    "load_fragment": Operation("i32 ... = A i32", "convergent", legal=False),
    "store_fragment": Operation("= A i32 i32 ...", "convergent", legal=False),
    # Work in the background goes in groups: a commit closes one, and a wait leaves so many running.
    # Shared address, global address, size, and how much of that to read: the rest becomes zeros.
    "copy_async": Operation("= i32 i64 i32 i32", "writes"),  # .ca or .cg; .prefetch64 to 256
    "async_commit_group": Operation("=", "writes"),
    "async_wait_group": Operation("= i32", "writes"),  # .stored: their writes can then be read
    # The hardware's mbarriers, by shared address. An arrival gives the state from before it. Its
    # amount is of arrivals (.count), or of bytes that are expected with one arrival (.expect) or
    # with none (.bytes), or that have come (.done). Then .drop, and .exact for each lane's state.
    "mbarrier_init": Operation("= i32 i32", "writes"),
    "mbarrier_inval": Operation("= i32", "writes"),
    "mbarrier_arrive": Operation("i64 = i32 i32", "writes"),
    # Whether the phase differs from the top bit of the word. With .try, it may first wait a while.
    "mbarrier_test": Operation("i1 = i32 i32", "writes"),
    # A .load or a .store. A global address or a tensor map's generic one, the shared address, for a
    # load its mbarrier, and then the size or the coordinates. Stores go in groups, as copies do.
    "copy_bulk": Operation("= i64 i32 i32 ...", "writes"),
    "copy_tensor": Operation("= i64 i32 i32 ...", "writes"),
    "bulk_commit_group": Operation("=", "writes"),
    "tensor_map": Operation("= i64", "writes"),  # fetches one early; .refetch forgets an old copy
    "fence_async": Operation("=", "writes"),  # PTX's fence.proxy.async: .shared, .global or both
    # Whether to add C, B's descriptor, A's descriptor or its words, then C. Named like `mma`, with
    # any of .sat .nega .negb .transa .transb. Only another wgmma may use a result before the wait.
    "wgmma": Operation("i32 ... = i1 i64 ...", "convergent"),
    **dict.fromkeys(["wgmma_fence", "wgmma_commit"], Operation("=", "convergent")),
    "wgmma_wait": Operation("= i32", "convergent"),
    # Control. The rest are in `gass.ir.function`.
    "copy": _UNARY,
    # One of the driver's functions, then its arguments. With .noreturn, a trap follows.
    "call": Operation("... = i64 ...", "writes"),
    "switch": Operation("= T ...", "writes", legal=False),  # default, then constant, block, ...
    "trap": Operation("=", "writes"),  # a terminator
}

_FLOAT_BITS: Final = {"f16": 16, "bf16": 16, "f32": 32, "f64": 64, "f16x2": 32, "bf16x2": 32}


@cache
def bit_width(type_: str) -> int:
    return _FLOAT_BITS.get(type_) or int(type_[1:])


def is_integer(type_: str) -> bool:
    return type_[0] == "i"


def type_of(operand: Operand) -> str:
    """The type of a generic `Reg`, `Imm` or `Symbol`."""
    return operand.kind  # type: ignore[attr-defined, no-any-return]


def signed(value: int, bits: int) -> int:
    """Raw bits, read as two's complement."""
    return value - (1 << bits) if value >> (bits - 1) else value
