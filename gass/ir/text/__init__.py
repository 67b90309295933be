"""MIR text: the IR in any state, printed and parsed. docs/reference/mir.md gives the format."""

from gass.ir.text.parser import parse_module
from gass.ir.text.printer import print_function, print_instr, print_module

__all__ = ["parse_module", "print_function", "print_instr", "print_module"]
