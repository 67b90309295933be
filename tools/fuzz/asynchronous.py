"""Hopper's statements: bulk copies that any one thread may make, and changes of register count.

Each thread has an mbarrier of its own for its copies, so these may stand under any branch.
"""

from __future__ import annotations

from typing import Final

from tools.fuzz.program import Node

REGISTERS: Final = 64
"""What a kernel that changes its count starts with."""
_BARRIER: Final = "call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)"
_FENCE: Final = "call void @llvm.nvvm.fence.proxy.async()"
_CTA: Final = "scope.cta.space.cta"


def on_gate(name: str, gate: str, operand: str, result: str = "void") -> str:
    return f"call {result} @llvm.nvvm.mbarrier.{name}.{_CTA}(ptr addrspace(3) {gate}, {operand})"


def set_up(gate: str, count: object) -> str:
    return f"call void @llvm.nvvm.mbarrier.init.shared(ptr addrspace(3) {gate}, i32 {count})"


def retire(gate: str) -> str:
    return f"call void @llvm.nvvm.mbarrier.inval.shared(ptr addrspace(3) {gate})"


def wait(name: str, gate: str, phase: str) -> str:
    test = on_gate(name, gate, phase, "i1")
    return f"br label %.wait; .wait:; %99 = {test}; br i1 %99, label %.past, label %.wait; .past:"


def _ends(offset: int, far: str) -> str:
    return f"%1 = getelementptr i8, ptr %shared, i32 {offset}; %2 = getelementptr {far}; "


_CASTS: Final = (
    "%3 = addrspacecast ptr %1 to ptr addrspace(3); %4 = addrspacecast ptr %2 to ptr addrspace(1)"
)


def bulk_load(offset: int, size: int, polls: str) -> Node:
    """From the table to the thread's shared region."""
    ends = _ends(offset, "[16 x i8], ptr %table, i32 %thread")
    lines = [
        ends + _CASTS,
        "%5 = getelementptr i64, ptr addrspace(3) @gates, i32 %tid",
        *(set_up("%5", 1), _FENCE),
        "%6 = " + on_gate("arrive.expect.tx", "%5", f"i32 {size}", "i64"),
        "call void @llvm.nvvm.cp.async.bulk.global.to.shared.cta(ptr addrspace(3) %3, "
        f"ptr addrspace(3) %5, ptr addrspace(1) %4, i32 {size}, i64 0, i1 false)",
        *(wait(f"{polls}.wait.parity", "%5", "i32 0"), retire("%5")),
    ]
    on_cpu = ends + f"call void @llvm.memcpy(ptr %1, ptr %2, i64 {size}, i1 false)"
    return Node("; ".join(lines), on_cpu=on_cpu)


def bulk_store(offset: int, size: int, to: int) -> Node:
    """From the thread's shared region to its global one."""
    ends = _ends(offset, f"i8, ptr %own, i32 {to}")
    lines = [
        *(ends + _CASTS, _FENCE),
        "call void @llvm.nvvm.cp.async.bulk.shared.cta.to.global(ptr addrspace(1) %4, "
        f"ptr addrspace(3) %3, i32 {size}, i64 0, i1 false)",
        "call void @llvm.nvvm.cp.async.bulk.commit.group()",
        "call void @llvm.nvvm.cp.async.bulk.wait.group(i32 0)",
    ]
    on_cpu = ends + f"call void @llvm.memcpy(ptr %2, ptr %1, i64 {size}, i1 false)"
    return Node("; ".join(lines), on_cpu=on_cpu)


def with_fewer_registers(count: int, body: Node) -> Node:
    """For a kernel of one warpgroup, which takes back what it has released."""

    def resize(way: str, count: int) -> str:
        return f"{_BARRIER}; call void @llvm.nvvm.setmaxnreg.{way}.sync.aligned.u32(i32 {count})"

    return Node(f"{resize('dec', count)}; %a; {resize('inc', REGISTERS)}", [body], on_cpu="%a")
