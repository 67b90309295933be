"""Differential fuzzing: random kernels, compiled by gass, against the same programs on the CPU.

    program, types, inputs                  what a kernel is made of, and its arguments
    operations, patterns, collectives       LLVM: tables of well-defined pieces
    expressions, accesses, generate         LLVM: a seed's kernel
    spell, oracle                           LLVM: its text and its right answer
    scopes, ptx, cuda                       the same for PTX and for CUDA C++
    languages, campaign                     checking a batch in any of the three
    runner, coverage, gpu                   checking many
    reduce, plants                          shrinking a failure; bugs that must be caught

docs/internals/testing.md has the commands.
"""
