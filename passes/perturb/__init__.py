"""Refine finished code by search. docs/guide/tuning.md is the overview, and `anneal` the entry."""

from gass.ir.function import Function
from gass.passes.context import Context


def perturb(function: Function, context: Context) -> None:
    from gass.passes.perturb.anneal import refine_function  # lower levels need not load it

    refine_function(function, context)
