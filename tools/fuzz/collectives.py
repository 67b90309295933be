"""What threads do together: the text for the GPU, and a plain statement of what it gives.

Each takes up to three words from every thread, and gives each one word. In the text, MASK is the
lanes that take part. An evaluator gets its group's operands by thread number within the group,
which is a warp or a block, and says what each receives.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial, reduce
from itertools import product
from typing import Final

from tools.fuzz.asynchronous import on_gate, retire, set_up, wait

Group = dict[int, list[int]]
Evaluator = Callable[[Group], Iterable[int]]
"""Gives the results in the group's order."""


@dataclass(frozen=True)
class Collective:
    code: str
    evaluate: Evaluator
    needs: str = "lanes"
    """Who must be there: any known "lanes", or the whole "warp", "block" or "warpgroup"."""
    since: int = 75
    asynchronous: bool = False
    """Whether it belongs to the theme of that name."""


def _signed(value: int, bits: int = 32) -> int:
    return (value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def _for_all(summary: Callable[[Group], int]) -> Evaluator:
    return lambda group: [summary(group)] * len(group)


def _firsts(group: Group) -> list[int]:
    return [operands[0] for operands in group.values()]


def _ballot(group: Group) -> int:
    return sum((operands[0] & 1) << lane for lane, operands in group.items())


def _odd(group: Group) -> list[int]:
    return [value & 1 for value in _firsts(group)]


def _fold(combine: Callable[[int, int], int], group: Group) -> int:
    return reduce(combine, _firsts(group))


def _match(key: Callable[[list[int]], object], group: Group) -> list[int]:
    lanes: dict[object, int] = {}
    for lane, operands in group.items():
        lanes[key(operands)] = lanes.get(key(operands), 0) | 1 << lane
    return [lanes[key(operands)] for operands in group.values()]


def _match_all(group: Group) -> int:
    return sum(1 << lane for lane in group) * (len({v >> 31 for v in _firsts(group)}) == 1)


def _shuffle(mode: str, width: int, group: Group) -> Iterable[int]:
    """The value, plus one if its lane was in range."""
    for lane, (own, step, _) in group.items():
        first, step = lane // width * width, step % 32
        source = {
            "idx": first + step % width,
            "up": lane - step,
            "down": lane + step,
            "bfly": lane ^ step,
        }[mode]
        inside = source >= first if mode == "up" else source < first + width
        yield group[source][0] + 1 if inside else own


def _from_partner(group: Group) -> list[int]:
    return [group[partner % len(group)][0] for _, partner, _ in group.values()]


def _tally(combine: Callable[[int, int], int], group: Group) -> list[int]:
    cells = {thread: operands[2] for thread, operands in group.items()}
    for value, cell, _ in group.values():
        cells[cell % 4] = combine(cells[cell % 4], value)
    return [cells[thread % 4] for thread in group]


def _transposed(group: Group) -> Iterable[int]:
    """Lane 4r + c holds the halves at columns 2c and 2c + 1 of row r."""

    def element(row: int, column: int) -> int:
        return group[4 * row + column // 2][0] >> 16 * (column % 2) & 0xFFFF

    for lane in group:
        row, column = lane // 4, 2 * (lane % 4)
        yield element(column, row) | element(column + 1, row) << 16


def _product(group: Group) -> Iterable[int]:
    """Lane 4r + c holds four bytes of A's row r and of B's column r, and sums 2c and 2c + 1."""
    rows, columns = (
        [
            [_signed(group[4 * line + k // 4][side] >> 8 * (k % 4), 8) for k in range(16)]
            for line in range(8)
        ]
        for side in (0, 1)
    )
    for lane, operands in group.items():
        left, right = (
            sum(map(operator.mul, rows[lane // 4], columns[2 * (lane % 4) + at])) for at in (0, 1)
        )
        yield 3 * (left + operands[2]) + right + 5


def _warpgroup_product(steps: int, group: Group) -> Iterable[int]:
    """Each warp has 16 rows of A, in its registers a, c, c and a. B's 8 columns are the b of 64
    threads: 16 bytes of each column, and then the other 16. Each step takes the next 64."""

    def line(words: Iterable[int]) -> list[int]:
        return [_signed(word >> shift, 8) for word in words for shift in (0, 8, 16, 24)]

    for thread, (a, _, c) in group.items():
        quad = [group[thread // 4 * 4 + at] for at in range(4)]
        rows = [line(own[side] for side in sides for own in quad) for sides in ((0, 2), (2, 0))]
        sums = [c, 5, a, 0]
        for step, at in product(range(steps), range(4)):
            first = 64 * step + 4 * (2 * (thread % 4) + at % 2)
            column = line(group[first + half + k][1] for half in (0, 32) for k in range(4))
            sums[at] += sum(map(operator.mul, rows[at // 2], column))
        yield reduce(lambda total, term: 3 * total + term, sums)


def _wgmma(steps: int) -> str:
    """Spelled as Triton spells it: the sums pass through each statement, and through the wait."""
    four = "{i32, i32, i32, i32}"
    lines = [
        "%1 = getelementptr i32, ptr addrspace(3) @tile, i32 %tid",
        "store i32 %b, ptr addrspace(3) %1; call void @llvm.nvvm.fence.proxy.async()",
        f"{_BARRIER}; %2 = ptrtoint ptr addrspace(3) @tile to i64; %3 = lshr i64 %2, 4",
        f"%4 = and i64 %3, 16383; %5 = or i64 %4, {8 << 16 | 16 << 32}",
        "call void @llvm.nvvm.wgmma.fence.sync.aligned()",
    ]
    sums = "i32 %c, i32 5, i32 %a, i32 0"
    for step in range(steps + 1):
        name = f"%.{step}"
        if step < steps:
            lines.append(f"{name}.b = add i64 %5, {16 * step}")
            code = "mma_async.sync.aligned.m64n8k32.s32.s8.s8 {$0,$1,$2,$3}, {$8,$9,$10,$11}, $12,1"
            kinds, more = ",r,r,r,r,l", f", i32 %a, i32 %c, i32 %c, i32 %a, i64 {name}.b"
        else:
            lines.append("call void @llvm.nvvm.wgmma.commit_group.sync.aligned()")
            code, kinds, more = "wait_group.sync.aligned 0", "", ""
        asm = f'asm sideeffect "wgmma.{code};", "=r,=r,=r,=r,0,1,2,3{kinds}"'
        lines.append(f"{name} = call {four} {asm}({sums}{more})")
        lines += [f"{name}.{at} = extractvalue {four} {name}, {at}" for at in range(4)]
        sums = ", ".join(f"i32 {name}.{at}" for at in range(4))
    total = f"{name}.0"
    for at in (1, 2, 3):
        lines.append(f"%6{at} = mul i32 {total}, 3; %7{at} = add i32 %6{at}, {name}.{at}")
        total = f"%7{at}"
    return "; ".join([*lines, _BARRIER, f"={total}"])


_COMBINE: Final[dict[str, Callable[[int, int], int]]] = {
    **{"add": operator.add, "and": operator.and_, "or": operator.or_, "xor": operator.xor},
    **{
        "umin": min,
        "umax": max,
        "min": partial(min, key=_signed),
        "max": partial(max, key=_signed),
    },
}
_VERDICTS: Final[dict[str, Callable[[Group], int]]] = {
    "all": lambda group: all(_odd(group)),
    "any": lambda group: any(_odd(group)),
    "uni": lambda group: len(set(_odd(group))) == 1,
}
_BIT: Final = "%1 = trunc i32 %a to i1; "
_BARRIER: Final = "call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)"
_WARP_BARRIER: Final = "call void @llvm.nvvm.bar.warp.sync(i32 -1)"
_SLOT: Final = "getelementptr i32, ptr addrspace(3) @slots, i32"
_MINE: Final = f"%1 = {_SLOT} %tid; "
_ROWS: Final = (
    f"%2 = and i32 %tid, 32; %3 = shl i32 %lane, 2; %4 = and i32 %3, 28; %5 = or i32 %2, %4; "
    f"%6 = {_SLOT} %5; "
)
_ELECT: Final = (
    "%20 = call {i32, i1} @llvm.nvvm.elect.sync(i32 -1); %21 = extractvalue {i32, i1} %20, 1; "
)
_GATE: Final = "@gates"


def _only(test: str, name: str, code: str) -> str:
    branch = f"br i1 {test}, label %.{name}, label %.{name}_on"
    return f"{branch}; .{name}:; {code}; br label %.{name}_on; .{name}_on:"


def _arrival(amount: int, name: str = "arrive") -> str:
    return "%22 = " + on_gate(name, _GATE, f"i32 {amount}", "i64")


def _through_mbarrier(count: int, arrival: str, waiting: str) -> Collective:
    """The block exchanges words, with only an mbarrier between the stores and the loads."""
    lines = [
        "%7 = icmp eq i32 %tid, 0",
        *(_only("%7", "up", set_up(_GATE, count)), _BARRIER),
        *(_MINE + "store i32 %a, ptr addrspace(3) %1; %2 = and i32 %b, 63", arrival, waiting),
        *(f"%5 = {_SLOT} %2; %6 = load i32, ptr addrspace(3) %5", _BARRIER),
        *(_only("%7", "down", retire(_GATE)), "=%6"),
    ]
    return Collective("; ".join(lines), _from_partner, "block", 90, asynchronous=True)


_BY_PARITY: Final = wait("try.wait.parity", _GATE, "i32 0")
_BYTES_DONE: Final = on_gate("complete.tx", _GATE, "i32 8")
_ASYNCHRONOUS: Final = [
    _through_mbarrier(64, _arrival(1), _BY_PARITY),
    _through_mbarrier(64, _arrival(1), wait("test.wait", _GATE, "i64 %22")),
    _through_mbarrier(192, _arrival(3), wait("try.wait", _GATE, "i64 %22")),
    _through_mbarrier(64, f"{_arrival(8, 'arrive.expect.tx')}; {_BYTES_DONE}", _BY_PARITY),
    _through_mbarrier(
        2, f"{_WARP_BARRIER}; {_ELECT}{_only('%21', 'one', _arrival(1))}", _BY_PARITY
    ),
    Collective(  # PTX doesn't say who is elected, only that one is, and that all know who
        _ELECT + "%1 = extractvalue {i32, i1} %20, 0; %2 = shl i32 1, %1; "
        "%3 = call i32 @llvm.nvvm.vote.ballot.sync(i32 -1, i1 %21); %4 = sub i32 %3, %2; "
        "add i32 %4, %a",
        _firsts,
        "warp",
        90,
        asynchronous=True,
    ),
]

COLLECTIVES: Final = [
    Collective(_BIT + "call i32 @llvm.nvvm.vote.ballot.sync(i32 MASK, i1 %1)", _for_all(_ballot)),
    *(
        Collective(
            _BIT + f"%2 = call i1 @llvm.nvvm.vote.{name}.sync(i32 MASK, i1 %1); zext i1 %2 to i32",
            _for_all(verdict),
        )
        for name, verdict in _VERDICTS.items()
    ),
    Collective(
        "%1 = and i32 %a, 3; call i32 @llvm.nvvm.match.any.sync.i32(i32 MASK, i32 %1)",
        partial(_match, lambda operands: operands[0] & 3),
    ),
    Collective(
        "%1 = sext i32 %a to i64; %2 = and i64 %1, 4294967297; "
        "call i32 @llvm.nvvm.match.any.sync.i64(i32 MASK, i64 %2)",
        partial(_match, lambda operands: operands[0] & 0x80000001),
    ),
    Collective(
        "%1 = lshr i32 %a, 31; %2 = call {i32, i1} @llvm.nvvm.match.all.sync.i32p(i32 MASK, i32 %1)"
        "; extractvalue {i32, i1} %2, 0",
        _for_all(_match_all),
    ),
    Collective(
        "%1 = call i32 @llvm.cttz(i32 MASK, i1 false); "
        "call i32 @llvm.nvvm.shfl.sync.idx.i32(i32 MASK, i32 %a, i32 %1, i32 31)",
        _for_all(lambda group: group[min(group)][0]),
    ),
    *(
        Collective(
            f"call i32 @llvm.nvvm.redux.sync.{name}(i32 %a, i32 MASK)",
            _for_all(partial(_fold, combine)),
            since=80,
        )
        for name, combine in _COMBINE.items()
    ),
    *(
        Collective(
            f"%1 = and i32 %b, 31; %2 = call {{i32, i1}} @llvm.nvvm.shfl.sync.{mode}.i32p(i32 -1, "
            f"i32 %a, i32 %1, i32 {(32 - width) << 8 | (mode != 'up') * 31}); "
            "%3 = extractvalue {i32, i1} %2, 0; %4 = extractvalue {i32, i1} %2, 1; "
            "%5 = zext i1 %4 to i32; add i32 %3, %5",
            partial(_shuffle, mode, width),
            "warp",
        )
        for mode in ("idx", "up", "down", "bfly")
        for width in (8, 32)
    ),
    *(
        Collective(
            _MINE + f"store i32 %a, ptr addrspace(3) %1; {barrier}; %2 = and i32 %b, {last}; "
            f"%3 = and i32 %tid, {~last}; %4 = or i32 %2, %3; %5 = {_SLOT} %4; "
            f"%6 = load i32, ptr addrspace(3) %5; {barrier}; =%6",
            _from_partner,
            needs,
        )
        for barrier, last, needs in [(_BARRIER, 63, "block"), (_WARP_BARRIER, 31, "warp")] * 3
    ),
    *(
        Collective(
            _MINE + f"store i32 %c, ptr addrspace(3) %1; {_BARRIER}; "
            f"%2 = and i32 %b, 3; %3 = {_SLOT} %2; "
            f"%4 = atomicrmw {name} ptr addrspace(3) %3, i32 %a monotonic; {_BARRIER}; "
            f"%5 = and i32 %tid, 3; %6 = {_SLOT} %5; %7 = load i32, ptr addrspace(3) %6; "
            f"{_BARRIER}; =%7",
            partial(_tally, _COMBINE[name]),
            "block",
        )
        for name in ("add", "xor", "max", "umin")
    ),
    Collective(
        _BIT + "call i32 @llvm.nvvm.barrier.cta.red.popc.aligned.all(i32 0, i1 %1)",
        _for_all(lambda group: sum(_odd(group))),
        "block",
    ),
    *(
        Collective(
            _BIT + f"%2 = call i1 @llvm.nvvm.barrier.cta.red.{name}.aligned.all(i32 0, i1 %1); "
            "zext i1 %2 to i32",
            _for_all(_VERDICTS[verdict]),
            "block",
        )
        for name, verdict in (("and", "all"), ("or", "any"))
    ),
    Collective(
        'call i32 asm sideeffect "movmatrix.sync.aligned.m8n8.trans.b16 $0, $1;", "=r,r"(i32 %a)',
        _transposed,
        "warp",
    ),
    Collective(
        _MINE + _ROWS + f"store i32 %a, ptr addrspace(3) %1; {_WARP_BARRIER}; %7 = call i32 "
        "@llvm.nvvm.ldmatrix.sync.aligned.m8n8.x1.trans.b16(ptr addrspace(3) %6); "
        f"{_WARP_BARRIER}; =%7",
        _transposed,
        "warp",
    ),
    Collective(
        _MINE + _ROWS + "call void @llvm.nvvm.stmatrix.sync.aligned.m8n8.x1.trans.b16"
        f"(ptr addrspace(3) %6, i32 %a); {_WARP_BARRIER}; %7 = load i32, ptr addrspace(3) %1; "
        f"{_WARP_BARRIER}; =%7",
        _transposed,
        "warp",
        since=90,
    ),
    Collective(
        "%1 = call {i32, i32} @llvm.nvvm.mma.m8n8k16.row.col.s8(i32 %a, i32 %b, i32 %c, i32 5); "
        "%2 = extractvalue {i32, i32} %1, 0; %3 = extractvalue {i32, i32} %1, 1; "
        "%4 = mul i32 %2, 3; add i32 %4, %3",
        _product,
        "warp",
    ),
    *(
        Collective(_wgmma(steps), partial(_warpgroup_product, steps), "warpgroup", since=90)
        for steps in (1, 2)
    ),
    *_ASYNCHRONOUS,
]
BALLOT: Final = 0
