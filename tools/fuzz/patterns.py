"""Shapes that gass folds, or that look as if it might.

A pattern is a tree of `OPERATIONS` in brackets. `zext:i32` names the operands' type, and `:T` is
the type of the whole. x, y and z are any values, k is any constant, n is a shift amount and m is
the width less n. `Expressions.pattern` makes near misses of these: it swaps an operation for a
relative, moves a constant by one, gives an inner value a second user, or hides one from LLVM.
"""

from __future__ import annotations

import re
from typing import Final, TypeAlias

Tree: TypeAlias = "str | list[Tree]"

RELATIVES: Final = [
    group.split()
    for group in (
        "add sub or xor and",
        "shl lshr ashr",
        "zext sext",
        "eq ne ult ule ugt uge slt sle sgt sge",
        "smin smax umin umax",
        "fshl fshr",
        "udiv sdiv urem srem",
        "fadd fsub fmul",
        "fneg fabs",
        "olt ole ogt oge une ult/float",
    )
]

_BY_TYPES: Final = {
    "i32 i32 i64 i64 i16 i8 i128": """
        (sub (shl x n) (lshr x m))
        (or (shl x n) (lshr x m))
        (add (shl x n) (lshr y m))
        (or (shl x y) (lshr x (sub 0 y)))
        (fshl x x n)
        (fshr x y n)
        (add (shl x n) y)
        (add (lshr x n) y)
        (add (mul x y) z)
        (add (mul x k) z)
        (add (add x y) z)
        (add (sub x y) z)
        (sub (add x y) z)
        (sub (sub 0 x) y)
        (sub (sub k x) y)
        (sub x (mul y k))
        (sub x (shl y n))
        (sub (mul x y) z)
        (sub (shl x n) y)
        (add x (select z y 0))
        (xor x (select z 0 y))
        (or (select z k 0) x)
        (select z (add x y) x)
        (select (slt:T x y) (mul x k) y)
        (select (slt:T x 0) (sub 0 x) x)
        (add x (zext:i1 (ult:T (add y z) y)))
        (sub x (sext:i1 y))
        (ashr (shl x n) n)
        (lshr (shl x n) m)
        (shl (shl x n) m)
        (ashr (ashr x n) n)
        (and (lshr x 8) 255)
        (and (lshr x 16) 255)
        (and (lshr x 8) 65535)
        (shl x (and y 31))
        (lshr x (and y 63))
        (add (add x k) k)
        (mul (mul x k) k)
        (and (and x k) k)
        (xor (and x y) (and (xor x -1) z))
        (or (and x k) (and y k))
        (xor (xor (or x y) z) (and x k))
        (sub x x)
        (udiv x k)
        (srem x k)
        (sdiv x (shl 1 n))
        (smin (smax x k) k)
        (zext:i1 (eq:T (and x y) 0))
        (zext:i1 (ne:T (and x (shl 1 n)) 0))
        (sext:i1 (ult:T k x))
        (zext:i1 (sge:T x (shl k 32)))
        (zext:i1 (eq:T (zext:i1 x) 0))
        (zext:i1 (and (slt:T x y) (xor (ult:T y z) 1)))
        (zext:i1 (or (eq:T x k) (and (sgt:T y z) (ne:T x z))))
        (zext:i1 (select (ult:T x y) z (slt:T y 0)))
        (select (or (olt:float x y) (eq:T x 0)) y z)
        (select (xor (oge:double x y) 1) y z)
        (select (and (ole:half x y) z) y z)
    """,
    "i32": """
        (trunc:i64 (add (zext:T x) (mul y z)))
        (trunc:i64 (shl x n))
        (trunc:i64 (lshr (mul (zext:T x) (zext:T y)) 32))
        (trunc:i64 (ashr (mul (sext:T x) k) 32))
        (sext:i8 (trunc:T (lshr x n)))
        (zext:i16 (add (trunc:T x) y))
        (sext:i16 (ashr x n))
        (zext:i1 (slt:i64 (sext:T x) (sext:T y)))
        (zext:i1 (ult:i64 (sext:T x) k))
        (zext:i1 (slt:i64 (zext:T x) (zext:T y)))
        (zext:i1 (ult:i64 (shl x 32) (shl y 32)))
        (zext:i1 (olt:float (fadd (fmul x x) 1.0) k))
        (zext:i1 (olt:float (fma x x (fabs y)) k))
        (zext:i1 (olt:float (select z (fabs x) 2.0) 1.0))
        (bitcast:float (fneg (bitcast:T x)))
        (zext:i16 (bitcast:half (bitcast:i16 (trunc:T x))))
        (prmt x y k)
        (shl/ptx32 (shl/ptx32 x n) m)
        (ashr/ptx32 (shl/ptx32 x n) n)
        (sub x (shl/ptx32 y k))
    """,
    "i64": """
        (sub (shl x 8) (lshr x 56))
        (add (mul (zext:i32 x) (zext:i32 y)) z)
        (add (mul (sext:i32 x) (sext:i32 y)) z)
        (mul (sext:i32 x) k)
        (mul (zext:i32 x) 4294967295)
        (mul (sext:i32 x) 2147483648)
        (add (shl (sext:i32 x) n) y)
        (add (shl (zext:i32 x) 31) y)
        (shl (sext:i32 x) 31)
        (add (sext:i32 x) y)
        (sub (zext:i32 x) (shl y 32))
        (add (shl x 32) (zext:i32 y))
        (mul (lshr x 32) (and y 4294967295))
        (sext:i32 (add/nsw x k))
        (zext:i32 (add x k))
        (umin (zext:i32 x) y)
        (trunc:i128 (lshr (mul (zext:T x) (zext:T y)) 64))
        (mulhi/s64 x k)
        (add (shl/ptx64 x k) y)
    """,
    "float double half bfloat": """
        (fadd (fmul x y) z)
        (fsub (fneg x) (fabs y))
        (fmul (fneg (fabs x)) (fneg y))
        (fadd (fabs (fneg x)) k)
        (fneg (fneg x))
        (fneg (fsub x y))
        (fmul x 1.0)
        (fadd x 0.0)
        (fsub 0.0 x)
        (fsub k (fneg x))
        (fdiv 1.0 x)
        (fdiv x k)
        (select (olt:T x y) x y)
        (select (ogt:T (fabs x) (fneg y)) (fmul x y) z)
        (minimumnum (maximumnum x 0.0) 1.0)
        (maximumnum (fneg x) (fabs y))
    """,
    "float": """
        (fma (fneg x) (fabs y) (fneg z))
        (fma x k k)
        (fpext:half (fneg (extract/2:<2xhalf> x 1)))
        (fpext:bfloat (extract/2:<2xbfloat> x 1))
        (fpext:half (fptrunc:float x))
        (fptrunc:double (fadd (fpext:float x) y))
    """,
    "<2xhalf> <2xbfloat>": """
        (fptrunc:<2xfloat> (fneg x))
        (fadd (fneg x) (fabs y))
        (fmul x k)
        (insert/2:L (insert/2:L x 0 (fptrunc:float y)) 1 (fptrunc:float z))
        (insert/2:L x 0 (fadd (extract/2:T y 1) (fneg (extract/2:T z 0))))
        (insert/2:L x 1 (fabs (extract/2:T y 0)))
    """,
}


def _parse(text: str) -> Tree:
    stack: list[list[Tree]] = [[]]
    for token in re.findall(r"[()]|[^\s()]+", text):
        if token == "(":
            stack.append([])
        else:
            finished: Tree = stack.pop() if token == ")" else token
            stack[-1].append(finished)
    return stack[0][0]


PATTERNS: Final = [
    (types.split(), _parse(line))
    for types, lines in _BY_TYPES.items()
    for line in lines.strip().splitlines()
]
"""Each with the types that it may have. `:L` in one is the type of a lane."""
