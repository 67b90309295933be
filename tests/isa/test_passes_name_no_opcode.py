"""Passes ask the opcode table. They may build an instruction by name, but never test for one."""

import ast
import re
from pathlib import Path

import pytest

from gass.isa.opcodes import OPCODES

PASSES = Path(__file__).parents[2] / "passes"
MACHINE_OPCODES = {name for name, row in OPCODES.items() if row.is_machine}
EXEMPT = ("select/", "regalloc/check.py")
"""Selection rules name what they select, and the allocation checker interprets moves itself."""
LOOKUPS = {"count", "get", "index", "split", "startswith"}


def named_opcodes(source):
    """The lines on which an opcode's name is compared, or stands in a table."""
    tree = ast.parse(source)
    tables = [node for node in tree.body if isinstance(node, ast.Assign | ast.AnnAssign)]
    questions = [*tables, *filter(is_question, ast.walk(tree))]
    return sorted({line for node in questions for line in lines_with_names(node)})


def is_question(node):
    if isinstance(node, ast.Call):
        return isinstance(node.func, ast.Attribute) and node.func.attr in LOOKUPS
    return isinstance(node, ast.Compare | ast.MatchValue | ast.Set | ast.Dict)


def lines_with_names(node):
    if isinstance(node, ast.Constant) and re.fullmatch(r"[\w. ]+", str(node.value)):
        if MACHINE_OPCODES & {word.partition(".")[0] for word in str(node.value).split()}:
            yield node.lineno
    elif not (isinstance(node, ast.Call) and ast.unparse(node.func) == "Instr"):
        for child in ast.iter_child_nodes(node):
            yield from lines_with_names(child)


@pytest.mark.parametrize(
    ("source", "lines"),
    [
        ('instr.op == "LDG"', [1]),
        ('_LOADS = "LDG LDS".split()', [1]),
        ('instr.name != "VOTE.ANY"', [1]),
        ('Instr("MOV" if instr.op == "LDC" else "UMOV")', [1]),
        ('Instr("MOV" if wide else "UMOV", ("RED",))', []),
        ('def f(ops): return ops.index("BSYNC")', [1]),
        ('def f(code): return code.emit("VOTE.ANY")', []),
        ('instr.op == "phi"', []),
    ],
)
def test_the_scan_tells_asking_from_building(source, lines):
    assert named_opcodes(source) == lines


def test_no_pass_compares_or_tables_an_opcode():
    sources = {path.relative_to(PASSES).as_posix(): path for path in PASSES.rglob("*.py")}
    assert len(sources) > len(EXEMPT)
    found = [
        f"passes/{name}:{line}"
        for name, path in sorted(sources.items())
        if not name.startswith(EXEMPT)
        for line in named_opcodes(path.read_text())
    ]
    assert found == []
