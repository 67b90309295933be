"""defer-sums: let each lane keep its own share of a running row sum until the loop ends.

A row lies across four lanes, and gathering them takes two shuffles in a row. Where a loop only
scales and adds to such a sum, the shares can be scaled and added apart, and gathered once.
"""

from __future__ import annotations

from typing import Final

from gass.tile.ir import Op, Program, Value
from gass.tile.lower.context import Context
from gass.tile.lower.rewriting import users

_LINEAR_OPERANDS: Final = {"add": 2, "mul": 1}


def defer_sums(program: Program, _: Context) -> None:
    makers, readers = program.body.makers(), users(program.body)

    def terms(value: Value, param: Value, loop: Op) -> list[Value]:
        """The row sums, and the parameter, of which the value is a weighted sum; or nothing."""
        op = makers.get(value)
        if len(readers[value]) != 1 or value.type != param.type:
            return []
        if op is None or op not in loop.inside.ops:
            return [value] if value is param else []
        if op.name == "row_sum":
            return [value] if op.operands[0].type.shape[1] > 1 else []
        if op.name not in _LINEAR_OPERANDS:
            return []
        linear = [found for each in op.operands if (found := terms(each, param, loop))]
        fits = len(linear) == _LINEAR_OPERANDS[op.name]
        return [term for found in linear for term in found] if fits else []

    def change(op: Op) -> list[Op]:
        gathers = []
        for number, result in enumerate(op.results if op.name == "loop" else ()):
            initial, body = makers.get(op.operands[2 + number]), op.inside
            param, final = body.params[1 + number], body.yields[number]
            from_zero = initial and initial.name == "const" and initial.attrs["value"] == 0
            found = terms(final, param, op) if from_zero and body.yields.count(final) == 1 else []
            if param in found and (sums := set(found) - {param}):
                for row_sum in sums:
                    makers[row_sum].attrs["shares"] = True
                op.results[number] = Value(result.type)
                gathers.append(Op("gather", [op.results[number]], [result]))
        return [op, *gathers]

    program.body.rewrite(change)
