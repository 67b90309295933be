"""The least distances between dependent instructions, in cycles of stall.

Nothing in the hardware guards a fixed-latency result: an instruction that comes too soon reads the
old value. Each table belongs to one register file. A row is the kind of the earlier instruction,
and a column that of the later one. The column `*` is every kind not named, and a pair that no table
covers needs one cycle. The kinds, which `units` gives to each unit, are:

    alu, fma, wide      integer logic; multiply-add; IMAD.WIDE and .HI, as a reader of factors
    lo, hi              the words of IMAD.WIDE's result or addend
    half, hset, hwide   half precision: arithmetic, comparison, conversion to float
    mma0, mma1, mma2    matrix products, from the shortest to the longest
    step16, step32      one step of sm_75's HMMA.884, by the type of its result
    dsum                DMMA, as a reader of its accumulator
    xu, memory          variable latency: without an address, and with one
    r2p                 a predicate that R2P writes: an `alu` too, unless a later row names it
    guard               a predicate that is read as the guard, whatever the instruction

The others are named after their operations. The figures are those that Mesa's NAK compiler
publishes, corrected by the least distances in ptxas's code (tools/mine_latencies.py) and by
what an sm_90 GPU does (tools/conformance).
"""

from __future__ import annotations

from typing import Final, NamedTuple

Tables = dict[str, dict[str, dict[str, int]]]
"""Distances by register file, earlier kind and later kind."""

_GROUPS: Final = {
    "alu": "alu,r2p",
    "ARITH": "alu,r2p,vote,fma,wide,lo,hi,half,hset,hwide,cs2r",
    "EARLY": "umov,uldc,voteu,vote",  # what writes a uniform register at once; `vote` is ELECT
    "STEP": "step16,step32",
    "TENSOR": "mma0,mma1,mma2,dmma,dsum,wgmma",
}


class Distances(NamedTuple):
    read_after_write: Tables
    write_after_write: Tables
    guarded_write_after_write: Tables
    """Applies instead when the later write has a guard."""
    write_after_read: Tables


def _kinds(heading: str) -> list[str]:
    return [kind for name in heading.split(",") for kind in _GROUPS.get(name, name).split(",")]


def _table(text: str) -> dict[str, dict[str, int]]:
    columns, *rows = (line.split() for line in text.strip().splitlines())
    return {
        earlier: {
            later: int(cell)
            for column, cell in zip(columns, cells, strict=True)
            for later in _kinds(column)
        }
        for heading, *cells in rows
        for earlier in _kinds(heading)
    }


def _changed(tables: Tables, **changes: str) -> Tables:
    """`tables`, with the cells that `changes` gives for each register file replaced."""
    result = {file: dict(rows) for file, rows in tables.items()}
    for file, text in changes.items():
        for earlier, row in _table(text).items():
            result[file][earlier] = result[file].get(earlier, {}) | row
    return result


def _new_rows(tables: Tables, rows: Tables) -> Tables:
    return {file: table | rows.get(file, {}) for file, table in tables.items()}


_RAW_80: Final = {
    "R": _table("""
                alu,vote fma,lo wide hi half hset hwide fp64 TENSOR xu,r2ur,branch  *
        alu,vote    4       5     5   3   5    5     5    6     7          4        5
        fma         5       4     4   2   5    5     5    6     7          4        5
        lo          3       2     4   2   3    3     3    6     7          4        5
        hi          5       4     6   2   5    5     5    6     7          4        5
        half        5       5     5   3   4    5     5    6     7          4        5
        hset        5       5     5   3   5    4     5    6     7          4        5
        hwide       5       5     5   3   5    5     5    6     7          4        5
        cs2r        6       6     6   4   6    6     6    6     7          4        5
        fp64       10      10    10   8  10   10    10    6    11          6        7
        mma0       13      13    13  11  13   13    13   13    14         11       12
        mma1       16      16    16  14  16   16    16   16    16         14       15
        mma2       24      24    24  22  24   24    24   24    24         22       23
        dmma       25      25    25  23  25   25    25   25    26         23       24
        wgmma       5       5     5   5   5    5     5    5     3          5        5
    """),
    "P": _table("""
                    alu fma,wide hset fp64   *
        alu,vote     4     5      13   13   13
        fma,wide     5     4      13   13   13
        half,hset    5     5       5   13   13
        fp64         6     6      14    6   14
    """),
    "UR": _table("""
                         uniform umov,voteu uldc branch xu,memory,fp64,wgmma   *
        uniform             4        7       12    10            9             6
        EARLY               2        2        5     3            2             2
    """),
    "UP": _table("""
                  uniform alu branch   *
        uniform      4     6     9    11
        voteu        1     1     2     5
    """),
}

_WAW_80: Final = {
    "R": _table("""
                  lo,hi fp64 TENSOR mma2,dmma xu,memory   *
        ARITH       1     1     2       2         1       1
        fp64        5     2     2       2         1       3
        mma0        8     7     4       4         7       8
        mma1       11    10     8       8        10      11
        mma2       19    18    16      16        18      19
        dmma       20    19    17      16        19      20
    """),
    "P": _table("""
                  alu,vote,fma,wide hset fp64  *
        ARITH             1           2    2   2
        hset              1           1    2   1
        fp64              2           2    1   1
    """),
    "UR": _table("""
                         uniform      EARLY       *
        uniform             1           7         4
        EARLY               1           1         4
    """),
    "UP": _table("""
                  voteu  *
        uniform     7    1
    """),
}

# When a guard may be false, the register must still end up with the last value really written.
_GUARDED_WAW_80: Final = _changed(
    _WAW_80,
    R="""
                         lo hi alu,vote,half,hset fma hwide cs2r fp64 xu,memory
        alu,vote          3  1          1          1    1    1    1      6
        half,hset,hwide   3  1          1          1    1    1    1      6
        fma               2  1          1          1    1    1    1      6
        lo                1  1          1          1    1    1    1      6
        hi                2  1          1          2    1    1    1      6
        cs2r              4  2          2          2    1    1    1      6
        fp64              8  6          6          6    5    4    2     10
        mma0             11  9          9          9    8    8    7     13
        mma1             14 12         12         12   11   11   10     15
        mma2             22 20         20         20   19   19   18     23
    """,
    P="""
                           hset fp64 xu,memory
        alu,vote,fma,wide    8    7     12
        hset                 1    7     12
        fp64                10    1     13
    """,
    UR="""
                  xu,r2ur
        uniform     11
    """,
)

_WAR_80: Final = {
    "R": _table("""
                                TENSOR,xu,memory fp64  *
        ARITH                      2               1   1
        fp64,mma0,mma1             1               1   1
        mma2                       1               1   7
    """),
    "UR": _table("""
                       EARLY       *
        uniform          3         1
    """),
    "UP": _table("""
                      voteu  *
        alu,uniform     2    1
    """),
}

_RAW_75: Final = _RAW_80 | {
    "R": _table("""
                    alu,vote fma,lo wide hi half,hset,hwide fp64 mma1,mma2,STEP,xu,r2ur,branch *
        alu,vote        4       5     5    3       6          6                6               8
        fma             5       4     4    2       6          6                6               8
        lo              3       2     4    2       6          6                6               8
        hi              5       4     6    2       6          6                6               8
        cs2r            6       6     6    4       6          6                6               8
        half,hset,hwide 8       8     8    6       6          8                8               8
        fp64            9       9     9    7       9          8                9               9
        mma0           10      10    10    8      10         10               10              10
        mma1           14      14    14   12      14         14               14              14
        mma2           22      22    22   20      22         22               22              22
    """),
    "P": _table("""
                    alu fma,wide hset fp64   *
        alu,vote     4     5      12   12   12
        fma,wide     5     4      12   12   12
        half,hset    8     8       6   14   14
        fp64         9     9      15    8   15
    """),
}

# A step of HMMA.884 hands its result to a later step early.
_STEP_ROWS: Final = {
    "R": _table("""
                STEP   *
        step16    8   13
        step32    8   10
    """)
}

_WAW_75: Final = _WAW_80 | {
    "R": _table("""
                         alu,vote,fma,hi cs2r lo half,hset,hwide fp64 mma0 mma1,mma2,STEP *
        ARITH                   1          1   1       2           2    2      2      6
        alu,vote                1          1   2       2           2    2      2      6
        cs2r                    2          1   2       2           2    2      2      6
        half,hset,hwide         3          3   3       1           2    2      2      6
        fp64                    4          4   4       1           1    2      2      6
        mma0                    5          5   5       3           2    1      2      2
        mma1                    9          9   9       7           6    6      1      6
        mma2                   17         17  17      15          14   14     16     14
    """),
    "P": _table("""
                  alu,vote,fma,wide hset fp64  *
        ARITH             1           2    2   2
        hset              3           1    2   2
        fp64              4           2    1   2
    """),
}

_GUARDED_WAW_75: Final = _changed(
    _WAW_75,
    R="""
                         alu,vote,fma,hi lo
        alu,vote                1         3
        fma                     1         2
        cs2r                    2         4
        half,hset,hwide         4         6
        fp64                    5         7
        mma0                    6         8
        mma1                   10        12
        mma2                   18        20
    """,
    P="""
                           alu,vote,fma wide hset fp64
        alu,vote,fma,wide        1        2    6    4
        hset                     4        6    1    6
        fp64                     5        7    9    1
    """,
)

_WAR_75: Final = _WAR_80 | {
    "R": _table("""
                         alu,vote,fma,lo,hi,cs2r half,hset,hwide fp64 mma0 mma1  *
        ARITH                       1                   2          2    2    2   2
        half,hset,hwide             1                   1          2    2    2   2
        fp64                        1                   2          1    2    2   2
        mma0                        1                   2          2    1    2   2
        mma1                        5                   6          6    6    1   2
        mma2                       13                  14         14   14   14  14
        STEP                        2                   2          2    2    2   2
    """),
    "P": _table("""
                             hset fp64 xu,memory  *
        alu,fma,wide           2    2      2      1
        hset                   1    2      2      1
        fp64                   2    1      2      1
    """),
}

# R2UR has a fixed latency now, and DMMA no longer does.
_ROWS_90: Final = {
    "R": {"dmma": {"*": 1}},
    "P": {"r2ur": {"alu": 8, "*": 13}},
    "UR": {"r2ur": {"*": 13}},
}
# R2UR reads its source as early as the ALU does. Its result comes up to four cycles later than the
# uniform datapath's own, and ULDC is already slow to see those.
_RAW_90: Final = _changed(
    _new_rows(_RAW_80, _ROWS_90),
    R="""
                                 r2ur fp64
        fma,hi,half,hset,hwide     5    6
        cs2r                       6    6
        fp64                      10    8
    """,
    P="""
                alu
        r2p      5
    """,
    UR="""
                uldc
        r2ur     16
    """,
)


def _with_fixed_r2ur(overwrites: Tables) -> Tables:
    late = """
                 uniform EARLY
        r2ur        9      11
    """
    early = """
                 r2ur
        EARLY      3
    """
    return _changed(_changed(_new_rows(overwrites, _ROWS_90), UR=late), UR=early)


_WAW_90: Final = _with_fixed_r2ur(_WAW_80)
_GUARDED_WAW_90: Final = _with_fixed_r2ur(_GUARDED_WAW_80)

# A DMMA takes its accumulator straight from the one before.
_CHAINED_80: Final = _changed(
    _RAW_80,
    R="""
              dsum
        dmma   18
    """,
)

_SM_80: Final = Distances(_CHAINED_80, _WAW_80, _GUARDED_WAW_80, _WAR_80)
DISTANCES: Final = {
    75: Distances(
        _new_rows(_RAW_75, _STEP_ROWS),
        _new_rows(_WAW_75, _STEP_ROWS),
        _new_rows(_GUARDED_WAW_75, _STEP_ROWS),
        _WAR_75,
    ),
    80: _SM_80,
    86: _SM_80,
    89: _SM_80,
    90: Distances(_RAW_90, _WAW_90, _GUARDED_WAW_90, _WAR_80),
}
