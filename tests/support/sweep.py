"""Run many small pieces of LLVM IR over many operands, through the whole compiler, in one launch.

Each thread takes one row of operands, and stores the result of every check. Types are named as in
generic IR, and `4*i8` is a vector.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest

import gass
from gass.cubin.reader import read_cubin
from gass.ir.generic import bit_width
from gass.runtime.gpu import local_target
from gass.sim import simulate
from tools.support.values import same

# The simulator as each architecture, and whichever GPU there is.
MACHINES = ["sm_86", "sm_90", pytest.param("gpu", marks=pytest.mark.gpu)]
SLOT = 16
_FLOAT_NAMES = {"f16": "half", "bf16": "bfloat", "f32": "float", "f64": "double"}


@dataclass
class Check:
    code: str
    """Instructions, separated by `;`, on %a, %b and %c. The last has no name, and is the result."""
    to: str
    oracle: Callable
    """The result's bits from the operands' bits, or None where any result will do."""


def lanes(type_):
    count, _, lane = type_.rpartition("*")
    return int(count or 1), lane


def llvm(type_):
    count, lane = lanes(type_)
    name = _FLOAT_NAMES.get(lane, lane)
    return f"<{count} x {name}>" if "*" in type_ else name


def literal(type_, raw):
    if type_ in _FLOAT_NAMES:
        return f"bitcast (i{bit_width(type_)} {raw} to {llvm(type_)})"
    return str(raw)


def split(type_, raw):
    count, lane = lanes(type_)
    return [(raw >> at * bit_width(lane)) % (1 << bit_width(lane)) for at in range(count)]


def join(type_, values):
    bits = bit_width(lanes(type_)[1])
    return sum(value % (1 << bits) << at * bits for at, value in enumerate(values))


def run(machine, source, threads, *buffers, opt=2, block=32):
    """Compile the kernel `sweep`, and run it. The simulator's approximations err at random."""
    grid = threads // block
    if machine != "gpu":
        image = read_cubin(gass.compile(source, machine, opt).cubin)
        simulate(image, "sweep", (grid, 1, 1), (block, 1, 1), buffers, perturb=1)
    elif target := local_target():
        module = gass.compile(source, target.name, opt)
        gass.launch(module, "sweep", grid, block, buffers, device="gpu")
    else:
        pytest.skip("there is no GPU")


def to_slots(values):
    return np.frombuffer(b"".join(v.to_bytes(SLOT, "little") for v in values), "u1").copy()


def from_slots(buffer):
    data = buffer.tobytes()
    return [int.from_bytes(data[at : at + SLOT], "little") for at in range(0, len(data), SLOT)]


def _source(types, checks, prelude):
    inputs = ", ".join(f"{llvm(type_)} %{name}" for type_, name in zip(types, "abcd"))
    functions, body = [], []
    for at, (type_, name) in enumerate(zip(types, "abcd")):
        body.append(f"%p{name} = getelementptr [{len(types)} x i128], ptr %in, i64 %row, i32 {at}")
        body.append(f"%{name} = load {llvm(type_)}, ptr %p{name}, align {SLOT}")
    for at, check in enumerate(checks):
        *steps, last = check.code.split(";")
        to = llvm(check.to)
        functions += [f"define internal {to} @check{at}({inputs}) alwaysinline {{", *steps]
        functions += [f"%result = {last}", f"ret {to} %result", "}"]
        body.append(f"%r{at} = call {to} @check{at}({inputs})")
        body.append(f"%q{at} = getelementptr [{len(checks)} x i128], ptr %out, i64 %row, i32 {at}")
        body.append(f"store {to} %r{at}, ptr %q{at}, align {SLOT}")
    head = """define ptx_kernel void @sweep(ptr noalias %in, ptr noalias %out) {
        %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
        %lane = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
        %first = mul i32 %block, 32
        %thread = add i32 %first, %lane
        %row = zext i32 %thread to i64"""
    triple = 'target triple = "nvptx64-nvidia-cuda"'
    return "\n".join([triple, prelude, *functions, head, *body, "ret void", "}", ""])


def sweep(machine, types, rows, checks, opt=2, prelude=""):
    """Assert that every check agrees with its oracle on every row."""
    rows = rows + rows[:1] * (-len(rows) % 32)
    out = np.zeros(len(rows) * len(checks) * SLOT, "u1")
    inputs = to_slots(value for row in rows for value in row)
    run(machine, _source(types, checks, prelude), len(rows), inputs, out, opt=opt)
    results, failures = from_slots(out), []
    for at, check in enumerate(checks):
        count, lane = lanes(check.to)
        size = 1 << count * bit_width(lane)
        for row, got in zip(rows, results[at :: len(checks)]):
            expected = check.oracle(*row)
            if expected is None or (got - expected) % size == 0:
                continue
            pairs = zip(split(check.to, got), split(check.to, expected))
            if not all(same(lane, *pair) for pair in pairs):
                shown = ", ".join(map(hex, row))
                failures.append(f"{check.code} on {shown}: {got:#x}, not {expected % size:#x}")
                break
    assert not failures, "\n".join(failures)
