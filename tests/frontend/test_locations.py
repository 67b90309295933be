"""Both readers give each instruction its file, line and column, and the calls that inlined it."""

import pytest

import gass
from gass.frontend.llvm import read_llvm
from gass.frontend.ptx import read_ptx
from gass.isa.location import Location
from gass.isa.target import TARGETS

CALL = Location("/src/k.cu", 20, 3)
INLINED = Location("inner.h", 4, 9, Location("/src/k.cu", 7, 1, CALL))

PTX = """.version 8.7
.target sm_80
.address_size 64
.func f(.reg .b64 p) {
  .loc 1 7 1
  .loc 2 4 9, function_name inner, inlined_at 1 7 1
  st.volatile.u32 [p], 3;
}
.entry k(.param .u64 out) {
  .reg .b64 p;
  ld.param.u64 p, [out];
  st.volatile.u32 [p], 0;
  .loc 1 20 3
  .loc 1 7 1, function_name outer, inlined_at 1 20 3
  .loc 2 4 9, function_name inner, inlined_at 1 7 1
  st.volatile.u32 [p], 1;
  .loc 1 20 3
  call f, (p);
  st.volatile.u32 [p], 2;
}
.file 1 "/src" "k.cu"
.file 2 "inner.h"
"""

LLVM = """target triple = "nvptx64-nvidia-cuda"
define ptx_kernel void @k(ptr %p) !dbg !3 {
  store volatile i32 0, ptr %p
  store volatile i32 1, ptr %p, !dbg !9
  store volatile i32 2, ptr %p, !dbg !7
  ret void
}
!llvm.dbg.cu = !{!0}
!llvm.module.flags = !{!10}
!0 = distinct !DICompileUnit(language: DW_LANG_C, file: !1, emissionKind: LineTablesOnly)
!1 = !DIFile(filename: "k.cu", directory: "/src")
!2 = !DIFile(filename: "inner.h", directory: "")
!3 = distinct !DISubprogram(name: "k", file: !1, type: !11, spFlags: DISPFlagDefinition, unit: !0)
!4 = distinct !DISubprogram(name: "f, file: !2", file: !1, type: !11, unit: !0)
!5 = distinct !DISubprogram(name: "inner", file: !1, type: !11, unit: !0)
!6 = !DILexicalBlockFile(scope: !5, file: !2, discriminator: 0)
!7 = !DILocation(line: 20, column: 3, scope: !3)
!8 = !DILocation(line: 7, column: 1, scope: !4, inlinedAt: !7)
!9 = !DILocation(line: 4, column: 9, scope: !6, inlinedAt: !8)
!10 = !{i32 2, !"Debug Info Version", i32 3}
!11 = !DISubroutineType(types: !{})
"""


@pytest.mark.parametrize(
    ("read", "text", "expected"),
    [(read_ptx, PTX, [None, INLINED, INLINED, CALL]), (read_llvm, LLVM, [None, INLINED, CALL])],
    ids=["ptx", "llvm"],
)
def test_stores_have_their_locations(read, text, expected):
    (function,) = read([text.encode()], TARGETS["sm_86"]).functions
    assert [instr.location for instr in function.instrs() if instr.op == "store"] == expected


@pytest.mark.parametrize("text", [PTX, LLVM], ids=["ptx", "llvm"])
def test_locations_reach_the_finished_code(text):
    assert 'inlined_from="inner.h:4:9 @ /src/k.cu:7:1"' in gass.compile(text).mir
