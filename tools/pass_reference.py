"""Write docs/reference/passes.md from the pipeline itself.

python -m tools.pass_reference
"""

import inspect
from pathlib import Path

from gass.ir.properties import Property
from gass.manager.passes import CONTROL_FLOW, STATES
from gass.manager.standard import ALTERNATIVES, ENCODABLE, PASSES

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "reference" / "passes.md"

_TEXT = """\
# Passes

<!-- Written by `python -m tools.pass_reference`. Edit that, or gass/manager/standard.py. -->

These are the passes in their order, by the [state](../guide/plugins.md#see-the-pipeline) of the IR
that they work on. Each runs at its level and above, and correct code needs those of level 0.
`gass opt --list` prints the same contracts, with those of any plug-ins. The tile compiler has
[passes of its own](../internals/tile-lowering.md).

## Contracts

A pass names the [properties](#properties) of the IR that it requires, establishes and invalidates.
Before any pass runs, gass follows them through the pipeline, and raises a `PipelineError` if:

- a pass requires a property that does not hold;
- a property that is established once would be invalidated, or established again;
- or the pipeline ends without {encodable}.

The answer never depends on the kernel. MIR has the properties that the passes in its `history`
left, and those of all earlier states. gass makes `canonical-loops` for any pass that requires it.
`gass opt --passes` takes MIR with no history to have what the optional passes named require.

*Control flow* below stands for all that a change of blocks, or a move between them, invalidates:
{control_flow}.

{passes}
## Alternatives

These generic algorithms run only where `--passes` or `Pipeline.replace` names them. Each has the
contract of the pass that it replaces.

{alternatives}
## Properties

{properties}"""


def _names(properties):
    return ", ".join(f"`{each}`" for each in properties)


def _table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _link(step):
    source = Path(inspect.getsourcefile(step.run)).resolve().relative_to(ROOT)
    return f"[`{step.name}`](../../{source})"


def _row(step):
    clauses = [
        "*control flow*" if each == CONTROL_FLOW else _names(each)
        for each in step.contract.values()
    ]
    return [_link(step), str(step.level), step.job, *clauses]


def _section(state):
    header = ["Pass", "Level", "Job", "Requires", "Establishes", "Invalidates"]
    rows = [_row(step) for step in PASSES if step.state == state]
    return f"## State `{state}`\n\n{_table(header, rows)}"


def page():
    alternatives = [[_link(s), f"`{s.replaces}`", s.job] for s in ALTERNATIVES.values()]
    properties = [
        [f"`{each}`", each.meaning, "again if need be" if each.restorable else "once"]
        for each in Property
    ]
    return _TEXT.format(
        encodable=_names(ENCODABLE),
        control_flow=_names(CONTROL_FLOW),
        passes="\n".join(map(_section, STATES)),
        alternatives=_table(["Pass", "Replaces", "Job"], alternatives),
        properties=_table(["Property", "Holds when", "Established"], properties),
    )


if __name__ == "__main__":
    PAGE.write_text(page())
