"""The builder types its results and immediates, and keeps SSA valid around control flow."""

from gass.ir.builder import Builder
from gass.ir.function import Function
from gass.isa.operands import Imm
from tests.support.generic import Interpreter, kernel


def test_numbers_take_the_type_of_their_position():
    b = Builder(Function("f"))
    wide, pair = b.emit("sreg.x", to="i64"), b.emit("sreg.y", to="f16x2")
    results = [b.shl(wide, 3), b.sub(-1, wide), b.icmp("eq", wide, 0), b.fmul(pair, 2.0)]
    assert [reg.kind for reg in results] == ["i64", "i64", "i1", "f16x2"]
    immediates = [x for instr in b.block.instrs for x in instr.srcs if isinstance(x, Imm)]
    assert immediates == [
        Imm(3, "i32"),
        Imm(2**64 - 1, "i64"),
        Imm(0, "i64"),
        Imm(0x40004000, "f16x2"),
    ]


def test_branches_nest_in_loops():
    def collatz(b, start):
        def step(n, count):
            odd = b.resize(n, "i1")
            (n,) = b.if_else(odd, lambda: [b.add(b.mul(n, 3), 1)], lambda: [b.lshr(n, 1)])
            return [b.icmp("ne", n, 1), n, b.add(count, 1)]

        zero = Imm(0, "i32")
        return b.if_then(b.icmp("ne", start, 1), lambda: b.loop([start, zero], step)[1:], [zero])

    run = Interpreter(kernel(["i32"], collatz))
    assert [run(n) for n in (1, 6, 27)] == [[0], [8], [111]]
