"""Differential fuzzing: random kernels, compiled by gass, against the same programs on the CPU.

    program, types                          what a kernel is made of
    operations, patterns, collectives       tables of well-defined pieces
    expressions, accesses, generate         a seed's kernel
    spell, inputs, oracle                   its LLVM text, its arguments and its right answer
    campaign, coverage, gpu                 checking many
    reduce, plants                          shrinking a failure; bugs that must be caught

docs/testing.md has the commands.
"""
