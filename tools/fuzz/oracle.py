"""The right answers: each program run on the CPU, a thread at a time, by LLVM's JIT.

Collectives work by replay. A thread that comes to one that has no answer yet notes its question,
and runs on with nonsense, which is harmless. Every group whose members have all asked is then
answered by `collectives`, and the whole kernel runs again from the start, until nobody asks.
"""

from __future__ import annotations

import ctypes
import ctypes.util
from collections.abc import Sequence
from functools import cache
from typing import Any, Final

import llvmlite.binding as llvm
import numpy as np

from tools.fuzz import spell
from tools.fuzz.collectives import COLLECTIVES, Group
from tools.fuzz.inputs import SCALARS, Bytes, inputs_for
from tools.fuzz.program import THREADS, IllFormedError, Program

_MOST_ANSWERS: Final = 1024
_LOAD_SCALARS: Final = "\n".join(
    f"%at.{name} = getelementptr i128, ptr %scalars, i32 {at}\n"
    f"%arg.{name} = load {type_}, ptr %at.{name}"
    for at, (name, type_) in enumerate(SCALARS.items())
)
# A thread's record is: collectives passed, answers known, its question (5 words), its answers.
_PASSED, _KNOWN, _QUESTION, _ANSWERS = 0, 1, 2, 7
_RUNTIME: Final = f"""
@record = internal global ptr null

define void @run(ptr %kernel, ptr %table, ptr %out, ptr %scalars, ptr %records, i32 %ntid) {{
entry:
  {_LOAD_SCALARS}
  %struct = getelementptr i128, ptr %scalars, i32 {len(SCALARS)}
  br label %loop
loop:
  %thread = phi i32 [0, %entry], [%next, %loop]
  %record = getelementptr [{_ANSWERS + _MOST_ANSWERS} x i32], ptr %records, i32 %thread
  store i32 0, ptr %record
  store ptr %record, ptr @record
  %tid = urem i32 %thread, %ntid
  %ctaid = udiv i32 %thread, %ntid
  call void %kernel(ptr %table, ptr %out, ptr %out, {spell.SCALAR_PARAMETERS}, ptr %struct,
                    i32 %tid, i32 %ctaid, i32 %ntid)
  %next = add i32 %thread, 1
  %more = icmp ult i32 %next, {THREADS}
  br i1 %more, label %loop, label %done
done:
  ret void
}}

define i32 @ask(i32 %which, i32 %mask, i32 %a, i32 %b, i32 %c) {{
  %record = load ptr, ptr @record
  %passed = load i32, ptr %record
  %now = add i32 %passed, 1
  store i32 %now, ptr %record
  %at.known = getelementptr i32, ptr %record, i32 {_KNOWN}
  %known = load i32, ptr %at.known
  %order = call i32 @llvm.ucmp(i32 %passed, i32 %known)
  switch i32 %order, label %later [i32 -1, label %answered i32 0, label %first]
answered:
  %at.answer = getelementptr [1 x i32], ptr %record, i32 {_ANSWERS}, i32 %passed
  %answer = load i32, ptr %at.answer
  ret i32 %answer
first:
  %q1 = insertvalue [5 x i32] poison, i32 %which, 0
  %q2 = insertvalue [5 x i32] %q1, i32 %mask, 1
  %q3 = insertvalue [5 x i32] %q2, i32 %a, 2
  %q4 = insertvalue [5 x i32] %q3, i32 %b, 3
  %q5 = insertvalue [5 x i32] %q4, i32 %c, 4
  %at.question = getelementptr i32, ptr %record, i32 {_QUESTION}
  store [5 x i32] %q5, ptr %at.question
  ret i32 0
later:
  ret i32 0
}}

; PTX's prmt: each nibble picks a byte, or with its top bit, that byte's sign.
define i32 @permute(i32 %a, i32 %b, i32 %selector) {{
  %low = insertelement <2 x i32> poison, i32 %a, i32 0
  %both = insertelement <2 x i32> %low, i32 %b, i32 1
  %bytes = bitcast <2 x i32> %both to <4 x i16>
  %one = bitcast <4 x i16> %bytes to <1 x i64>
  %pools = shufflevector <1 x i64> %one, <1 x i64> poison, <4 x i32> zeroinitializer
  %wide = zext i32 %selector to i64
  %single = bitcast i64 %wide to <1 x i64>
  %copies = shufflevector <1 x i64> %single, <1 x i64> poison, <4 x i32> zeroinitializer
  %nibbles = lshr <4 x i64> %copies, <i64 0, i64 4, i64 8, i64 12>
  %places = and <4 x i64> %nibbles, splat (i64 7)
  %amounts = shl <4 x i64> %places, splat (i64 3)
  %moved = lshr <4 x i64> %pools, %amounts
  %picked = trunc <4 x i64> %moved to <4 x i8>
  %signs = ashr <4 x i8> %picked, splat (i8 7)
  %tops = lshr <4 x i64> %nibbles, splat (i64 3)
  %signed = trunc <4 x i64> %tops to <4 x i1>
  %chosen = select <4 x i1> %signed, <4 x i8> %signs, <4 x i8> %picked
  %result = bitcast <4 x i8> %chosen to i32
  ret i32 %result
}}

; x + tail, rounded to odd: if it is no float, the neighbour whose last bit is set.
define float @odd(double %x, double %tail) {{
  %near = fptrunc double %x to float
  %back = fpext float %near to double
  %lost = fsub double %x, %back
  %miss = fadd double %lost, %tail
  %inexact = fcmp one double %miss, 0.0
  %short = fcmp ogt double %miss, 0.0
  %bits = bitcast float %near to i32
  %negative = icmp slt i32 %bits, 0
  %outwards = xor i1 %short, %negative
  %inner = sub i32 %bits, 1
  %truncated = select i1 %outwards, i32 %bits, i32 %inner
  %sticky = or i32 %truncated, 1
  %chosen = select i1 %inexact, i32 %sticky, i32 %bits
  %result = bitcast i32 %chosen to float
  ret float %result
}}

; The sum, rounded to odd. Knuth's two-sum finds what the addition loses.
define float @odd_sum(double %a, double %b) {{
  %sum = fadd double %a, %b
  %b.kept = fsub double %sum, %a
  %a.kept = fsub double %sum, %b.kept
  %a.lost = fsub double %a, %a.kept
  %b.lost = fsub double %b, %b.kept
  %tail = fadd double %a.lost, %b.lost
  %result = call float @odd(double %sum, double %tail)
  ret float %result
}}
""" + "".join(
    f"define double @widen.{name}({name} %x) {{ %y = {cast} {name} %x to double ret double %y }}\n"
    for name, cast in {"half": "fpext", "float": "fpext", "double": "bitcast"}.items()
)


def _jit(text: str) -> Any:
    target = llvm.Target.from_triple(llvm.get_process_triple())
    cpu, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features()
    # Without the newest extensions, the oracle's code differs little between machines.
    features.update({name: False for name in features if "512" in name or "convert" in name})
    machine = target.create_target_machine(cpu, features.flatten(), opt=0, jit=True)
    try:
        module = llvm.parse_assembly(text, llvm.create_context())
        module.verify()
    except RuntimeError as error:
        raise IllFormedError(str(error)) from None
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    return engine


@cache
def _runtime() -> tuple[Any, Any]:
    """The function that runs every thread, and the engine that must outlive it."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    for name in ("gcc_s", "m"):  # 128-bit division, fmod and the like
        llvm.load_library_permanently(ctypes.util.find_library(name))
    engine = _jit(_RUNTIME)
    for line in _RUNTIME.splitlines():
        if line.startswith("define"):
            name = line[line.index("@") + 1 : line.index("(")]
            llvm.add_symbol(name, engine.get_function_address(name))
    signature = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 5, ctypes.c_int32)
    return signature(engine.get_function_address("run")), engine


def expected(programs: Sequence[Program]) -> list[Bytes]:
    """What each program leaves in its output buffer."""
    _runtime()
    with _jit(spell.module(programs, on_cpu=True)) as engine:
        return [_replay(engine.get_function_address(p.name), p) for p in programs]


def _replay(kernel: int, program: Program) -> Bytes:
    run, inputs = _runtime()[0], inputs_for(program.seed)
    scalars = np.frombuffer(b"".join(v.ljust(16, b"\0") for v in inputs.by_value), np.uint8).copy()
    records = np.empty((THREADS, _ANSWERS + _MOST_ANSWERS), np.uint32)
    records[:, _KNOWN] = 0
    while True:
        out = inputs.out.copy()
        pointers = (array.ctypes.data for array in (inputs.table, out, scalars, records))
        run(kernel, *pointers, program.block)
        asking = np.flatnonzero(records[:, _PASSED] > records[:, _KNOWN]).tolist()
        if not asking:
            return out
        questions = dict(zip(asking, records[asking, _QUESTION:_ANSWERS].tolist()))
        answers = _answers(questions, program.block)
        if not answers:
            raise IllFormedError("its threads wait for each other")
        threads = list(answers)
        records[threads, _ANSWERS + records[threads, _KNOWN]] = list(answers.values())
        records[threads, _KNOWN] += 1


def _answers(questions: dict[int, list[int]], block: int) -> dict[int, int]:
    groups: dict[tuple[int, int, int, int], Group] = {}
    for thread, (which, mask, *operands) in questions.items():
        size = 32 if COLLECTIVES[which].needs in ("lanes", "warp") else block
        members = mask if size == 32 else (1 << size) - 1
        first = thread - thread % size
        groups.setdefault((which, members, first, size), {})[thread - first] = operands
    answers = {}
    for (which, members, first, _), group in groups.items():
        if sum(1 << member for member in group) == members:
            for member, answer in zip(group, COLLECTIVES[which].evaluate(group)):
                answers[first + member] = answer % (1 << 32)
    return answers
