"""SASS as text: the disassembler, the assembler, and a builder for generated code."""
